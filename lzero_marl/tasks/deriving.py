"""The defaults that follow from a run's tasks."""

import json
import math
from dataclasses import replace
from statistics import fmean
from typing import Any

from lzero_marl.config import Config
from lzero_marl.config.derived import evaluation_period, filled, open_keys
from lzero_marl.config.keys import leaves
from lzero_marl.tasks.adapters.payment import rivals_in_doubt
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.environments import HEAVY_SIMULATORS
from lzero_marl.tasks.partners import learners, learning_teams
from lzero_marl.tasks.task_set import TaskSet

UNKNOWN_LENGTH = 100  # steps of an episode
AIDED_ENTROPY, RIVALS_ENTROPY = 0.1, 3.0  # the bonus for a step; for rivals, for a whole episode
BEHAVIOUR, UNROLL_STEPS = 2.0, 3
Q_WEIGHT, LEAST_Q_WEIGHT, SHORT_RUN = 0.03, 0.01, 1000  # in the policy target; and in updates
# docs/method.md gives the reason for each.
SINGLE = {
    "entropy_weight": 0.3,
    "behaviour_weight": 0.0,
    "consistency_weight": 0.0,
    "value_limit": 0.0,
    "recency": 0.0,
    "learning_rate": 1.5e-3,
    "value_scale": Q_WEIGHT,
}
TEAM = {"recency": 2.0, "value_limit": 0.5, "value_scale": None}  # the last follows from the run's length
SELDOM_PAID = {"behaviour_weight": BEHAVIOUR, "entropy_weight": 0.04, "recency": 4.0, "value_scale": Q_WEIGHT}
AIDED = {
    "unroll_steps": UNROLL_STEPS,
    "consistency_weight": 2.0,
    "behaviour_weight": BEHAVIOUR,
    "entropy_weight": AIDED_ENTROPY,
    "recency": 1.0,
}
IMITATING = {"recency": 0.0, "learning_rate": 6e-4, "entropy_weight": 0.2, "value_scale": Q_WEIGHT}
PLAY_SCALE, MIXING_SCALE = 0.02, 0.01  # of Q. The second drops a dominated action, and does not tip a mixture.
IMITATED_SHARE, MOST_IMITATED = 0.15, 10_000  # of the budget, and in team steps
FEWEST_ENVS, MOST_ENVS, STEPS_PER_ENV, MOST_ROUNDS = 8, 64, 16, 800
MOST_UPDATES = 10_000  # a run's length is taken for no more if the clock may end it
LEAST_DISCOUNT, LONG_DISCOUNT, MOST_DISCOUNT = 0.95, 0.985, 0.995
EVALUATION_STEPS, TABLE_STEPS, MOST_EPISODES = 1600, 10_000, 1000
REPLAY_STEPS, REPLAY_BYTES = 1_000_000, 10**9
BURN_IN_NUMBERS = 100_000  # of an agent's observations, that a recurrent state reads again


def derived(config: Config, tasks: TaskSet) -> Config:
    """With every open key filled in. Agents who may be rivals, and may not, are refused."""
    trained = tasks.trained
    own = [task for task in trained if isinstance(task, OwnTask)]
    rivalries = [task for task in trained if len(learning_teams(task, config.env)) > 1]
    values = _of_any_task(config, trained) | _of_the_losses(config, trained, bool(rivalries)) | _of_rivalry(rivalries)
    values |= _of_the_budget(config, trained) | _of_rewards(own) | (own[0].reading if own else {})
    if config.policy.family == "policy_gradient":
        values |= _of_on_policy_learning(config, values)
    if config.policy.plans and not config.policy.search.simulations:  # nothing else would improve the prior
        values["policy.learn.behaviour_weight"] = BEHAVIOUR
    config = filled(config, values)
    config = filled(config, _of_the_length_in_updates(config) | _of_a_long_horizon(config, trained))
    shifted = [json.dumps(task.layout) for task in own if task.layout.get("origins")]
    if shifted and not config.env.layouts:  # so that every later command measures from the same origins
        return replace(config, env=replace(config.env, layouts=shifted))
    return config


def what_was_filled(asked: Config, config: Config) -> str:
    """The keys that were open, as they could be typed."""
    values = {name: value for name, _, value in leaves(config)}
    shown = [name for name in open_keys(asked) if values[name] not in (None, {})]
    return " ".join(f"{name}={json.dumps(values[name])}" for name in shown)


