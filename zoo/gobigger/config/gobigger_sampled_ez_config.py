"""Sampled EfficientZero on GoBigger t2p2, which searches 8 of the 27 actions."""

from lzero_marl import make_configs, train_script
from zoo.gobigger.config.shared import SHARED

main_config, create_config = make_configs(
    SHARED | {"exp_name": "runs/gobigger_sampled_ez", "policy.type": "ma_sampled_efficientzero"}
)

if __name__ == "__main__":
    train_script(__file__)
