"""MuZero in RWARE's tiny warehouse, with two robots."""

from lzero_marl import make_configs, train_script
from zoo.rware.config.shared import SHARED

main_config, create_config = make_configs(SHARED | {"exp_name": "runs/rware_mz"})

if __name__ == "__main__":
    train_script(__file__)
