"""Offline SF-MuZero from the ODIS files of cn-2 and cn-4, carried to cn-3 and cn-5."""

from lzero_marl import make_configs, train_script
from lzero_marl.config.released import PER_AGENT

main_config, create_config = make_configs(
    PER_AGENT
    | {
        "exp_name": "runs/navigation_sf_offline",
        "stages": ["offline", "zero_shot"],
        "data": {"root": "data", "quality": "expert"},
        "env": {"tasks": ["cn-2", "cn-4"], "eval_tasks": ["cn-3", "cn-5"]},
        "policy": {
            "type": "sf_muzero",
            "discount": 0.9,
            "model": {"width": 64, "heads": 4},
            "learn": {"consistency_weight": 2.0},
            "eval": {"final_episodes": 500},
            # Most of cn-4's steps are from teams that are stuck, so those that lead to a win are favoured.
            "other": {"replay_buffer": {"reward_fraction": 0.5, "importance_exponent": 0.0}},
        },
        "offline": {"policy_weight": 0.1},
        "run": {"checkpoint_iters": 2000},
    }
)

if __name__ == "__main__":
    train_script(__file__)
