"""What a model takes in. No weight depends on the size of the team or the map."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Observation(NamedTuple):
    """What each of B agents sees."""

    entities: np.ndarray  # [B, E, F] float32; row 0 is the agent itself
    present: np.ndarray  # [B, E] bool, the rows that the encoder reads
    legal: np.ndarray  # [B, A] bool


@dataclass(frozen=True)
class Spec:
    """Fixed when a run starts, and kept in its checkpoints."""

    family: str
    entity_size: int
    plain_actions: int  # action `plain_actions + j`, where there is one, is aimed at entity row `1 + j`
    aimed_actions: bool
    frames: int
    features: list[str]  # empty for a scalar model, which predicts the reward itself
    task_vectors: list[list[float]]  # the trained z, [Z, D]
    learned: bool = False  # whether the features are learned; the last is then the residual, reward - phi . w
    task_weights: dict[str, list[float]] = field(default_factory=dict)  # w by task, where it was learned or adapted
    action_parts: int = 1
    continuous: bool = False  # whether each part's choices are points along an axis
    layouts: dict[str, str] = field(default_factory=dict)  # by task: the spaces of the user's own environment, as JSON

    @property
    def takes_rewards(self) -> bool:
        """Whether a reward can be given by the names of the environment's features."""
        return bool(self.features) and not self.learned

    @property
    def num_features(self) -> int:
        return len(self.task_vectors[0])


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
