"""The config of each stage of a run."""

import math
from dataclasses import asdict, fields, replace

from lzero_marl.config.derived import evaluation_period
from lzero_marl.config.policy import LearnConfig, PolicyConfig
from lzero_marl.config.sections import Config
from lzero_marl.config.transfer import STAGES, Stage

WITH_WEIGHTS: tuple[Stage, ...] = ("pretrain", "offline", "adapt", "online")  # those that leave checkpoints, in order


def ordered(config: Config) -> list[Stage]:
    return [stage for stage in STAGES if stage in config.stages]


def stage_policy(config: Config, stage: Stage) -> PolicyConfig:
    """A stage's own keys take the place of those of the same name in `policy.learn`."""
    own, policy = asdict(getattr(config, stage)), config.policy
    changed = {spec.name: own[spec.name] for spec in fields(LearnConfig) if spec.name in own}
    if stage != "online":  # fixed data leaves nothing to explore
        changed["novelty_weight"] = 0.0
    if stage == "pretrain":
        changed["batch_teams"] = config.pretrain.batch_size
    if stage == "offline" and policy.plans:
        changed["value_weight"] = policy.learn.value_weight * config.offline.value_factor
    if stage == "pretrain":  # Rare rewards must shape the features. Hilbert features must not depend on them at all.
        priority = 0.0 if policy.features.kind == "hilbert" else policy.other.replay_buffer.priority_exponent
        replay = replace(policy.other.replay_buffer, priority_exponent=priority, importance_exponent=0.0)
        policy = replace(policy, other=replace(policy.other, replay_buffer=replay))
    return replace(policy, learn=replace(policy.learn, **changed))


def stage_config(config: Config, stage: Stage) -> Config:
    policy, env, budget = stage_policy(config, stage), config.env, config.max_train_iter
    if stage == "online":
        online, tasks = config.online, config.online.tasks or env.tasks
        others = [task for task in dict.fromkeys(env.tasks + env.eval_tasks) if task not in tasks]
        env = replace(env, tasks=tasks, judged_tasks=[], eval_tasks=others)
        collect = replace(policy.collect, warmup_episodes=0, epsilon_start=online.epsilon, epsilon_end=online.epsilon)
        policy = replace(policy, collect=collect, eval=replace(policy.eval, eval_freq=_online_eval_freq(config)))
    else:
        own_budget = getattr(config, stage).max_train_iter
        budget = min(own_budget, budget or own_budget)
        env = replace(env, global_state=False)  # a dataset does not hold the state that training uses
        env = replace(env, n_evaluator_episode=0) if stage == "pretrain" else env
        if "zero_shot" in config.stages:  # which prints the table
            policy = replace(policy, eval=replace(policy.eval, final_episodes=0))
    run = replace(config.run, init=stage_init(config, stage))
    if stage == "offline":  # the factor is in `policy` now, and this config may be run again by itself
        config = replace(config, offline=replace(config.offline, value_factor=1.0))
    return replace(config, stages=[stage], max_train_iter=budget, env=env, policy=policy, run=run)


def _online_eval_freq(config: Config) -> int:
    """A short stage is evaluated more often, so that it draws a curve too."""
    per_round, round_steps = config.policy.learn.update_per_collect, config.policy.collect.n_sample
    if round_steps is None:  # not derived yet
        return config.online.eval_freq
    updates = min(config.max_env_step / round_steps * per_round, config.max_train_iter or math.inf)
    return min(evaluation_period(updates, per_round), config.online.eval_freq)


def stage_init(config: Config, stage: Stage) -> str | None:
    """--init is for the stages of this command up to the first that leaves a checkpoint."""
    earlier = set(STAGES[: STAGES.index(stage)]) & set(config.stages) & set(WITH_WEIGHTS)
    return None if earlier else config.run.init
