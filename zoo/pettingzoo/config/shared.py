"""What the simple_spread configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 128_000,
    "env.tasks": ["spread-3"],
    "env.n_evaluator_episode": 48,
    "policy.discount": 0.9,
    "policy.learn": {"lr_schedule": "cosine", "lr_decay_iters": 8000, "lr_final_ratio": 0.03},
    "policy.eval": {"eval_freq": 500, "temperature": 0.0, "value_scale": 0.04},
    # With dense rewards the model's losses are small, and a search gains only if they count for more.
    "policy.learn.consistency_weight": 20.0,
    "policy.learn.value_weight": 200.0,
    "policy.learn.reward_weight": 200.0,
}
