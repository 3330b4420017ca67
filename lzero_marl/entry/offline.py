"""Filling the buffer from datasets."""

import numpy as np

from lzero_marl.buffer import GameBuffer
from lzero_marl.config import Config
from lzero_marl.data import Episodes
from lzero_marl.experience import model_features, seen_in, segment
from lzero_marl.fitting import extent, reward_weights
from lzero_marl.model import Backbone
from lzero_marl.tasks import find_task

PIECE_ROWS = 4096  # turned into entities at a time


def rows_needed(datasets: dict[str, Episodes]) -> int:
    return sum(episodes.actions.size for episodes in datasets.values())


def fill(buffer: GameBuffer, datasets: dict[str, Episodes], model: Backbone, config: Config) -> None:
    """Moves the datasets into the buffer. For pretraining, phi is the reward and z marks the task."""
    spec, shape = model.spec, extent([find_task(name) for name in datasets], model.spec.frames)
    for name in list(datasets):
        task, episodes = find_task(name), datasets.pop(name)
        starts = episodes.starts
        cuts = np.unique(starts[np.searchsorted(starts, np.arange(0, starts[-1] + 1, PIECE_ROWS))])
        for first, last in zip(cuts, [*cuts[1:], None], strict=True):
            piece = Episodes(*(column[first:last] for column in episodes))
            seen = seen_in(task, piece, piece.memories(spec.frames), shape)
            if config.stage == "pretrain":
                phi, z = piece.reward[:, None], np.array([known == name for known in spec.task_weights], np.float32)
            else:
                phi, z = model_features(model, task, piece, seen, residual=False), reward_weights(spec, task, None)
            buffer.add(segment(task, piece, seen, phi, z, config))
