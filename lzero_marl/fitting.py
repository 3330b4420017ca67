"""How tasks and rewards map onto a model's inputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from lzero_marl.config import Config
from lzero_marl.errors import UserError, suggest
from lzero_marl.observation import Observation, Spec
from lzero_marl.tasks import Task, find_task


def spec_for(config: Config) -> Spec:
    """The spec of a run's model. Checks every task and reward that the config names."""
    env, policy = config.env, config.policy
    tasks = [find_task(name) for name in env.tasks]
    first, frames = tasks[0], env.frames or (4 if any(task.partly_observed for task in tasks) else 1)
    spec = Spec(
        family=first.family,
        entity_size=first.entity_size + (frames > 1),
        plain_actions=len(first.action_names),
        aimed_actions=any(task.aimed_actions for task in tasks),
        frames=frames,
        features=list(first.features) if policy.successor_features else [],
        task_vectors=_task_vectors(first, policy.task_vectors) if policy.successor_features else [[1.0]],
    )
    for name in env.tasks + env.eval_tasks:
        check_fit(spec, find_task(name))
    for row in env.eval_rewards if spec.features else []:
        reward_weights(spec, find_task(row.task), row.reward)
    return spec


def _task_vectors(task: Task, given: list[dict[str, float]] | None) -> list[list[float]]:
    if given is None:
        alone = np.eye(len(task.features)).tolist() if len(task.features) > 1 else []
        return [list(task.weights)] * max(len(alone), 1) + alone
    vectors = [feature_weights(task, reward).tolist() for reward in given]
    if not vectors or np.min(vectors) < 0:
        raise UserError("policy.task_vectors needs at least one vector, and no negative weight.")
    return vectors


def check_fit(spec: Spec, task: Task) -> None:
    inputs = (task.family, task.entity_size + (spec.frames > 1), len(task.action_names))
    if inputs != (spec.family, spec.entity_size, spec.plain_actions) or (task.aimed_actions and not spec.aimed_actions):
        raise UserError(
            f"A model for these {spec.family} tasks cannot play {task.name}: its entities or actions differ."
        )
    if spec.features and list(task.features) != spec.features:
        raise UserError(
            f"{task.name} has the reward features ({', '.join(task.features)}), but this successor-feature model "
            f"predicts ({', '.join(spec.features)}). A scalar policy such as ma_muzero can mix such tasks."
        )


def feature_weights(task: Task, reward: Mapping[str, float]) -> np.ndarray:
    """[D] weights on the task's features. A feature that is not named is worth nothing."""
    if not isinstance(reward, Mapping):
        raise UserError(f"A reward maps feature names to weights, such as {{'{task.features[0]}': 1}}, not {reward!r}.")
    for name, weight in reward.items():
        if name not in task.features:
            raise UserError(f"{task.name} has no reward feature '{name}'. {suggest(name, task.features)}")
        if not isinstance(weight, int | float | np.number) or not abs(weight) < 1e30:
            raise UserError(f"The weight of '{name}' must be a finite number, not {weight!r}.")
    weights = np.array([reward.get(name, 0.0) for name in task.features], np.float64)
    if not weights.any():
        raise UserError("A reward needs a weight that is not zero.")
    return weights


def reward_weights(spec: Spec, task: Task, reward: Mapping[str, float] | None) -> np.ndarray:
    """w [D] on the model's features, for a reward or else the task's own."""
    check_fit(spec, task)
    if spec.features:
        return np.array(task.weights if reward is None else feature_weights(task, reward), np.float32)
    if reward is not None:
        raise UserError("This model predicts one scalar reward. A new reward needs sf_muzero or sf_efficientzero.")
    return np.ones(1, np.float32)


def model_features(spec: Spec, task: Task, phi: np.ndarray) -> np.ndarray:
    """The task's phi [T, features] as the model predicts it, [T, D]."""
    return (phi if spec.features else (phi * task.weights).sum(1, keepdims=True)).astype(np.float32)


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
