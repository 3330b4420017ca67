"""Reading datasets of any format, for a task or only for their sizes."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.buffer.record import Record, joined
from lzero_marl.data import hdf5
from lzero_marl.data.flat import read_flat
from lzero_marl.data.folders import named_parts
from lzero_marl.data.minari import minari_episodes, minari_tables, read_minari_hdf5, read_minari_tables
from lzero_marl.data.padded import provenance_of, read_padded
from lzero_marl.data.recording import Recording
from lzero_marl.data.vault import read_vault
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task


def load_episodes(parts: Sequence[Path], task: Task, most: int | None = None) -> Record:
    """All the episodes, or `most` of them spread evenly over the parts, so that a mixed set stays mixed."""
    blocks = [recording.episodes(task) for recording in _checked(parts, task)]
    if len({block.features.shape[1] for block in blocks}) > 1:  # ours beside theirs
        blocks = [block.plus(features=block.features[:, :0]) for block in blocks]
    episodes = joined(blocks)
    if not (count := len(episodes.starts)):
        raise UserError(f"{parts[0]} has no step with an observation after it.")
    return episodes if most is None or most >= count else episodes.pick(np.arange(most) * count // most)


def data_info(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`episodes`, `steps`, `return_mean`, `agents` and `actions`, of a file or of all the files under a folder.

    For continuous actions, `actions` is the number of axes.
    """
    episodes, steps, total, actions, shapes = 0, 0, 0.0, 0, set()
    for recording in _checked(named_parts(path)):
        episodes += len(recording.lengths)
        steps += len(recording.reward)
        total += float(recording.reward.sum(dtype=np.float64))
        agents, own_actions, numbers = recording.sizes
        actions = max(actions, own_actions)  # with no masks, a block may not have played them all
        shapes.add((agents, own_actions if recording.holds_choices else 0, numbers))
    if len(shapes) > 1:
        raise UserError(
            f"{path} holds several tasks, with (agents, actions, obs) of {sorted(shapes)}. Name one's folder."
        )
    return {"episodes": episodes, "steps": steps, "return_mean": total / episodes, "agents": agents, "actions": actions}


def provenance(part: Path) -> dict[str, Any]:
    """What a file of ours says of itself; nothing, for any other."""
    if part.is_dir():
        return {}
    with hdf5.opened(part) as file:
        return provenance_of(file, part)


def _checked(parts: Sequence[Path], task: Task | None = None) -> Iterator[Recording]:
    empty = True
    for part in parts:
        for recording in _recordings(part, task):
            recording.check()
            empty = False
            yield recording
    if empty:
        raise UserError(f"{parts[0]}: it has no episode, or 'filled' marks no steps.")


def _recordings(path: Path, task: Task | None) -> Iterator[Recording]:
    if path.is_dir():
        yield from read_minari_tables(path) if minari_tables(path) else read_vault(path, task)
        return
    with hdf5.opened(path) as file:
        if minari_episodes(file):
            yield from read_minari_hdf5(file, path)
        elif {"observations", "rewards", "terminals"} & set(file):
            yield from read_flat(file, path, task)
        else:
            yield from read_padded(file, path, task)
