"""What the GoBigger configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 24_000,
    "env": {"tasks": ["gobigger:t2p2"], "n_evaluator_episode": 2},  # a game takes seconds
    "policy.eval.final_episodes": 20,
}
