"""What every format is read into, its checks, and how it becomes a task's episodes.

Axes: E episodes, S steps, R = S + E observations, N agents, A actions, P parts of an action, D features.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.buffer import Record
from lzero_marl.errors import UserError
from lzero_marl.migrations.rows import migrate_rows
from lzero_marl.tasks import Task
from lzero_marl.tasks.base import Recorded, leaves
from lzero_marl.utils.actions import join


@dataclass(frozen=True)
class Recording:
    """Episodes end to end, in the file's own terms. If it has no final observations, `obs` and `legal` have S rows."""

    path: Path
    keys: Mapping[str, str]  # the file's names for obs, legal, actions and reward
    numbers: np.ndarray  # [E] of the episodes, in the file
    lengths: np.ndarray  # [E] steps
    terminated: np.ndarray  # [E]
    obs: Recorded  # [R, N, ...]
    actions: np.ndarray  # [S, N, P]
    reward: np.ndarray  # [S]
    legal: np.ndarray | None = None  # [R, N, A]
    features: np.ndarray | None = None  # [S, D]
    time_limit: int | None = None  # set if a time-out counts as terminated too; 0 if only the task knows the limit
    provenance: Mapping[str, Any] | None = None  # what a file of ours says of itself
    holds_choices: bool = False  # whether an action is its place among `legal`, and not a value of the action space

    @property
    def has_final_observations(self) -> bool:
        return len(leaves(self.obs)[0]) > len(self.reward)

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Agents, actions or else the parts of one, and the numbers in an observation."""
        _, agents, parts = self.actions.shape
        if self.legal is not None and (self.holds_choices or parts == 1):
            actions = self.legal.shape[2]
        else:
            actions = int(self.actions.max()) + 1 if self.actions.dtype.kind in "iub" and parts == 1 else parts
        return agents, actions, sum(part[0, 0].size for part in leaves(self.obs))

    def refuse(self, field: str, wrong: np.ndarray, problem: str) -> None:
        """Names the first step at which `wrong` [S or R, ...] is true."""
        if wrong.any():
            row, sizes = wrong.reshape(len(wrong), -1).any(1).argmax(), self.lengths + (len(wrong) > len(self.reward))
            episode = np.searchsorted(sizes.cumsum(), row, "right")
            where = f"in episode {self.numbers[episode]} at step {row - sizes[:episode].sum()}"
            raise UserError(f"{self.path}: '{self.keys.get(field, field)}' {problem}, {where}.")

    def refuse_non_finite(self, field: str, values: np.ndarray) -> None:
        with np.errstate(all="ignore"):
            self.refuse(field, ~np.isfinite(values.astype(np.float32)), "holds a NaN or an infinity")

    def check(self) -> None:
        """What can be checked with no task."""
        for part in leaves(self.obs):
            self.refuse_non_finite("obs", part)
        for field in ("actions", "reward", "features"):
            if (values := getattr(self, field)) is not None:
                self.refuse_non_finite(field, values)
        if self.legal is not None and self.holds_choices:
            self.refuse("legal", (self.legal != 0) & (self.legal != 1), "holds something other than 0 and 1")
            self._check_choices(self.actions, self.legal)
        elif self.legal is not None:
            self.refuse_non_finite("legal", self.legal)

    def episodes(self, task: Task) -> Record:
        """With no final observation, a termination repeats the one before, which no value depends on. A time-out
        has nothing to bootstrap from, so it ends a step sooner."""
        obs, legal, choices = self._in_terms_of(task)
        terminated, ends = self.terminated, self.lengths.cumsum()
        if self.time_limit is not None and (limit := task.known_time_limit or self.time_limit):
            shows_an_end = self.has_final_observations and task.is_over(obs[ends + np.arange(len(ends))])
            terminated = terminated & ((self.lengths < limit) | shows_an_end)

        lengths = self.lengths if self.has_final_observations else self.lengths - ~terminated
        episode = np.arange(len(lengths)).repeat(np.where(lengths > 0, lengths + 1, 0))
        step = np.arange(len(episode)) - np.searchsorted(episode, episode)
        left = (lengths[episode] - step).astype(np.int32)
        played = np.minimum((ends - self.lengths)[episode] + step, ends[episode] - 1)
        seen = (ends - self.lengths)[episode] + step + episode if self.has_final_observations else played

        def by_row(values: np.ndarray, dtype: type) -> np.ndarray:
            rows: np.ndarray = values[played].astype(dtype)
            rows[left == 0] = 0
            return rows

        features = np.zeros((len(self.reward), 0)) if self.features is None else self.features
        return Record(
            obs=obs[seen],
            legal=legal[seen],
            actions=by_row(join(choices, task.num_actions), np.int64 if task.action_parts > 1 else np.int32),
            reward=by_row(self.reward, np.float32),
            features=by_row(features, np.float32),
            steps=left,
            terminated=terminated[episode],
            state=np.zeros((len(left), 0), np.float32),
        )

    def _in_terms_of(self, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its observations [R, N, O], legal actions [R, N, A] and choices [S, N, P]."""
        N = task.num_agents
        self._require(task, "actions", self.actions.shape[1:], (N, task.action_parts))
        if self.features is not None:
            self._require(task, "features", self.features.shape[1:], (len(task.features),))
        try:
            obs, legal = task.recorded_observations(migrate_rows(self.obs, self.provenance, task), self.legal)
        except UserError as error:
            raise UserError(f"{self.path}: '{self.keys['obs']}' does not fit {task.name}. {error}") from None
        self._require(task, "obs", obs.shape[1:], (N, task.observation_size))
        if legal is None:
            legal = task.observe(obs.reshape(len(obs) * N, -1)).legal.reshape(len(obs), N, -1)
        self._require(task, "legal", legal.shape[1:], (N, task.num_actions))
        choices = self.actions if self.holds_choices else task.recorded_choices(self.actions)
        self.refuse("actions", np.isnan(choices), "is outside the action space")
        self._check_choices(choices, legal)
        return obs, legal != 0, choices.astype(np.int64)

    def _require(self, task: Task, field: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if shape != wanted:
            raise UserError(
                f"{self.path}: '{self.keys.get(field, field)}' is {shape} at each step, but {task.name} has {wanted}. "
                "Is it another task's or engine's data?"
            )

    def _check_choices(self, choices: np.ndarray, legal: np.ndarray) -> None:
        parts, choices = choices.shape[2], choices.astype(np.float64)
        width = legal.shape[2] // parts
        self.refuse(
            "actions", (choices < 0) | (choices >= width) | (choices % 1 != 0), f"is not one of 0 to {width - 1}"
        )
        if self.has_final_observations:
            legal = np.delete(legal, (self.lengths + 1).cumsum() - 1, 0)
        allowed = np.take_along_axis(legal, choices.astype(np.int64) + width * np.arange(parts), 2)
        self.refuse("actions", allowed == 0, f"has an action that '{self.keys.get('legal', 'obs')}' rules out")


def flags(values: np.ndarray, name: str, path: Path) -> np.ndarray:
    """A field of zeros and ones."""
    if (wrong := (values != 0) & (values != 1)).any():
        raise UserError(f"{path}: '{name}' holds something other than 0 and 1, at {np.argwhere(wrong)[0].tolist()}.")
    return values != 0


def lengths_between(ends: np.ndarray) -> np.ndarray:
    """[E], from whether each of [S] steps ends an episode. Steps after the last end are one that was cut short."""
    return np.diff(np.flatnonzero(np.append(ends[:-1], True)), prepend=-1)
