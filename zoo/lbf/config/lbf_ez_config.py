"""EfficientZero on one foraging task, with each agent searching for itself."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/lbf_ez",
        "max_env_step": 16_000,
        "env.tasks": ["Foraging-8x8-2p-2f-coop-v3"],
        "policy.type": "ma_efficientzero",
    }
)

if __name__ == "__main__":
    train_script(__file__)
