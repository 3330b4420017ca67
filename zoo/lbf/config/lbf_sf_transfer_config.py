"""Every transfer stage on foraging: record data, learn features, train offline, adapt and fine-tune."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/lbf_sf_transfer",
        "max_env_step": 20_000,
        "stages": ["collect", "pretrain", "offline", "zero_shot", "adapt", "online"],
        "data": {"root": "data", "quality": "medium"},
        "env": {
            "tasks": ["Foraging-5x5-2p-2f-coop-v3", "Foraging-5x5-3p-2f-coop-v3", "Foraging-6x6-2p-3f-coop-v3"],
            "eval_tasks": ["Foraging-5x5-4p-2f-coop-v3", "Foraging-6x6-3p-3f-coop-v3"],
        },
        "online": {"tasks": ["Foraging-5x5-4p-2f-coop-v3"]},
        "policy.type": "sf_muzero",
        "run": {"checkpoint_iters": 2000},
    }
)

if __name__ == "__main__":
    train_script(__file__)
