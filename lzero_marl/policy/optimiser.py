"""AdamW over one flat tensor."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


def flatten(parameters: Iterable[Tensor]) -> Tensor:
    """Moves the parameters into one tensor, of which each becomes a view."""
    parameters = list(parameters)
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat


class FlatAdamW:
    """With dozens of small tensors, stepping and clipping them one by one costs more than the arithmetic does."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float) -> None:
        self._parameters = list(parameters)
        self.flat = flatten(self._parameters)
        self._adam = torch.optim.AdamW([self.flat], weight_decay=weight_decay, fused=True)

    def backward(self, loss: Tensor, max_norm: float) -> float:
        """Computes the clipped gradient, and returns its norm before clipping."""
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.flat.grad = torch.cat([part.reshape(-1) for part in parts])
        norm = torch.linalg.vector_norm(self.flat.grad).item()
        if norm > max_norm:
            self.flat.grad *= max_norm / norm
        return norm

    def step(self, rate: float) -> None:
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()

    def state_dict(self) -> dict[str, Any]:
        return self._adam.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._adam.load_state_dict(state)
