"""What the simple_spread configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {"max_env_step": 32_000, "env.tasks": ["spread-3"], "env.n_evaluator_episode": 48}
