"""Checks on the arrays that go into native code."""

from typing import Any

import numpy as np


def floats(value: Any, name: str, *shapes: tuple[int | None, ...]) -> np.ndarray:
    """`value` as contiguous float32, if it is numeric and has one of the shapes. None stands for any length."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    for shape in shapes:
        if shape == array.shape or _fits(array.shape, shape):
            return np.ascontiguousarray(array, np.float32)
    wanted = " or ".join(str(shape).replace("None", "any") for shape in shapes)
    raise ValueError(f"{name} has shape {array.shape}, but must have {wanted}.")


def _fits(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return len(shape) == len(pattern) and all(n is None or n == m for n, m in zip(pattern, shape, strict=True))


def aligned_bytes(count: int) -> np.ndarray:
    """Uninitialised bytes that start on a cache line."""
    raw = np.empty(count + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + count]
