"""LightZero's config keys, and ours. docs/lightzero.md is generated from this table."""

from typing import NamedTuple


class Counterpart(NamedTuple):
    key: str = ""  # ours, if there is one
    note: str = ""


FROM_THE_ENVIRONMENT = Counterpart(note="It is read from the environment.")
COUNTERPARTS = {
    "env.env_id": Counterpart("env.tasks", "A list, such as `[gym:CartPole-v1]`."),
    "env.continuous": FROM_THE_ENVIRONMENT,
    "env.manually_discretization": Counterpart("env.action_bins", "A Box is always cut into bins."),
    "policy.model.observation_shape": FROM_THE_ENVIRONMENT,
    "policy.model.action_space_size": FROM_THE_ENVIRONMENT,
    "policy.model.continuous_action_space": FROM_THE_ENVIRONMENT,
    "policy.model.model_type": Counterpart("policy.model.encoder", "Pictures get a convolution without it."),
    "policy.model.frame_stack_num": Counterpart("env.frames"),
    "policy.model.latent_state_dim": Counterpart("policy.model.latent_size"),
    "policy.model.lstm_hidden_size": Counterpart("policy.model.memory_size"),
    "policy.model.num_of_sampled_actions": Counterpart("policy.search.sampled_actions"),
    "policy.model.self_supervised_learning_loss": Counterpart("policy.learn.consistency_weight", "0 turns it off."),
    "policy.model.categorical_distribution": Counterpart(note="Heads are scalar, in units from the data."),
    "policy.model_path": Counterpart("run.init"),
    "policy.use_wandb": Counterpart("run.wandb"),
    "policy.collector_env_num": Counterpart("env.collector_env_num"),
    "policy.evaluator_env_num": Counterpart("env.evaluator_env_num"),
    "policy.env_type": FROM_THE_ENVIRONMENT,
    "policy.battle_mode": Counterpart("env.teams", "Rivals train by self-play."),
    "policy.discount_factor": Counterpart("policy.discount"),
    "policy.num_simulations": Counterpart("policy.search.num_simulations"),
    "policy.gumbel_algo": Counterpart("policy.search.algorithm"),
    "policy.sampled_algo": Counterpart("policy.type"),
    "policy.max_num_considered_actions": Counterpart("policy.search.max_considered"),
    "policy.root_dirichlet_alpha": Counterpart("policy.search.dirichlet_alpha"),
    "policy.root_noise_weight": Counterpart("policy.search.dirichlet_fraction"),
    "policy.fixed_temperature_value": Counterpart("policy.search.temperature"),
    "policy.n_episode": Counterpart("policy.collect.n_sample", "It counts team steps."),
    "policy.game_segment_length": Counterpart("policy.collect.segment_steps"),
    "policy.random_collect_episode_num": Counterpart("policy.collect.warmup_episodes"),
    "policy.eps": Counterpart("policy.collect.epsilon_start", "Also `epsilon_end` and `epsilon_decay_steps`."),
    "policy.update_per_collect": Counterpart("policy.learn.update_per_collect"),
    "policy.replay_ratio": Counterpart("policy.learn.update_per_collect", "The ratio is this over `n_sample`."),
    "policy.batch_size": Counterpart("policy.learn.batch_teams", "It counts whole teams."),
    "policy.num_unroll_steps": Counterpart("policy.learn.unroll_steps"),
    "policy.lstm_horizon_len": Counterpart("policy.learn.unroll_steps", "A value prefix is as long as the unroll."),
    "policy.td_steps": Counterpart("policy.learn.td_steps", "It counts from a window's start, not from each step."),
    "policy.reanalyze_ratio": Counterpart("policy.learn.reanalyse_ratio"),
    "policy.optim_type": Counterpart("policy.learn.optimiser"),
    "policy.learning_rate": Counterpart("policy.learn.learning_rate"),
    "policy.piecewise_decay_lr_scheduler": Counterpart("policy.learn.lr_schedule"),
    "policy.cos_lr_scheduler": Counterpart("policy.learn.lr_schedule"),
    "policy.weight_decay": Counterpart("policy.learn.weight_decay"),
    "policy.grad_clip_value": Counterpart("policy.learn.max_grad_norm"),
    "policy.target_update_freq": Counterpart("policy.learn.target_rate", "The target follows by a share per update."),
    "policy.policy_loss_weight": Counterpart("policy.learn.policy_weight"),
    "policy.value_loss_weight": Counterpart("policy.learn.value_weight", "Of a squared error, so on another scale."),
    "policy.reward_loss_weight": Counterpart("policy.learn.reward_weight", "Of a squared error, so on another scale."),
    "policy.ssl_loss_weight": Counterpart("policy.learn.consistency_weight"),
    "policy.policy_entropy_weight": Counterpart("policy.learn.entropy_weight"),
    "policy.replay_buffer_size": Counterpart("policy.other.replay_buffer.capacity", "Each agent's steps count apart."),
    "policy.use_priority": Counterpart("policy.other.replay_buffer.priority_exponent", "0 turns it off."),
    "policy.priority_prob_alpha": Counterpart("policy.other.replay_buffer.priority_exponent"),
    "policy.priority_prob_beta": Counterpart("policy.other.replay_buffer.importance_exponent"),
    "policy.eval_freq": Counterpart("policy.eval.eval_freq"),
}


def advice(path: str) -> str:
    """For a key of LightZero's; else ""."""
    if (ours := COUNTERPARTS.get(path)) is None:
        return ""
    return " ".join(filter(None, [ours.key and f"Did you mean '{ours.key}'?", "That is LightZero's key.", ours.note]))
