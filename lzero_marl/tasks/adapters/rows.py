"""The parts of a row of the user's own environment: its pictures, the agent's number, or their own entities."""

import json
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters import spaces

MAX_NUMBERS = 100_000  # in an observation, or columns in a mask
IMAGE_PIXELS = 96 * 96
NUMBER_BASE = 32  # an agent's number has a column for each value of each digit, so a row hardly grows with the team


def usual_pixels(layout: spaces.Layout) -> int:
    """Fewer, where all the pictures of a row would not fit in it."""
    seen = {json.dumps(agent["observation"]): agent["observation"] for agent in layout["agents"]}
    leaves = [space for own in seen.values() if own for _, space in spaces.leaves_in(own, 1, 0)]
    channels = sum(spaces.shrunk_shape(space["shape"], 1)[2] for space in leaves if space["kind"] == "image")
    return min(IMAGE_PIXELS, int(0.9 * MAX_NUMBERS) // max(channels, 1))


def number_columns(agents: int, base: int) -> np.ndarray:
    """[N, digits]: the columns that are 1 for each agent's number. Up to `base` agents, that is one-hot."""
    numbers, columns = np.arange(agents), list[np.ndarray]()
    while not columns or numbers.any():
        columns.append(len(columns) * base + numbers % base)
        numbers = numbers // base
    return np.stack(columns, 1)


def entity_rows(function: Callable[..., Any], agent: Hashable, observation: Any, shape: Any = None) -> np.ndarray:
    rows = spaces.as_array(function(agent, observation)).astype(np.float64)
    if rows.ndim != 2 or not rows.size or (shape and list(rows.shape) != shape):
        wanted = f"always {tuple(shape)}" if shape else "(entities, columns)"
        raise UserError(f"env.entities gave the shape {rows.shape} for {agent}. It must be {wanted}.")
    return rows
