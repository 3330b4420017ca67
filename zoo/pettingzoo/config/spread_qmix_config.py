"""QMIX on simple_spread with three agents."""

from lzero_marl import make_configs, train_script
from zoo.methods import QMIX

main_config, create_config = make_configs(
    QMIX | {"exp_name": "runs/spread_qmix", "env.tasks": ["spread-3"], "max_env_step": 32_000}
)

if __name__ == "__main__":
    train_script(__file__)
