"""Methods whose settings are the same on every task. A config adds only its tasks and its budget."""

from typing import Any

# Both schedules follow the budget.
SCHEDULES: dict[str, Any] = {
    "policy.learn.lr_schedule": "cosine",
    "policy.learn.lr_decay_iters": None,
    "policy.learn.lr_final_ratio": 0.1,
    "policy.learn.learning_rate": 1.5e-3,
    "policy.collect.epsilon_start": 1.0,
    "policy.collect.epsilon_decay_steps": None,
}
SHARED: dict[str, Any] = SCHEDULES | {
    "env.standardise": True,
    "policy.collect.rare_actions_first": True,
    "policy.learn.update_per_collect": 16,
    "policy.eval.temperature": None,
    "policy.learn.optimiser": "soap",
    "policy.other.replay_buffer.reward_fraction": 0.5,
    "policy.other.replay_buffer.importance_exponent": 0.0,
}
TEAM_MUZERO: dict[str, Any] = SHARED | {
    "policy.type": "ma_muzero",
    "policy.search.num_simulations": 5,
    "policy.learn.batch_teams": 32,
    "policy.learn.bootstrap": "search",
    "policy.learn.reanalyse_steps": 6,
    "policy.learn.correct_returns": True,
    "policy.learn.value_weight": 200.0,
    "policy.learn.reward_weight": 10.0,
    "policy.learn.consistency_weight": 2.0,
    "policy.learn.behaviour_weight": 2.0,
    "policy.eval.value_scale": 0.01,
}
QMIX: dict[str, Any] = SHARED | {
    "policy.type": "ma_q",
    "policy.q.mixer": "qmix",
    "policy.q.temperature": 0.01,
    "policy.search.temperature": 2.0,
    "policy.learn.batch_teams": 48,
}
INDEPENDENT_Q: dict[str, Any] = QMIX | {"policy.q.mixer": "none"}
