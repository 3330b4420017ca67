"""What the GoBigger configs have in common."""

from typing import Any

from lzero_marl.config.released import PER_AGENT

SHARED: dict[str, Any] = PER_AGENT | {
    "max_env_step": 24_000,
    "env.tasks": ["gobigger:t2p2"],
    "env.frames": 1,
    "env.collector_env_num": 8,
    "env.evaluator_env_num": 4,
    "env.n_evaluator_episode": 4,
    "policy.collect": {"warmup_episodes": 0, "segment_steps": 50},
    "policy.discount": 0.97,
    # Being eaten costs hundreds of times what a piece of food earns, and would set the unit in which both are learned.
    "policy.learn": {"reward_scale": 0.3, "entropy_weight": 0.01, "update_per_collect": 16},
    "policy.learn.optimiser": "soap",
    "policy.learn.value_weight": 10.0,
    "policy.learn.reward_weight": 10.0,
    # Sharp imitation copies the luckiest steps and ignores how bad the worst were, so it learns to split and be eaten.
    "policy.learn.behaviour_temperature": 1.0,
    "policy.learn.lr_schedule": "cosine",
    "policy.learn.lr_decay_iters": 3000,
    "policy.eval": {"eval_freq": 1000, "temperature": 0.0, "final_episodes": 20},
}
