"""Schedules. They have their own length, so a larger budget continues the same run."""

import math

from lzero_marl.config import Schedule


def decayed(kind: Schedule, start: float, end: float, step: int, length: int) -> float:
    """A value that goes from `start` at step 0 to `end` at `length`, and stays there."""
    done = min(step / length, 1.0)
    if kind == "linear":
        return start + (end - start) * done
    if kind == "cosine":
        return end + (start - end) * (1 + math.cos(math.pi * done)) / 2
    if kind == "exponential":
        return start * (end / start) ** done
    if kind == "inverse":
        return start / (1 + (start / end - 1) * done)
    return start
