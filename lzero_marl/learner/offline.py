"""Filling the buffer from datasets."""

import numpy as np

from lzero_marl.buffer import GameBuffer
from lzero_marl.data import Episodes
from lzero_marl.learner.experience import as_roots, seen_in, segment, with_context_columns
from lzero_marl.learner.regimes import Regime
from lzero_marl.model import Backbone
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.batching import extent

PIECE_ROWS = 4096  # turned into entities at a time


def rows_needed(datasets: dict[str, Episodes]) -> int:
    return sum(episodes.actions.size for episodes in datasets.values())


def fill(buffer: GameBuffer, datasets: dict[str, Episodes], model: Backbone, regime: Regime, tasks: TaskSet) -> None:
    """Moves the datasets into the buffer."""
    frames, config = model.spec.frames, regime.config.policy
    shape = extent(tasks.trained, frames)
    for name in list(datasets):
        task, episodes = tasks[name], datasets.pop(name)
        starts = episodes.starts
        cuts = np.unique(starts[np.searchsorted(starts, np.arange(0, starts[-1] + 1, PIECE_ROWS))])
        for first, last in zip(cuts, [*cuts[1:], None], strict=True):
            piece = Episodes(*(column[first:last] for column in episodes))
            seen = seen_in(task, piece, piece.memories(frames), shape)
            stored = segment(task, piece, seen, *regime.labels(model, task, piece, seen), config.discount)
            stored = with_context_columns(stored, model, task, piece)
            buffer.add(as_roots(stored, task, piece, config, tasks) if regime.plans else stored)
    regime.after_filling(model, buffer)
