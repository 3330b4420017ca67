"""Action spaces as plain data. Any action is some parts, each a choice among a few values. Axes: P parts."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import Layout, as_array, choices_layout, parts_of

ACTION_BITS, FEWEST_BINS = 62, 3
MOST_BINS, ALL_BINS = 201, 400  # by default: on one axis, and about so many on all together
MOST_WHOLE_NUMBERS = 1024  # on an axis of an integer Box. A longer one gets bins, as a continuous one does.


def action_layout(space: Any, owner: str, bins: int | None) -> Layout:
    """`sizes` has the number of choices in each part of an action.

    An action is kept as one integer, so many parts leave few values for each.
    """
    if not (parts := len(_layout(space, owner, FEWEST_BINS, MOST_WHOLE_NUMBERS)["sizes"])):
        raise UserError(f"{owner} is {space}, which leaves nothing to choose.")
    bins = bins or usual_bins(parts)
    layout = _layout(space, owner, bins, MOST_WHOLE_NUMBERS)
    most = int(2 ** (ACTION_BITS / parts))
    if FEWEST_BINS <= most < max(layout["sizes"]):
        fewer = _layout(space, owner, min(bins, most), min(MOST_WHOLE_NUMBERS, most))
        if fewer != layout:
            values = min(bins, most)
            warnings.warn(f"{owner} has {parts} axes, so each gets {values} values. See env.action_bins.", stacklevel=1)
        return fewer
    return layout


def usual_bins(parts: int) -> int:
    """One more than a multiple of ten, so that an axis has its middle and its round values."""
    most = min(MOST_BINS, ALL_BINS // parts + 1, int(2 ** (ACTION_BITS / parts)))
    return max((most - 1) // 10, 1) * 10 + 1


def _layout(space: Any, owner: str, bins: int, whole_numbers: int) -> Layout:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = [[key, _layout(part, f"{owner}[{key!r}]", bins, whole_numbers)] for key, part in parts_of(space)]
        sizes = [size for _, part in parts for size in part["sizes"]]
        return {"kind": "dict" if isinstance(space, spaces.Dict) else "tuple", "parts": parts, "sizes": sizes}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return choices_layout(space)
    if isinstance(space, spaces.MultiBinary):
        return choices_layout(spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8))
    if isinstance(space, spaces.Box) and space.is_bounded():
        return _box_layout(space, bins, whole_numbers)
    raise UserError(
        f"{owner} is {space}, a {type(space).__name__} space that is not supported. Actions may be Discrete, "
        "MultiDiscrete, MultiBinary, a Box with finite bounds, and Dict or Tuple of those."
    )


def _box_layout(space: Any, bins: int, whole_numbers: int) -> Layout:
    low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    form = {"shape": list(space.shape), "dtype": space.dtype.name}
    if space.dtype.kind != "f":
        sizes = [last - first + 1 for first, last in zip(low, high, strict=True)]
        if max(sizes, default=0) <= whole_numbers:
            return {"kind": "whole_numbers", "sizes": sizes, **form, "start": list(map(int, low))}
    return {"kind": "box", "sizes": [bins] * len(low), **form, "low": low, "high": high}


def simple_spaces(layout: Layout) -> Iterator[Layout]:
    """Those without parts of their own, in the order of `sizes`."""
    if "parts" not in layout:
        yield layout
    for _, part in layout.get("parts", ()):
        yield from simple_spaces(part)


def first_choices(layouts: dict[str, Layout]) -> dict[str, int] | None:
    """The lowest action of each, if all are `Discrete`. Their actions then need no arrays, which cost more than many
    a game's step."""
    if all(layout["kind"] == "choices" and not layout["shape"] for layout in layouts.values()):
        return {name: layout["start"][0] for name, layout in layouts.items()}
    return None


def native_action(layout: Layout, choices: np.ndarray) -> Any:
    """From choices [..., P]."""
    if "parts" in layout:
        starts = np.cumsum([0, *(len(part["sizes"]) for _, part in layout["parts"])])
        parts = {key: native_action(part, choices[..., starts[i] :]) for i, (key, part) in enumerate(layout["parts"])}
        return parts if layout["kind"] == "dict" else tuple(parts.values())
    batch, choices = choices.shape[:-1], choices[..., : len(layout["sizes"])]
    if layout["kind"] == "box":
        values = _on_the_axes(layout, choices / (np.array(layout["sizes"]) - 1))
    else:
        values = choices + layout["start"]
    if layout["kind"] == "choices" and not (layout["shape"] or batch):
        return int(values[0])
    return values.astype(layout["dtype"]).reshape([*batch, *layout["shape"]])


def action_numbers(layout: Layout, action: Any) -> np.ndarray:
    """[P], from an action in the environment's own form."""
    if "parts" in layout:
        return np.concatenate([action_numbers(part, action[key]) for key, part in layout["parts"]])
    return as_array(action).astype(np.float64, casting="same_kind").reshape(len(layout["sizes"]))


def exact_action(layout: Layout, numbers: np.ndarray) -> Any:
    """From `action_numbers`, in the types that the space declares."""
    if "parts" in layout:
        starts = np.cumsum([0, *(len(part["sizes"]) for _, part in layout["parts"])])
        parts = {key: exact_action(part, numbers[starts[i] :]) for i, (key, part) in enumerate(layout["parts"])}
        return parts if layout["kind"] == "dict" else tuple(parts.values())
    own = numbers[: len(layout["sizes"])]
    if layout["kind"] != "box":
        return native_action(layout, own.astype(np.int64) - layout["start"])
    return own.clip(layout["low"], layout["high"]).astype(layout["dtype"]).reshape(layout["shape"])


def _on_the_axes(layout: Layout, shares: np.ndarray) -> np.ndarray:
    low, high = np.array(layout["low"], np.float64), np.array(layout["high"], np.float64)
    values = np.clip(low + (high - low) * shares, low, high)
    if np.dtype(layout["dtype"]).kind == "f":
        return values
    return np.rint(values).clip(max=math.nextafter(2.0**63, 0))  # the largest int64 rounds up, out of its type
