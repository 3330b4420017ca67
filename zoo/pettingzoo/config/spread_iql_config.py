"""Independent Q-learning on simple_spread with three agents."""

from lzero_marl import make_configs, train_script
from zoo.baselines import INDEPENDENT_Q
from zoo.pettingzoo.config.shared import SHARED

main_config, create_config = make_configs(SHARED | INDEPENDENT_Q | {"exp_name": "runs/spread_iql"})

if __name__ == "__main__":
    train_script(__file__)
