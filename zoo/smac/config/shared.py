"""What the battle configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 48_000,
    "env.tasks": ["smax:3m"],
    "env.n_evaluator_episode": 64,
}
