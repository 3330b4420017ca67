"""An agent's recurrent state. Axes: B agents, L steps, E entities, F columns, H the state."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lzero_marl.model.operations import pool
from lzero_marl.tasks import Spec

LONGEST_SPAN = 64  # steps; the units start with spans from 2 up to this (Tallec and Ollivier 2018)


class Past(NamedTuple):
    """What a recurrence reads."""

    start: Tensor  # [B, H] its state before the first step
    entities: Tensor  # [B, L, E, F], standardised
    present: Tensor  # [B, L, E]
    previous: Tensor  # [B, L, plain actions], with a 1 at each choice of the action that led there
    counted: Tensor  # [B, L]; at the other steps it holds still

    def first(self, steps: int) -> "Past":
        return Past(self.start, *(column[:, :steps] for column in self[1:]))


class Glance(nn.Module):
    """A summary of an observation, at a small part of the encoder's cost."""

    def __init__(self, columns: int, size: int) -> None:
        super().__init__()
        self.rows, self.out = nn.Linear(columns, size), nn.Linear(2 * size, 2 * size)

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """[..., E, F], [..., E] -> [..., 2 * size]."""
        pooled = pool(torch.relu(self.rows(entities)), present.flatten(0, -2))
        return self.out(pooled).unflatten(0, present.shape[:-1])


class Recurrence(nn.Module):
    """A minimal GRU (Feng et al. 2024). Its gates depend on the input alone, so a long past costs one batched pass.

    Every other unit rises at once to a higher candidate, and so holds a peak. An average would dilute a brief cue
    until the gates had learned to keep it. It never sees the task vector, which is unstable ahead of a
    recurrent layer.
    """

    def __init__(self, spec: Spec, size: int) -> None:
        super().__init__()
        self.glance = Glance(spec.entity_size, size)
        self.action = nn.Linear(spec.plain_actions, 2 * size, bias=False)
        self.gate, self.candidate = nn.Linear(2 * size, size), nn.Linear(2 * size, size)
        spans = LONGEST_SPAN ** torch.linspace(0, 1, size)
        self.gate.bias.data.copy_(-spans.log())

    def forward(self, past: Past) -> Tensor:
        """Its state after each step [B, L, H]."""
        seen = torch.relu(self.glance(past.entities, past.present) + self.action(past.previous))
        gates, candidates = torch.sigmoid(self.gate(seen)) * past.counted[..., None], self.candidate(seen)
        holds_peak = torch.arange(gates.shape[2], device=gates.device) % 2 == 1
        floors = torch.where(holds_peak & past.counted[..., None], candidates, -torch.inf)
        states = [past.start]
        for gate, goal, floor in zip(
            gates.unbind(1), (candidates * ~holds_peak).unbind(1), floors.unbind(1), strict=True
        ):
            states.append(torch.maximum(torch.lerp(states[-1], goal, gate), floor))
        return torch.stack(states[1:], 1)
