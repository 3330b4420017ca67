"""Episodes end to end, with no padding. Axes: R rows, N agents, O observation, A actions, D features."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Episodes(NamedTuple):
    """An episode of T steps is T + 1 rows. Its last holds the final observation, and zeros for what no step gave."""

    obs: np.ndarray  # [R, N, O] native observations
    legal: np.ndarray  # [R, N, A]
    actions: np.ndarray  # [R, N]
    reward: np.ndarray  # [R] the team's
    features: np.ndarray  # [R, D] the environment's named features; D is 0 if they were not recorded
    steps: np.ndarray  # [R] steps left in the episode
    terminated: np.ndarray  # [R] whether the episode ends in a termination, and not in a time-out
    state: np.ndarray  # [R, S] the engine's global state, which only writing uses; S is 0 if there is none

    @classmethod
    def from_stored(cls, columns: Sequence[Any]) -> "Episodes":
        """From a checkpoint's tensors. The first release kept no state."""
        arrays = [np.asarray(column) for column in columns]
        return cls(*[*arrays, np.zeros((len(arrays[0]), 0), np.float32)][: len(cls._fields)])

    @property
    def starts(self) -> np.ndarray:
        """Each episode's first row."""
        return np.flatnonzero(np.roll(self.steps, 1) == 0)

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.reward, self.starts, dtype=np.float64)

    def pick(self, episodes: np.ndarray | slice) -> "Episodes":
        """Those episodes, in their present order."""
        chosen = np.zeros(len(self.starts), bool)
        chosen[episodes] = True
        rows = chosen.repeat(self.steps[self.starts] + 1)
        return Episodes(*(column[rows] for column in self))

    def memories(self, frames: int) -> np.ndarray:
        """[R, N, frames, O]: what each agent remembers at each row, newest first."""
        first = self.starts.repeat(self.steps[self.starts] + 1)
        rows = np.maximum(np.arange(len(first))[:, None] - np.arange(frames), first[:, None])
        return self.obs[rows].swapaxes(1, 2)


def joined(parts: Sequence[Episodes]) -> Episodes:
    return Episodes(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))


def digest(datasets: Mapping[str, Episodes]) -> int:
    """A checksum of what was played, the same on any CPU. Observations may have gone through a logarithm."""
    checksum = 0
    for episodes in datasets.values():
        for column in (episodes.actions, episodes.reward, episodes.steps, episodes.terminated, episodes.legal):
            checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
    return checksum
