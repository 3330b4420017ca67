"""What the GoBigger configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {
    "max_env_step": 24_000,
    "env.tasks": ["gobigger:t2p2"],
    "env.frames": 1,
    "env.collector_env_num": 8,
    "env.evaluator_env_num": 4,
    "env.n_evaluator_episode": 4,
    "policy.collect": {"warmup_episodes": 0, "segment_steps": 50},
    "policy.eval": {"eval_freq": 500, "temperature": 0.0, "final_episodes": 20},
}
