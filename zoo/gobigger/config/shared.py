"""What the GoBigger configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 24_000,
    "env": {"tasks": ["gobigger:t2p2"], "evaluator_env_num": 4, "n_evaluator_episode": 4},
    "policy.eval": {"eval_freq": 1000, "final_episodes": 20},
}
