"""EfficientZero on one foraging task, with each agent searching for itself."""

from lzero_marl import make_configs, train_script
from lzero_marl.config.released import PER_AGENT

main_config, create_config = make_configs(
    PER_AGENT
    | {
        "exp_name": "runs/lbf_ez",
        "max_env_step": 48_000,
        "env": {"tasks": ["Foraging-8x8-2p-2f-coop-v3"]},
        "policy": {
            "type": "ma_efficientzero",
            # Rewards are rare at first, so the few steps that lead to one are imitated hard.
            "learn": {"batch_size": 64, "behaviour_weight": 2.0},
            "other": {"replay_buffer": {"reward_fraction": 0.5, "importance_exponent": 0.0}},
            "eval": {"eval_freq": 250},
        },
    }
)

if __name__ == "__main__":
    train_script(__file__)
