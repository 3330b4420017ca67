"""MuZero on GoBigger t2p2."""

from lzero_marl import make_configs, train_script
from zoo.gobigger.config.shared import SHARED

main_config, create_config = make_configs(SHARED | {"exp_name": "runs/gobigger_mz", "policy.type": "ma_muzero"})

if __name__ == "__main__":
    train_script(__file__)
