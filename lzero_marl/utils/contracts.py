"""Checks on what a replaceable part returns, so that a mistake is named where it is made."""

from typing import Any

import numpy as np

from lzero_marl.errors import UserError


def name_of(part: Any) -> str:
    """Of a function, a class, a partial or an instance."""
    part = getattr(part, "func", part)
    return getattr(part, "__name__", type(part).__name__)


def is_ours(part: Any) -> bool:
    return (getattr(part, "__module__", None) or "").startswith("lzero_marl.")


def check_outputs(role: str, part: Any, outputs: Any, **shapes: tuple[int, ...]) -> None:
    """`outputs` are tensors or arrays of these shapes, in this order. From a part of the user's, they are finite."""
    outputs = [outputs] if len(shapes) == 1 else outputs
    if not isinstance(outputs, tuple | list) or len(outputs) != len(shapes):
        raise UserError(f"The {role} ({name_of(part)}) must return {len(shapes)} values: {', '.join(shapes)}.")
    for (name, shape), value in zip(shapes.items(), outputs, strict=True):
        if getattr(value, "shape", None) != shape:
            found = tuple(value.shape) if hasattr(value, "shape") else f"a {type(value).__name__}"
            raise UserError(f"The {role} ({name_of(part)}) must return {name} with the shape {shape}, not {found}.")
        if not is_ours(part) and not (value.isfinite() if hasattr(value, "isfinite") else np.isfinite(value)).all():
            raise UserError(f"The {role} ({name_of(part)}) returned a NaN or an infinity in {name}.")
