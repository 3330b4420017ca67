"""The one form that steps are kept in: named columns [time, agent, ...].

Episodes lie end to end, with no padding. One of T steps is T + 1 rows: its last holds the final observation, and
zeros for what no step gave. A piece of a long episode looks like one that timed out.
Axes: R rows, N agents, O observation, E entities, F their columns, A actions, D features, S state, H recurrent state.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

BY_AGENT = {
    "obs",  # [R, N, O] native observations
    "entities",  # [R, N, E, F] with any earlier frames
    "present",  # [R, N, E]
    "legal",  # [R, N, A]
    "in_play",  # [R, N]
    "acting",  # [R, N] in play, and not waiting for its turn
    "active",  # [R, N] whether a learner counts the agent there
    "actions",  # [R, N]
    "advice",  # [R, N] the action of the player that is imitated, or NO_ACTION
    "policy",  # [R, N, A] the search's; zero where there is none yet
    "rewards",  # [R, N, D] the reward features that each agent was handed
    "shaping",  # [R, N] the bonus of `env.shaping`, in full
    "shares",  # [R, N] how much those count in its team's
    "terminations",  # [R, N] whether it was terminated in that step
    "truncations",  # [R, N] or truncated
    "team",  # [R, N] its team's number, from 1; 0 where a smaller task has no agent
    "kinds",  # [R, N] whose networks it has, with unshared weights
    "recalled",  # [R, N, H] its recurrent state, before it reads the row
    "previous",  # [R, N] with that, its last action
}
# The other columns are the whole environment's:
#   reward [R] and features [R, D], as they are reported; D is 0 if a dataset has none
#   state and training_state [R, S], the global state for datasets and for training
#   emphasis [R], which multiplies its chance of being drawn; without the column, 1
#   age [R], the rows of its episode or piece that come before it
# and those that a window takes from its first row alone:
OF_A_WINDOW = {
    "steps",  # [R] steps left; 0 at a final observation
    "terminated",  # [R] whether the episode ends in a termination, and not in a time-out
    "z",  # [R, D] the task vector
    "train_iter",  # [R] when it was played
}
OF_A_DATASET = ("obs", "legal", "actions", "reward", "features", "steps", "terminated", "state")


class Record(dict[str, np.ndarray]):
    """Its columns are also its attributes."""

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in self:
            raise AttributeError(f"This record has no column '{name}'. It has {', '.join(self)}.")
        return self[name]

    def plus(self, **columns: np.ndarray) -> "Record":
        return Record(self, **columns)

    def only(self, names: Iterable[str]) -> "Record":
        """Those of these columns that it has."""
        return Record({name: self[name] for name in names if name in self})

    def take(self, rows: Any) -> "Record":
        return Record({name: column[rows] for name, column in self.items()})

    @property
    def starts(self) -> np.ndarray:
        """Each episode's first row."""
        return np.flatnonzero(np.roll(self.steps, 1) == 0)

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.reward, self.starts, dtype=np.float64)

    def pick(self, episodes: np.ndarray | slice) -> "Record":
        """Those episodes, in their present order."""
        chosen = np.zeros(len(self.starts), bool)
        chosen[episodes] = True
        return self.take(chosen.repeat(self.steps[self.starts] + 1))


def joined(parts: Sequence[Record]) -> Record:
    return Record({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def team_numbers(teams: Iterable[Sequence[int]], agents: int) -> np.ndarray:
    """[N], as in the column `team`."""
    numbers = np.zeros(agents, np.int32)
    for number, members in enumerate(teams, 1):
        numbers[list(members)] = number
    return numbers


def team_rewards(rewards: np.ndarray, shares: np.ndarray, team: np.ndarray) -> np.ndarray:
    """Each team's reward features [..., teams + 1, D] by its number, from those columns [..., N, ...]."""
    *rows, N, D = rewards.shape
    slots, weighted = int(team.max()) + 1, (rewards * shares[..., None]).reshape(-1, D)
    owners = (np.arange(len(weighted)) // N * slots).reshape(shares.shape) + team
    sums = [np.bincount(owners.ravel(), feature, len(weighted) // N * slots) for feature in weighted.T]
    return np.stack(sums, 1).reshape(*rows, slots, D)
