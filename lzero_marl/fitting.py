"""How tasks and rewards map onto a model's inputs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lzero_marl.config import Config, NewReward
from lzero_marl.errors import UserError
from lzero_marl.observation import Observation, Spec
from lzero_marl.own import OwnTask, open_tasks
from lzero_marl.tasks import Task, feature_weights, find_task


def spec_for(config: Config, source: Spec | None = None) -> Spec:
    """The spec of a run's model, which may start from another's. Checks every task and reward that the config names."""
    env, policy = config.env, config.policy
    open_tasks(env.tasks + env.eval_tasks, env)
    tasks = [find_task(name) for name in env.tasks]
    _check_support(config, tasks)
    first, frames = tasks[0], env.frames or (4 if any(task.partly_observed for task in tasks) else 1)
    spec = Spec(
        family=first.family,
        entity_size=first.entity_size + (frames > 1),
        plain_actions=len(first.action_names),
        aimed_actions=any(task.aimed_actions for task in tasks),
        frames=frames,
        features=list(first.features) if policy.successor_features else [],
        task_vectors=_task_vectors(first, policy.task_vectors) if policy.successor_features else [[1.0]],
        action_parts=first.action_parts,
        continuous=first.continuous,
        layouts={task.name: json.dumps(task.layout) for task in tasks if isinstance(task, OwnTask)},
    )
    if config.stage == "pretrain":
        spec = _with_learned_features(spec, config, source)
    elif source and source.learned and policy.successor_features:
        spec = replace(spec, features=source.features, learned=True)
        known = {task.name: reward_weights(source, task, None).tolist() for task in tasks}
        spec = replace(spec, task_vectors=list(known.values()), task_weights=source.task_weights | known)
    elif spec.features:
        spec = replace(spec, task_weights=source.task_weights if source else {})
        own = [reward_weights(spec, task, None).tolist() for task in tasks]
        # Data follows its own reward. So does a task that pays another than its environment's.
        if config.from_data or (
            policy.task_vectors is None and any(t.reward_suffix or t.name in spec.task_weights for t in tasks)
        ):
            spec = replace(
                spec, task_vectors=own, task_weights=spec.task_weights | dict(zip(env.tasks, own, strict=True))
            )
    for name in env.tasks + env.eval_tasks:
        check_fit(spec, find_task(name))
    for row in new_rewards(config, spec):
        reward_weights(spec, find_task(row.task), row.reward)
    return spec


def with_tasks(config: Config, names: Sequence[str]) -> Config:
    """A saved config for playing only these tasks, so that it needs neither the engines nor the code of the rest."""
    open_tasks(names, config.env)
    return replace(config, env=replace(config.env, tasks=list(names), eval_tasks=[], judged_tasks=[]))


def _check_support(config: Config, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.action_parts > 1 and not config.policy.sampled:
            raise UserError(
                f"The actions of {task.name} are continuous or have several parts, which {config.policy.type} does "
                "not support. Set policy.type=ma_sampled_efficientzero."
            )
        if config.policy.search.coordinated and (task.evaluated_as or config.env.rewards == "own"):
            raise UserError(f"policy.search.coordinated is for one team, and the agents of {task.name} may be rivals.")
        if isinstance(task, OwnTask) and config.stages:
            raise UserError(f"The transfer stages are not supported on your own environment, {task.name}.")
        if not isinstance(task, OwnTask) and (config.env.entities or config.env.rewards != "sum"):
            raise UserError(f"env.entities and env.rewards are for your own environment, and {task.name} has its own.")


def new_rewards(config: Config, spec: Spec) -> list[NewReward]:
    """Those of `env.eval_rewards` that apply, so that choosing other tasks or a scalar policy needs no other change."""
    if not config.env.eval_rewards:
        return []
    played = {find_task(name).world for name in config.env.tasks + config.env.eval_tasks}
    return [row for row in config.env.eval_rewards if find_task(row.task).world in played and spec.takes_rewards]


def _with_learned_features(spec: Spec, config: Config, source: Spec | None) -> Spec:
    """Each different reward starts with its w high on one feature of its own, and low on the rest.

    Since phi is kept small, an event then uses that one feature. From equal w, rewards that are never paid in the same
    data would share a feature, and no later w could tell them apart.
    """
    options, known = config.policy.features, source.task_weights if source and source.learned else {}
    rewards = list(dict.fromkeys(find_task(name).weights for name in config.env.tasks))
    weights = {}
    for name in config.env.tasks:
        own = rewards.index(find_task(name).weights) % options.count
        start = [options.w_high if i == own else options.w_low for i in range(options.count)]
        weights[name] = known.get(name, [*start, 0.0])
    names = [f"phi{i}" for i in range(options.count)] + ["residual"]
    return replace(spec, features=names, learned=True, task_vectors=list(weights.values()), task_weights=weights)


def training_pairs(spec: Spec, tasks: Sequence[str]) -> list[tuple[str, np.ndarray]]:
    """Which z is played on which task: a task with a w of its own follows that, and the others each trained z."""
    shared = [(task, z) for z in spec.task_vectors for task in tasks if task not in spec.task_weights]
    own = [(task, spec.task_weights[task]) for task in tasks if task in spec.task_weights]
    return [(task, np.array(z, np.float32)) for task, z in shared + own]


def _task_vectors(task: Task, given: list[dict[str, float]] | None) -> list[list[float]]:
    if given is None:
        alone = np.eye(len(task.features)).tolist() if len(task.features) > 1 else []
        return [list(task.weights)] * max(len(alone), 1) + alone
    vectors = [feature_weights(task, reward).tolist() for reward in given]
    if not vectors or np.min(vectors) < 0:
        raise UserError("policy.task_vectors needs at least one vector, and no negative weight.")
    return vectors


def check_same_inputs(saved: Spec, wanted: Spec, owner: str) -> None:
    for name in ("family", "features", "frames", "continuous"):
        if getattr(saved, name) != getattr(wanted, name):
            raise UserError(
                f"{owner} has the {name} {getattr(saved, name)!r}, but this run needs {getattr(wanted, name)!r}."
            )


def check_fit(spec: Spec, task: Task) -> None:
    inputs = (task.family, task.entity_size + (spec.frames > 1), len(task.action_names), task.action_parts)
    wanted = (spec.family, spec.entity_size, spec.plain_actions, spec.action_parts)
    if inputs != wanted or (task.aimed_actions and not spec.aimed_actions):
        raise UserError(
            f"A model for these {spec.family} tasks cannot play {task.name}: its entities or actions differ."
        )
    if spec.takes_rewards and list(task.features) != spec.features:
        raise UserError(
            f"{task.name} has the reward features ({', '.join(task.features)}), but this successor-feature model "
            f"predicts ({', '.join(spec.features)}). A scalar policy such as ma_muzero can mix such tasks."
        )


def reward_weights(spec: Spec, task: Task, reward: Mapping[str, float] | None) -> np.ndarray:
    """w [D] on the model's features, for a reward or else the task's own."""
    check_fit(spec, task)
    if reward is not None and not spec.takes_rewards:
        raise UserError(
            f"This model's features are learned, so they have no names. Fit a reward with `lzero-marl adapt --task "
            f"{task.world}@NAME=W`."
            if spec.learned
            else "This model predicts one scalar reward. A new reward needs an sf_ policy."
        )
    if reward is not None:
        return feature_weights(task, reward).astype(np.float32)
    if task.name in spec.task_weights:
        return np.array(spec.task_weights[task.name], np.float32)
    return np.array(task.weights if spec.takes_rewards else np.mean(spec.task_vectors, 0), np.float32)


def extent(tasks: Sequence[Task], frames: int) -> tuple[int, int]:
    """The entities and actions that a batch of these tasks is padded to."""
    return max(task.num_entities for task in tasks) * frames, max(task.num_actions for task in tasks)


def observe(task: Task, memories: np.ndarray) -> Observation:
    """[B, frames, O] as one set of entities per agent. Older frames' rows follow, with their age in a last column."""
    if not np.isfinite(memories).all():
        raise UserError(f"An observation of {task.name} holds a NaN or an infinity.")
    B, frames, _ = memories.shape
    seen = task.observe(memories.reshape(B * frames, -1))
    if frames == 1:
        return seen
    present = seen.present.reshape(B, -1)
    age = present * np.repeat(np.arange(frames, dtype=np.float32), task.num_entities) / frames
    entities = np.concatenate([seen.entities.reshape(*present.shape, -1), age[..., None]], 2)
    return Observation(entities, present, seen.legal[::frames])


def observe_teams(teams: Sequence[tuple[Task, np.ndarray]], shape: tuple[int, int] | None = None) -> Observation:
    """Several teams' memories [n, frames, O], in order, as one batch padded to `shape` = (entities, actions)."""
    E, A = shape or extent([task for task, _ in teams], teams[0][1].shape[1])
    kinds = list(dict.fromkeys(task for task, _ in teams))
    kind_of_row = np.repeat([kinds.index(task) for task, _ in teams], [len(memories) for _, memories in teams])
    parts = [observe(kind, np.concatenate([memories for task, memories in teams if task is kind])) for kind in kinds]
    B, F = len(kind_of_row), parts[0].entities.shape[2]
    batch = Observation(np.zeros((B, E, F), np.float32), np.zeros((B, E), bool), np.zeros((B, A), bool))
    for kind, part in enumerate(parts):
        for whole, values in zip(batch, part, strict=True):
            whole[kind_of_row == kind, : values.shape[1]] = values
    return batch
