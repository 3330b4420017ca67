"""SF-MuZero on three foraging tasks, carried to unseen team sizes and a new reward."""

from lzero_marl import make_configs, train_script
from lzero_marl.config.released import PER_AGENT

main_config, create_config = make_configs(
    PER_AGENT
    | {
        "exp_name": "runs/lbf_sf_mz",
        "max_env_step": 192_000,
        "env": {
            "tasks": ["Foraging-5x5-2p-2f-coop-v3", "Foraging-5x5-3p-2f-coop-v3", "Foraging-6x6-2p-3f-coop-v3"],
            "eval_tasks": ["Foraging-5x5-4p-2f-coop-v3", "Foraging-6x6-3p-3f-coop-v3"],
            "eval_rewards": [
                {"task": "Foraging-6x6-2p-3f-coop-v3", "reward": {"west": 1, "east": -1}},
                {"task": "Foraging-6x6-2p-3f-coop-v3", "reward": {"west": -1, "east": 1}},
            ],
        },
        "policy": {
            "type": "sf_muzero",
            "learn": {"consistency_weight": 2.0, "lr_schedule": "cosine", "lr_decay_iters": 12_000},
        },
    }
)

if __name__ == "__main__":
    train_script(__file__)
