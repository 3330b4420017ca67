"""What the warehouse configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 200_000,
    "env": {"tasks": ["rware-tiny-2ag-v2"], "frames": 1, "n_evaluator_episode": 16},
    "policy.collect": {"n_sample": 512, "segment_steps": 50, "scarce_factor": 4},
    "policy.learn.novelty_weight": 0.05,
    "policy.eval": {"eval_freq": 500, "final_episodes": 32},
}
