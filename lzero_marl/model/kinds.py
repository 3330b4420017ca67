"""Unshared weights: a model whose parts exist once for each kind of agent. Axes: B agents."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

UNSHARED = ("encoder", "dynamics", "prediction")


def by_kind(model: Any, compute: Callable[..., Sequence[Tensor]], entities: Tensor, *others: Tensor) -> list[Tensor]:
    """`compute(model, entities, *others)`, in which each agent's row goes through the networks of its kind.

    With unshared weights, the last column of `entities` [B, E, ...] is the kind, which `compute` does not get.
    """
    if not model.spec.kinds:
        return list(compute(model, entities, *others))
    kinds, entities = entities[:, 0, -1], entities[..., :-1]
    groups = [(own, (kinds == kind).nonzero()[:, 0]) for kind, own in enumerate(model.of_each_kind())]
    outputs = [compute(own, *(column[rows] for column in (entities, *others))) for own, rows in groups if len(rows)]
    order = torch.cat([rows for _, rows in groups]).argsort()
    return [torch.cat(parts)[order] for parts in zip(*outputs, strict=True)]
