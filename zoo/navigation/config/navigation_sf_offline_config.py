"""Offline SF-MuZero from the ODIS files of cn-2 and cn-4, carried to cn-3 and cn-5."""

from lzero_marl import make_configs, train_script

main_config, create_config = make_configs(
    {
        "exp_name": "runs/navigation_sf_offline",
        "stages": ["offline", "zero_shot"],
        "data": {"root": "data", "quality": "expert"},
        "env": {"tasks": ["cn-2", "cn-4"], "eval_tasks": ["cn-3", "cn-5"]},
        "policy": {"type": "sf_muzero", "eval": {"final_episodes": 500}},
        "run": {"checkpoint_iters": 2000},
    }
)

if __name__ == "__main__":
    train_script(__file__)
