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
    # Splitting at random gets a player eaten, so it explores little, and does not favour rare actions.
    "policy.collect.epsilon_start": 0.05,
    "policy.collect.epsilon_decay_steps": 50_000,
    "policy.collect.rare_actions_first": False,
    "policy.search": {"num_simulations": 8, "value_scale": 0.05},
    "policy.other.replay_buffer": {"importance_exponent": 0.4, "reward_fraction": 0.25},
    "policy.discount": 0.97,
    # Being eaten costs hundreds of times what a piece of food earns, and would set the unit in which both are learned.
    "policy.learn": {"reward_scale": 0.3, "entropy_weight": 0.01, "batch_teams": 64},
    "policy.learn.bootstrap": "network",
    "policy.learn.reanalyse_steps": 1,
    "policy.learn.learning_rate": 1e-3,
    "policy.learn.behaviour_weight": 1.0,
    "policy.learn.consistency_weight": None,
    "policy.learn.value_weight": 10.0,
    "policy.learn.reward_weight": 10.0,
    # Sharp imitation copies the luckiest steps and ignores how bad the worst were, so it learns to split and be eaten.
    "policy.learn.behaviour_temperature": 1.0,
    "policy.eval": {"eval_freq": 1000, "temperature": 0.0, "value_scale": 0.02, "final_episodes": 20},
}
