"""Records SMAX 3m and 5m, learns offline, plays larger and uneven battles, and fine-tunes on the uneven one."""

from lzero_marl import make_configs, train_script
from zoo.smac.config.shared import SHARED

main_config, create_config = make_configs(
    SHARED
    | {
        "exp_name": "runs/smac_offline",
        "max_env_step": 20_000,
        "stages": ["collect", "pretrain", "offline", "zero_shot", "adapt", "online"],
        "data": {"root": "data", "quality": "medium", "expert_score": 0.9},
        "env.tasks": ["smax:3m", "smax:5m"],
        "env.eval_tasks": ["smax:4m", "smax:8m", "smax:8m_vs_9m"],
        "online.tasks": ["smax:8m_vs_9m"],
        "policy.type": "sf_muzero",
    }
)

if __name__ == "__main__":
    train_script(__file__)
