"""What the battle configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 96_000,
    "env.tasks": ["smax:3m"],
    "env.frames": 1,
    "env.n_evaluator_episode": 64,
    "policy.discount": 0.98,
    "policy.search.value_scale": 0.02,  # long battles bootstrap so much that Q's measured error flatters it
    "policy.learn": {"lr_schedule": "cosine", "lr_decay_iters": 6000},
    "policy.eval": {"eval_freq": 500, "temperature": 0.0},
}
