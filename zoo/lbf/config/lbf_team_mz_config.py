"""MuZero with team targets on one foraging task."""

from lzero_marl import make_configs, train_script
from zoo.methods import TEAM_MUZERO

main_config, create_config = make_configs(
    TEAM_MUZERO | {"exp_name": "runs/lbf_team_mz", "env.tasks": ["Foraging-8x8-2p-2f-coop-v3"], "max_env_step": 16_000}
)

if __name__ == "__main__":
    train_script(__file__)
