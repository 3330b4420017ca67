"""The user's own metrics, from the infos of a step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import as_array


def holders(infos: Mapping[Any, Any]) -> list[Mapping[Any, Any]]:
    """Each agent's info, and the dict of them, in which some environments put what is the whole team's."""
    return [infos, *(info for info in infos.values() if isinstance(info, Mapping))]


def metrics_in(infos: Mapping[Any, Any], names: Sequence[str]) -> dict[str, float]:
    """Each one's mean over the infos that have a finite value for it."""
    found = {}
    for name in names:
        values = [_number(name, info[name]) for info in holders(infos) if info.get(name) is not None]
        if finite := [value for value in values if np.isfinite(value)]:
            found[name] = float(np.mean(finite))
    return found


def _number(name: str, value: Any) -> float:
    if (array := as_array(value)).size != 1 or array.dtype.kind not in "fiub":
        raise UserError(f"env.metrics: '{name}' in an info must be one number, not {value!r:.80}.")
    return float(array.item())
