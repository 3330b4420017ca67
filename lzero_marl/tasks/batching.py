"""From agents' native observations to the padded batches that a model takes."""

from collections.abc import Sequence

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.base import Observation, Task


def remember(memory: np.ndarray | None, observations: np.ndarray, frames: int) -> np.ndarray:
    """[..., frames, O], newest first, after one more observation [..., O]. The first of an episode fills them all."""
    newest = observations[..., None, :]
    if memory is None or frames == 1:
        return newest.repeat(frames, -2)
    return np.concatenate([newest, memory[..., :-1, :]], -2)


def as_teams(seen: Observation, sizes: Sequence[int], parts: int, size: int = 0) -> Observation:
    """Consecutive agents as teams of these sizes: entities [B, N, E, F], present [B, N, E] and legal [B, N * A].

    N is the largest of them and `size`. A place that no agent fills sees nothing, and has one choice in each part.
    """
    real = np.arange(max(size, *sizes)) < np.array(sizes)[:, None]
    entities, present, legal = (np.zeros((*real.shape, *part.shape[1:]), part.dtype) for part in seen)
    legal[..., :: legal.shape[2] // parts] = True
    entities[real], present[real], legal[real] = seen
    return Observation(entities, present, legal.reshape(len(real), -1))


def extent(tasks: Sequence[Task], frames: int) -> tuple[int, int]:
    """The entities and actions that a batch of these tasks is padded to."""
    return max(task.num_entities for task in tasks) * frames, max(task.num_actions for task in tasks)


def observe(task: Task, memories: np.ndarray) -> Observation:
    """[B, frames, O] as one set of entities per agent. Older frames' rows follow, with their age in a last column."""
    if not np.isfinite(memories).all():
        raise UserError(f"An observation of {task.name} holds a NaN or an infinity.")
    B, frames, _ = memories.shape
    seen = task.observe(memories.reshape(B * frames, -1))
    _check_shapes(task, seen, B * frames)
    if frames == 1:
        return seen
    present = seen.present.reshape(B, -1)
    age = present * np.repeat(np.arange(frames, dtype=np.float32), task.num_entities) / frames
    entities = np.concatenate([seen.entities.reshape(*present.shape, -1), age[..., None]], 2)
    return Observation(entities, present, seen.legal[::frames])


def _check_shapes(task: Task, seen: Observation, rows: int) -> None:
    shapes = (rows, task.num_entities, task.entity_size), (rows, task.num_entities), (rows, task.num_actions)
    for name, values, shape, dtype in zip(Observation._fields, seen, shapes, (np.float32, bool, bool), strict=True):
        if values.shape != shape or values.dtype != dtype:
            raise UserError(
                f"observe() of {task.name} must return {name} as {np.dtype(dtype)} of shape {shape}, "
                f"not {values.dtype} of shape {values.shape}."
            )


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
