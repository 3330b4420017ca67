"""A replay that holds datasets."""

import zlib
from collections.abc import Mapping

import numpy as np

from lzero_marl.buffer import Record, Replay
from lzero_marl.learner.experience import for_replay, handed_to_all, perceived
from lzero_marl.learner.regimes import Regime
from lzero_marl.model import Backbone
from lzero_marl.tasks import TaskSet

PIECE_ROWS = 4096  # turned into entities at a time


def room_for(datasets: Mapping[str, Record]) -> tuple[int, int]:
    """The `length` and the `agents` of a replay that holds them all."""
    shapes = [record.actions.shape for record in datasets.values()]
    return sum(rows for rows, _ in shapes), max(agents for _, agents in shapes)


def fill(replay: Replay, datasets: dict[str, Record], model: Backbone, regime: Regime, tasks: TaskSet) -> None:
    """Moves the datasets into the replay, the widest first, so that its columns are not widened when it is full."""
    emphases = _evening_out(datasets)
    for name in sorted(datasets, key=lambda name: -tasks[name].num_entities):
        task, record = tasks[name], datasets.pop(name)
        starts = record.starts
        cuts = np.unique(starts[np.searchsorted(starts, np.arange(0, starts[-1] + 1, PIECE_ROWS))])
        for first, last in zip(cuts, [*cuts[1:], None], strict=True):
            piece = perceived(record.take(slice(first, last)), model, task)
            phi, z = regime.labels(model, task, piece)
            kept = for_replay(handed_to_all(piece, task, phi), model, task, z, regime.searches_alone)
            replay.add(kept.plus(emphasis=np.full(len(kept.steps), emphases[name], np.float32)))
    regime.after_filling(model, replay)


def _evening_out(datasets: Mapping[str, Record]) -> dict[str, float]:
    """The emphasis that gives every task the same share of a batch.

    A team that fails plays until the time limit, so the task with the worst data would otherwise crowd out the rest.
    """
    rows = {name: int(np.count_nonzero(record.steps)) * record.actions.shape[1] for name, record in datasets.items()}
    return {name: max(rows.values()) / own for name, own in rows.items()}


def digest(datasets: Mapping[str, Record]) -> int:
    """A checksum of what was played, the same on any CPU."""
    checksum = 0
    for record in datasets.values():
        for column in record.only(["actions", "reward", "steps", "terminated", "legal"]).values():
            checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
    return checksum
