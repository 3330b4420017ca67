"""SF-MuZero on three foraging tasks, carried to unseen team sizes and a new reward."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/lbf_sf_mz",
        "max_env_step": 96_000,
        "env": {
            "tasks": ["Foraging-5x5-2p-2f-coop-v3", "Foraging-5x5-3p-2f-coop-v3", "Foraging-6x6-2p-3f-coop-v3"],
            "eval_tasks": ["Foraging-5x5-4p-2f-coop-v3", "Foraging-6x6-3p-3f-coop-v3"],
            "eval_rewards": [
                {"task": "Foraging-6x6-2p-3f-coop-v3", "reward": {"west": 1, "east": -1}},
                {"task": "Foraging-6x6-2p-3f-coop-v3", "reward": {"west": -1, "east": 1}},
            ],
            "collector_env_num": 48,
            "evaluator_env_num": 64,
        },
        "policy.type": "sf_muzero",
        "policy.collect.n_sample": 384,  # so 4,000 updates: steps are cheap here, and fresh ones transfer better
        "policy.discount": 0.9,
        "policy.learn": {"learning_rate": 2.5e-3, "weight_decay": 0.05, "entropy_weight": 0.16},
    }
)

if __name__ == "__main__":
    train_script(__file__)
