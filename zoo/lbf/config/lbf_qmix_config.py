"""QMIX on one foraging task."""

from lzero_marl import make_configs, train_script
from zoo.baselines import QMIX

main_config, create_config = make_configs(
    QMIX | {"exp_name": "runs/lbf_qmix", "env.tasks": ["Foraging-8x8-2p-2f-coop-v3"], "max_env_step": 16_000}
)

if __name__ == "__main__":
    train_script(__file__)
