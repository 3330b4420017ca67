"""Independent Q-learning on SMAX 3m."""

from lzero_marl import make_configs, train_script
from zoo.methods import INDEPENDENT_Q

main_config, create_config = make_configs(
    INDEPENDENT_Q | {"exp_name": "runs/smac_iql", "env.tasks": ["smax:3m"], "env.frames": 1, "max_env_step": 48_000}
)

if __name__ == "__main__":
    train_script(__file__)
