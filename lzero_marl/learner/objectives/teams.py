"""Whole teams' steps, for the losses that mix agents. Axes: B team steps, N agents (padded), M real agents."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.buffer import Batch, Record
from lzero_marl.learner.objectives.context import in_context
from lzero_marl.model.recurrence import Past


class Teams(NamedTuple):
    agents: Tensor  # [B, N] true for the real ones
    entities: Tensor  # [M, 2, E, F] before and after
    present: Tensor  # [M, 2, E]
    legal: Tensor  # [M, 2, A]
    actions: Tensor  # [M]
    z: Tensor  # [B, D]
    weights: Tensor  # [B]
    past: Past | None = None  # of the M agents, with a recurrent state
    state: Tensor | None = None  # [M, 2, S], if training uses the global state


def tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(values), device=device)


def team_steps(
    batch: Batch, steps: int, device: torch.device, target: AnyPlanner | None = None
) -> tuple[Teams, Record]:
    """The team of each drawn row, before and after `steps` steps, and the rows' own windows.

    With a `target`, the entities have their context.
    """
    rows, agents = batch.buffer.teammates(batch.rows)
    ends, window = batch.buffer.window(rows[agents], steps, stride=steps), batch.buffer.window(batch.rows, steps)
    ends, past = (ends, None) if target is None else in_context(batch.buffer, ends, target, steps)
    teams = Teams(
        agents=tensor(agents, device),
        entities=tensor(ends.entities, device),
        present=tensor(ends.present, device),
        legal=tensor(ends.legal, device),
        actions=tensor(ends.actions[:, 0], device),
        z=tensor(window.z, device),
        weights=tensor(batch.weights, device),
        past=past,
        state=tensor(ends.training_state, device) if "training_state" in ends else None,
    )
    return teams, window
