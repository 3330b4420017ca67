"""MuZero with team targets on SMAX 3m."""

from lzero_marl import make_configs, train_script
from zoo.methods import TEAM_MUZERO

main_config, create_config = make_configs(
    TEAM_MUZERO | {"exp_name": "runs/smac_team_mz", "env.tasks": ["smax:3m"], "env.frames": 1, "max_env_step": 48_000}
)

if __name__ == "__main__":
    train_script(__file__)
