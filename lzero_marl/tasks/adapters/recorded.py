"""The observations and actions in someone else's dataset, as the values of an environment's spaces."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.action_spaces import simple_spaces
from lzero_marl.tasks.adapters.spaces import Layout
from lzero_marl.tasks.base import Recorded, leaves

SLACK = 0.01  # of a Box's range: an action this little outside it is rounding


def observations_of(obs: Recorded, agent: int, layouts: Sequence[Layout | None]) -> Iterator[Any]:
    """One agent's, row by row. A flat one is cut into its space's parts, and may be padded to the team's widest."""
    layout = layouts[agent]
    if layout is None or isinstance(obs, dict):
        return (picked(obs, (row, agent)) for row in range(len(leaves(obs)[0])))
    flat, widest = obs[:, agent].reshape(len(obs), -1), max(_size(other) for other in layouts if other)
    if flat.shape[1] != widest:
        raise UserError(f"It has {flat.shape[1]} numbers for an agent, and the space has {widest}.")
    return (_shaped(row, layout) for row in flat)


def choices_of(actions: np.ndarray, layout: Layout) -> np.ndarray:
    """[S, P] -> [S, P]: for a Box, the nearest bin on each axis, or NaN outside it. Parts that it lacks are 0."""
    choices, first = np.zeros(actions.shape), 0
    for space in simple_spaces(layout):
        own = slice(first, first := first + len(space["sizes"]))
        if space["kind"] == "box":
            low, high = np.array(space["low"]), np.array(space["high"])
            places = (actions[:, own] - low) / np.where(high > low, high - low, 1)
            nearest = np.rint(places.clip(0, 1) * (np.array(space["sizes"]) - 1))
            choices[:, own] = np.where(abs(places - 0.5) <= 0.5 + SLACK, nearest, np.nan)
        else:
            choices[:, own] = actions[:, own] - np.array(space["start"])
    return choices


def picked(obs: Any, index: tuple[int, ...]) -> Any:
    if isinstance(obs, tuple | list):
        return tuple(picked(part, index) for part in obs)
    return {key: picked(part, index) for key, part in obs.items()} if isinstance(obs, dict) else obs[index]


def _size(layout: Layout) -> int:
    return sum(_size(part) for _, part in layout["parts"]) if layout["kind"] == "parts" else math.prod(layout["shape"])


def _shaped(flat: np.ndarray, layout: Layout) -> Any:
    if layout["kind"] != "parts":
        return flat[: _size(layout)].reshape(layout["shape"])
    starts = np.cumsum([0, *(_size(part) for _, part in layout["parts"])])
    return {key: _shaped(flat[start:], part) for (key, part), start in zip(layout["parts"], starts, strict=False)}
