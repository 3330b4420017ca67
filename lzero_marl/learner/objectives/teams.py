"""Whole teams' steps, for the losses that mix agents. Axes: B team steps, N agents (padded), M real agents."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.acting import Actor
from lzero_marl.buffer import Batch, Window
from lzero_marl.config import LearnConfig
from lzero_marl.learner.objectives.remembering import in_context
from lzero_marl.model.memory import Past


class Teams(NamedTuple):
    agents: Tensor  # [B, N] true for the real ones
    entities: Tensor  # [M, 2, E, F] before and after
    present: Tensor  # [M, 2, E]
    legal: Tensor  # [M, 2, A]
    actions: Tensor  # [M]
    z: Tensor  # [B, D]
    weights: Tensor  # [B]
    past: Past | None = None  # of the M agents, with a recurrent memory
    state: Tensor | None = None  # [M, 2, S], if training uses the global state


class Members(NamedTuple):
    """The M agents whose windows a planner learns from: the drawn rows, or all who were in play with them."""

    rows: np.ndarray  # [M]
    weights: np.ndarray  # [M], with a mean of 1; a large team counts as much as a small one
    team: np.ndarray | None = None  # [M] the drawn row that each belongs to, in order; None if each stands alone

    @classmethod
    def of(cls, batch: Batch, learn: LearnConfig) -> "Members":
        if learn.batch_size is not None:
            return cls(batch.rows, batch.weights)
        rows, real, _ = batch.buffer.teammates(batch.rows)
        real &= batch.buffer.in_play(rows)
        team, sizes = np.nonzero(real)[0], real.sum(1)
        return cls(rows[real], (batch.weights * sizes.mean() / sizes)[team].astype(np.float32), team)

    def mean(self, values: np.ndarray, active: np.ndarray) -> np.ndarray:
        """[M, T, D], with each agent's value replaced by the mean over those of its team that are `active` [M, T]."""
        if self.team is None:
            return values
        first, counted = np.flatnonzero(np.diff(self.team, prepend=-1)), active[..., None] + np.float32(1e-6)
        return (np.add.reduceat(values * counted, first) / np.add.reduceat(counted, first))[self.team]


def tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(values), device=device)


def team_steps(batch: Batch, steps: int, device: torch.device, target: Actor | None = None) -> tuple[Teams, Window]:
    """The team of each drawn row, before and after `steps` steps, and the rows' own windows.

    With a `target`, the entities have their context.
    """
    rows, agents, whole = batch.buffer.teammates(batch.rows)
    ends, window = batch.buffer.window(rows[agents], steps, stride=steps), batch.buffer.window(batch.rows, steps)
    entities, past = (ends.entities, None) if target is None else in_context(batch.buffer, ends, target, steps)
    teams = Teams(
        agents=tensor(agents, device),
        entities=tensor(entities, device),
        present=tensor(ends.present, device),
        legal=tensor(ends.legal, device),
        actions=tensor(ends.actions[:, 0], device),
        z=tensor(window.z, device),
        weights=tensor(batch.weights * whole, device),
        past=past,
        state=None if ends.state is None else tensor(ends.state, device),
    )
    return teams, window
