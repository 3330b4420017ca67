"""Independent Q-learning on simple_spread with three agents."""

from lzero_marl import make_configs, train_script
from zoo.methods import INDEPENDENT_Q

main_config, create_config = make_configs(
    INDEPENDENT_Q | {"exp_name": "runs/spread_iql", "env.tasks": ["spread-3"], "max_env_step": 32_000}
)

if __name__ == "__main__":
    train_script(__file__)