def _of_any_task(config: Config, tasks: list[Task]) -> dict[str, Any]:
    length = max(task.episode_steps or UNKNOWN_LENGTH for task in tasks)
    horizon = max(task.horizon or UNKNOWN_LENGTH for task in tasks)
    frames, heads = config.env.frames or 1, config.policy.model.heads
    rows = max(task.num_entities for task in tasks)
    numbers, sizes = frames * rows * tasks[0].entity_size, [task.num_agents for task in tasks]
    step_bytes = 4 * max(sizes) * (numbers + 2 * max(task.num_actions for task in tasks) + 64)
    steps = max(min(REPLAY_STEPS, REPLAY_BYTES // step_bytes), 2 * config.policy.collect.segment_steps)
    may_remember = frames == 1 and config.population.size == 1
    return {
        "env.frames": frames,
        "env.n_evaluator_episode": _within(EVALUATION_STEPS // length, 16, MOST_EPISODES),
        "policy.discount": round(_within(1 - 1 / horizon, LEAST_DISCOUNT, MOST_DISCOUNT), 4),
        "policy.model.width": math.ceil((96 if rows == 1 else 48) / heads) * heads,
        "policy.model.recurrent": may_remember and any(task.needs_memory for task in tasks),
        "policy.learn.batch_teams": 64 if config.stages else 32,
        "policy.learn.target_rate": 0.05,
        "policy.learn.reanalyse_ratio": 0.0 if config.policy.search.simulator_steps else 1.0,
        "policy.collect.epsilon_end": 0.02,
        "policy.learn.burn_in": _within(min(BURN_IN_NUMBERS // numbers, length), 4, 24),
        "policy.collect.epsilon_start": _first_epsilon(config),
        "policy.eval.value_scale": PLAY_SCALE,
        "policy.eval.final_episodes": _within(TABLE_STEPS // length, 32, MOST_EPISODES),
        "policy.other.replay_buffer.capacity": min(round(steps * fmean(sizes)), 100_000_000),
    }


def _first_epsilon(config: Config) -> float:
    """A run that starts with some skill explores close to it."""
    if config.teacher:
        return 0.04
    return 0.1 if config.run.init else 1.0


def _of_the_losses(config: Config, tasks: list[Task], has_rivals: bool) -> dict[str, Any]:
    """The defaults of a single agent, and what a team, a seldom paid team, the aids and imitation change of them."""
    policy = config.policy
    depth = 1 if policy.search.max_depth == 0 else policy.search.max_depth or UNROLL_STEPS
    chosen: dict[str, Any] = SINGLE | {"unroll_steps": min(depth, UNROLL_STEPS)}
    if has_rivals or tasks[0].pictures or config.stages:
        chosen |= AIDED
    elif (size := _largest_team(config, tasks)) > 1:
        chosen |= TEAM | {"entropy_weight": round(SINGLE["entropy_weight"] / size, 4)}
        chosen |= {} if all(task.pays_often for task in tasks) else SELDOM_PAID
    if config.teacher and not has_rivals:
        chosen |= IMITATING
    if not policy.plans:  # it has no prior to protect
        chosen["value_limit"] = SINGLE["value_limit"]
    chosen["unroll_steps"] = min(chosen["unroll_steps"], policy.learn.td_steps - 1)
    elsewhere = {"recency": "policy.other.replay_buffer.recency_exponent", "value_scale": "policy.search.value_scale"}
    return {elsewhere.get(name, f"policy.learn.{name}"): value for name, value in chosen.items()}


def _of_rivalry(rivalries: list[Task]) -> dict[str, Any]:
    """Rivals circle an equilibrium, unless they answer each other's latest play, and softly (Sokota et al. 2023)."""
    if not rivalries:
        return {}
    entropy = max([AIDED_ENTROPY, *(RIVALS_ENTROPY / (task.horizon or UNKNOWN_LENGTH) for task in rivalries)])
    at_once = [task for task in rivalries if isinstance(task, OwnTask) and task.layout["api"] != "turns"]
    must_mix = any(task.layout.get("payment", {}).get("constant_sum") for task in at_once)
    return {
        "policy.learn.behaviour_weight": 0.0 if must_mix and entropy > AIDED_ENTROPY else BEHAVIOUR,
        "policy.learn.entropy_weight": round(entropy, 3),
        "policy.other.replay_buffer.recency_exponent": 4.0,
        "policy.eval.value_scale": MIXING_SCALE if must_mix else PLAY_SCALE,
    }


def _of_the_budget(config: Config, tasks: list[Task]) -> dict[str, Any]:
    """Whoever allows many steps has cheap ones, so beyond `MOST_ROUNDS` a larger budget makes each round larger."""
    least_steps = FEWEST_ENVS * STEPS_PER_ENV
    steps = config.max_env_step / config.population.size
    if config.max_train_iter:
        steps = min(steps, config.max_train_iter / config.policy.learn.update_per_collect * least_steps)
    envs = _within(int(steps / MOST_ROUNDS / STEPS_PER_ENV), FEWEST_ENVS, MOST_ENVS)
    round_steps = envs * _within(int(steps / MOST_ROUNDS / envs), STEPS_PER_ENV, 2 * STEPS_PER_ENV)
    if heavy := sum(task.heavy for task in tasks):  # a collector keeps that many simulators for each task
        envs = max(HEAVY_SIMULATORS // heavy, 1)
    elif config.env.manager.type == "subprocess":
        envs = FEWEST_ENVS
    return {"env.collector_env_num": envs, "policy.collect.n_sample": round_steps}


def _of_on_policy_learning(config: Config, values: dict[str, Any]) -> dict[str, Any]:
    """A round plays one segment in each environment, and its updates go over those steps about four times."""
    collect, envs = config.policy.collect, config.env.collector_env_num or values["env.collector_env_num"]
    round_steps = collect.n_sample or max(min(envs, 32), FEWEST_ENVS) * collect.segment_steps
    replay = values["policy.other.replay_buffer.capacity"]
    return {
        "env.collector_env_num": min(envs, 32),
        "policy.collect.n_sample": round_steps,
        "policy.collect.epsilon_start": 0.0,
        "policy.collect.epsilon_end": 0.0,
        "policy.learn.batch_teams": math.ceil(round_steps / 4),
        "policy.learn.burn_in": min(values["policy.learn.burn_in"], 10),
        "policy.learn.entropy_weight": 0.01,
        "policy.learn.growing_horizon": False,
        "policy.learn.target_rate": 1.0,
        "policy.other.replay_buffer.capacity": replay // 10 or replay,  # older rounds serve only to fit the units
    }


def _of_the_length_in_updates(config: Config) -> dict[str, Any]:
    learn, size = config.policy.learn, config.population.size
    steps_per_update = size * config.policy.collect.n_sample / learn.update_per_collect
    steps = min(config.max_env_step, (config.max_train_iter or math.inf) * steps_per_update)
    updates = config.offline.max_train_iter if "offline" in config.stages else steps / steps_per_update
    shown = None if config.teacher is None else min(int(IMITATED_SHARE * steps), MOST_IMITATED)
    evaluated = updates - (shown or 0) / steps_per_update  # nothing is evaluated while a player shows its steps
    evaluated = min(evaluated, MOST_UPDATES) if config.max_seconds else evaluated
    q_weight = max(Q_WEIGHT * math.sqrt(SHORT_RUN / max(updates, SHORT_RUN)), LEAST_Q_WEIGHT)
    return {
        "policy.eval.eval_freq": evaluation_period(evaluated, learn.update_per_collect),
        "policy.collect.imitation_steps": shown,
        "policy.search.value_scale": round(q_weight, 3),
    }


def _of_a_long_horizon(config: Config, tasks: list[Task]) -> dict[str, Any]:
    """Over a long horizon, what teammates do at random drowns what an action gains. So a new team starts on a short
    one (Schwarzer et al. 2023)."""
    is_new = not (config.run.init or config.teacher or config.stages)
    needs_it = _largest_team(config, tasks) > 1 and config.policy.discount > LONG_DISCOUNT
    return {"policy.learn.growing_horizon": is_new and needs_it}


def _largest_team(config: Config, tasks: list[Task]) -> int:
    """In agents who learn."""
    return max(int(learners(task, config.env)[members].sum()) for task in tasks for members in task.teams.values())


def _of_rewards(tasks: list[OwnTask]) -> dict[str, Any]:
    """The tasks must agree, or else each keeps to what its own rewards say."""
    for task in tasks:
        if task.opposed:
            raise rivals_in_doubt(task.name, *task.opposed)
    settled = [(task.options.rewards, task.options.teams) for task in tasks]
    if not settled or any(each != settled[0] for each in settled):
        return {}
    return {"env.rewards": settled[0][0], "env.teams": settled[0][1]}


def _within(value: Any, least: Any, most: Any) -> Any:
    return min(max(value, least), most)
