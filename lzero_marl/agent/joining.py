"""Several searches' results, read as one."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lzero_marl.agent.sampling import Sampled
from lzero_marl.mcts import Result


class Trees:
    def __init__(self, trees: Sequence[Any], order: np.ndarray) -> None:
        self._trees, self._order = trees, order

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([tree[name] for tree in self._trees])[self._order]


def joined_columns(parts: Sequence[Any], names: Sequence[str], order: np.ndarray) -> dict[str, Any]:
    """The rows in `order`, of those attributes of the parts laid end to end."""
    return {name: np.concatenate([getattr(part, name) for part in parts])[order] for name in names}


def joined_results(results: Sequence[Result], order: np.ndarray) -> Result:
    columns = joined_columns(results, [spec.name for spec in fields(results[0]) if spec.name != "tree"], order)
    if isinstance(results[0], Sampled):
        columns["root"] = np.arange(len(order))
    return replace(results[0], tree=Trees([result.tree for result in results], order), **columns)  # type: ignore[arg-type]
