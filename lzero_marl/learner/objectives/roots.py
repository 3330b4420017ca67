"""The windows that a planner learns from. Axes: B drawn teams, N places in one, M their agents, T steps, A actions."""

from typing import NamedTuple

import numpy as np

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.buffer import Batch, Record
from lzero_marl.buffer.record import OF_A_WINDOW
from lzero_marl.learner.objectives.context import in_context
from lzero_marl.learner.objectives.novelty import rewards_with_novelty
from lzero_marl.model.recurrence import Past
from lzero_marl.utils.actions import NO_ACTION, marks


class Roots(NamedTuple):
    """A root is one of the M agents; or for coordinated search one of the B teams, with its agents' columns in turn.

    In `window`, entities are in their context, phi is as the model predicts it, and `taken` and any
    `advised` mark each choice.
    """

    window: Record  # [roots, T + 1, ...]
    team: np.ndarray  # [roots] the drawn team of each, in order
    weights: np.ndarray  # [roots], with a mean of 1; a large team counts as much as a small one
    past: Past | None  # of the M agents
    rows: np.ndarray  # [M, T + 1] the agents' rows in replay
    places: tuple[np.ndarray, np.ndarray]  # [M] each: an agent's root, and its place in that

    @classmethod
    def of(cls, batch: Batch, planner: AnyPlanner, steps: int) -> "Roots":
        rows, real = batch.buffer.teammates(batch.rows)
        (team, place), sizes, parts = np.nonzero(real), real.sum(1), planner.model.spec.action_parts
        own = batch.buffer.window(rows[real], steps)
        own.update(phi=rewards_with_novelty(own, planner), taken=marks(own.actions, own.legal.shape[2], parts))
        if "advice" in own:
            own["advised"] = marks(own.advice, own.legal.shape[2], parts) * (own.advice != NO_ACTION)[..., None]
        own, past = in_context(batch.buffer, own, planner)
        if planner.model.plans_jointly:
            joint = _as_one(own, team, place, batch.buffer.agents, parts)
            return cls(joint, np.arange(len(rows)), batch.weights, past, own.rows, (team, place))
        weights = (batch.weights * sizes.mean() / sizes)[team].astype(np.float32)
        return cls(own, team, weights, past, own.rows, (np.arange(len(team)), np.zeros_like(place)))

    @property
    def played(self) -> np.ndarray:
        """[roots, T + 1]: the steps at which it acted."""
        return (np.arange(self.rows.shape[1]) < self.window.steps[:, None]) & self.window.active

    @property
    def seen(self) -> np.ndarray:
        """[roots, T + 1]: the steps that have an observation, which the final one is among."""
        return np.arange(self.rows.shape[1]) <= self.window.steps[:, None]

    def team_mean(self, values: np.ndarray) -> np.ndarray:
        """[roots, T + 1, D], with each one's value replaced by the mean over those of its team that are active."""
        first, counted = (
            np.flatnonzero(np.diff(self.team, prepend=-1)),
            self.window.active[..., None] + np.float32(1e-6),
        )
        return (np.add.reduceat(values * counted, first) / np.add.reduceat(counted, first))[self.team]

    def by_agent(self, policy: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The agents' rows in replay and their shares of `policy` [roots, T + 1, ...], at the `chosen` steps."""
        root, place = self.places
        each = policy.reshape(*policy.shape[:2], -1, self.window.policy.shape[2] // self.size)
        return self.rows[chosen[root]], each[root, :, place][chosen[root]]

    @property
    def size(self) -> int:
        """The places in a root."""
        return self.window.present.shape[2] if self.window.present.ndim == 4 else 1


def _as_one(own: Record, team: np.ndarray, place: np.ndarray, size: int, parts: int) -> Record:
    """A place that no agent fills sees nothing, and has one choice in each part."""
    first = np.flatnonzero(place == 0)
    joint = own.only([*OF_A_WINDOW, "active", "training_state"]).take(first)
    joint["phi"] = np.add.reduceat(own.phi, first) / np.bincount(team).astype(np.float32)[:, None, None]
    for name, column in own.only(["entities", "present", "legal", "policy", "taken", "advised"]).items():
        padded = np.zeros((len(first), column.shape[1], size, *column.shape[2:]), column.dtype)
        if name in ("legal", "taken"):
            padded[..., :: column.shape[2] // parts] = 1
        padded[team, :, place] = column
        joint[name] = padded if name in ("entities", "present") else padded.reshape(*padded.shape[:2], -1)
    return joint
