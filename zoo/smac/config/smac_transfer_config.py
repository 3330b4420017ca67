"""SF-MuZero on three SMAX marine maps, carried to the others."""

from lzero_marl import make_configs, train_script
from zoo.smac.config.shared import SHARED

main_config, create_config = make_configs(
    SHARED
    | {
        "exp_name": "runs/smac_transfer",
        "max_env_step": 150_000,
        "env.tasks": ["smax:3m", "smax:5m_vs_6m", "smax:9m_vs_10m"],
        "env.eval_tasks": [
            f"smax:{name}" for name in ("4m", "5m", "8m", "10m", "12m", "7m_vs_8m", "8m_vs_9m", "10m_vs_11m")
        ],
        "policy.type": "sf_muzero",
    }
)

if __name__ == "__main__":
    train_script(__file__)
