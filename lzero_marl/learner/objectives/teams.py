"""Whole teams' steps, for the losses that mix agents. Axes: B team steps, N agents (padded), M real agents."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.buffer import Batch, Window


class Teams(NamedTuple):
    agents: Tensor  # [B, N] true for the real ones
    entities: Tensor  # [M, 2, E, F] before and after
    present: Tensor  # [M, 2, E]
    legal: Tensor  # [M, 2, A]
    actions: Tensor  # [M]
    z: Tensor  # [B, D]
    weights: Tensor  # [B]


def tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(device)


def team_steps(batch: Batch, steps: int, device: torch.device) -> tuple[Teams, Window]:
    """The team of each drawn row, before and after `steps` steps, and the rows' own windows."""
    rows, agents, whole = batch.buffer.teammates(batch.rows)
    everyone, window = batch.buffer.window(rows[agents], steps), batch.buffer.window(batch.rows, steps)
    ends = (column[:, [0, steps]] for column in (everyone.entities, everyone.present, everyone.legal))
    arrays = (agents, *ends, everyone.actions[:, 0], window.z, batch.weights * whole)
    return Teams(*(tensor(values, device) for values in arrays)), window
