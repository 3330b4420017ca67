"""A perfect player of PettingZoo's tic-tac-toe, as a script: `--opponent script:benchmarks/perfect.py:move`."""

import random
from functools import cache
from typing import Any

import numpy as np

LINES = [{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {0, 3, 6}, {1, 4, 7}, {2, 5, 8}, {0, 4, 8}, {2, 4, 6}]
Cells = frozenset[int]


@cache
def outcomes(own: Cells, other: Cells) -> dict[int, int]:
    """For each free cell, whether playing there wins (1), draws (0) or loses (-1) under best play."""
    return {
        cell: 1
        if any(line <= own | {cell} for line in LINES)
        else -max(outcomes(other, own | {cell}).values(), default=0)
        for cell in range(9)
        if cell not in own | other
    }


def move(agent: Any, observation: dict[str, np.ndarray]) -> int:
    """Any of the best."""
    own, other = (frozenset(np.flatnonzero(observation["observation"][..., side]).tolist()) for side in (0, 1))
    worth = outcomes(own, other)
    return random.choice([cell for cell, outcome in worth.items() if outcome == max(worth.values())])
