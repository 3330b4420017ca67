"""What the simple_spread configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 96_000,
    "env.tasks": ["spread-3"],
    "policy.discount": 0.9,
    "policy.eval.eval_freq": 500,
}
