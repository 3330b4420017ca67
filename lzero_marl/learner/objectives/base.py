"""An objective: targets, a forward pass, and losses by name."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.errors import UserError, suggest


class Loss(NamedTuple):
    """One term of an objective. Under the name NAME, its curve is `NAME_loss`."""

    compute: Callable[[Any], Tensor]  # a scalar, from the objective's forward pass
    weight: float | Callable[[Any], float] = 1.0  # a number, or a function of the forward pass
    gate: Callable[[Any], float] | None = None  # multiplies the weight, whoever sets that; 0 where it does not apply


class Values(NamedTuple):
    """What a forward pass says of its drawn rows, in units of the value scale. It sets their priorities."""

    predicted: Tensor  # [B, D] psi; when features are learned, the reward
    wanted: Tensor  # [B, D] its target
    z: Tensor  # [B, D]
    q_error: Tensor | None = None  # in planning, as in `Backbone`, of this batch


@dataclass(frozen=True)
class Objective:
    # With the target network's planner and no gradients. It may run ahead, in another thread or process.
    targets: Callable[[Batch, Any, np.random.Generator, int], Any]
    forward: Callable[[Any, Any, PolicyConfig], Any]  # of the model, the targets and the config; it has `values()`
    losses: Mapping[str, Loss]
    statistics: Mapping[str, Callable[[Any], Tensor]] = field(default_factory=dict)  # further curves

    def __post_init__(self) -> None:
        for name, loss in self.losses.items():
            if not isinstance(name, str) or not name.isidentifier() or name == "total":
                raise UserError(f"A loss is named like a Python variable, and not 'total'. {name!r} will not do.")
            if not isinstance(loss, Loss):
                raise UserError(f"The loss '{name}' must be a Loss(function, weight), not a {type(loss).__name__}.")

    @property
    def curves(self) -> list[str]:
        return [*(f"{name}_loss" for name in self.losses), *self.statistics]

    def with_weights(self, weights: Mapping[str, float]) -> "Objective":
        for name in weights.keys() - self.losses.keys():
            raise UserError(f"policy.learn.loss_weights names the unknown loss '{name}'. {suggest(name, self.losses)}")
        changed = {name: self.losses[name]._replace(weight=weight) for name, weight in weights.items()}
        return replace(self, losses={**self.losses, **changed})

    def evaluate(self, step: Any) -> tuple[Tensor, dict[str, float]]:
        """The weighted sum of the losses of a forward pass, and the number for each of `curves`."""
        values: list[Tensor] = []
        weights: list[float] = []
        for name, loss in self.losses.items():
            value, weight = loss.compute(step), loss.weight(step) if callable(loss.weight) else loss.weight
            if not isinstance(value, Tensor) or value.ndim:
                found = f"the shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"
                raise UserError(f"The loss '{name}' must return a tensor that holds one number, not {found}.")
            if not isinstance(weight, Real) or not math.isfinite(weight):
                raise UserError(f"The weight of the loss '{name}' must be a finite number, not {weight!r}.")
            weight = float(weight) * (loss.gate(step) if loss.gate else 1.0)
            values.append(value if weight else value.detach())
            weights.append(weight)
        terms = torch.stack(values)
        numbers = terms.tolist() + [statistic(step).item() for statistic in self.statistics.values()]
        return terms @ terms.new_tensor(weights), dict(zip(self.curves, numbers, strict=True))
