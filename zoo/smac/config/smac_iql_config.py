"""Independent Q-learning on SMAX 3m."""

from lzero_marl import make_configs, train_script
from zoo.baselines import INDEPENDENT_Q
from zoo.smac.config.shared import SHARED

main_config, create_config = make_configs(SHARED | INDEPENDENT_Q | {"exp_name": "runs/smac_iql"})

if __name__ == "__main__":
    train_script(__file__)
