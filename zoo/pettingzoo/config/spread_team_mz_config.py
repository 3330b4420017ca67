"""MuZero with team targets on simple_spread with three agents."""

from lzero_marl import make_configs, train_script
from zoo.methods import TEAM_MUZERO

main_config, create_config = make_configs(
    TEAM_MUZERO | {"exp_name": "runs/spread_team_mz", "env.tasks": ["spread-3"], "max_env_step": 32_000}
)

if __name__ == "__main__":
    train_script(__file__)
