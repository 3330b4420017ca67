"""Observation spaces as plain data, which a checkpoint can keep, and the numbers that a model makes of their values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from lzero_marl.errors import UserError

Layout = dict[str, Any]
MASK = "action_mask"
BESIDE_A_MASK = ("observation", "observations", "obs")  # the keys under which the observation itself may be
PICTURE_SIDE, PICTURE_CHANNELS = 16, 12  # the least and the most; anything else is a table of numbers
TABLE_NUMBERS = 2048  # with more, whatever has a picture's shape is one


def as_gymnasium(space: Any) -> Any:
    """The spaces of gym and of JaxMARL have the same names, and are other classes. Any other stays as it is."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(space, spaces.Space):
        return space
    if "Discrete" in kinds:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(np.asarray(space.nvec if hasattr(space, "nvec") else space.num_categories))
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Box" in kinds:
        low, high = (np.broadcast_to(end, space.shape).astype(space.dtype) for end in (space.low, space.high))
        return spaces.Box(low, high, dtype=np.dtype(space.dtype).type)
    if "Dict" in kinds:
        return spaces.Dict({key: as_gymnasium(part) for key, part in space.spaces.items()})
    return spaces.Tuple(map(as_gymnasium, space.spaces)) if "Tuple" in kinds else space


def as_array(value: Any) -> np.ndarray:
    """Torch's tensors too, also inside a list, on a GPU or with a gradient."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(value, list | tuple):
        return np.array([each if isinstance(each, int | float) else as_array(each) for each in value])
    return np.asarray(value)


def flattened(value: Any) -> np.ndarray:
    """All the numbers in nested dicts and lists, end to end, in a new array."""
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple) and value:
        return np.concatenate([flattened(part) for part in value])
    return as_array(value).flatten()


def parts_of(space: spaces.Dict | spaces.Tuple) -> list[tuple[Any, Any]]:
    return list(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def without_wrapping(layout: Layout, observation: Any) -> Any:
    """Many give {"observation": ..., "action_mask": ...}, and declare only the space of the first."""
    if not isinstance(observation, np.ndarray) and isinstance(observation, Mapping):
        declared = [key for key, _ in layout.get("parts", ())]
        if not declared or not all(key in observation for key in declared):
            return next((observation[key] for key in BESIDE_A_MASK if key in observation), observation)
    return observation


def observation_layout(space: Any, owner: str) -> Layout:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = [[key, observation_layout(part, f"{owner}[{key!r}]")] for key, part in parts_of(space) if key != MASK]
        return {"kind": "parts", "parts": parts}
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return choices_layout(space)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        if isinstance(space, spaces.Box) and _is_a_picture(space):
            return {"kind": "image", "shape": list(space.shape), "top": 255 if (space.high == 255).all() else None}
        return {"kind": "numbers", "shape": list(space.shape), "top": None}
    raise UserError(
        f"{owner} is a {type(space).__name__} space, which is not supported. Observations may be Box, Discrete, "
        "MultiDiscrete, MultiBinary, and Dict or Tuple of those."
    )


def _is_a_picture(space: spaces.Box) -> bool:
    """One that has a picture's shape, and either its range or too many numbers for a table."""
    if len(space.shape) not in (2, 3, 4):
        return False
    height, across, channels = shrunk_shape(list(space.shape), math.prod(space.shape))
    frames = space.shape[0] if len(space.shape) == 4 else 1
    if min(height, across) < PICTURE_SIDE or channels > PICTURE_CHANNELS * frames:
        return False
    is_in_unit_range = space.dtype.kind == "f" and len(space.shape) > 2 and (space.high == 1).all()
    return bool((space.high == 255).all() or is_in_unit_range or math.prod(space.shape) > TABLE_NUMBERS)


def choices_layout(space: Any) -> Layout:
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    ranges = {"sizes": np.ravel(sizes).tolist(), "start": np.ravel(space.start).tolist()}
    return {"kind": "choices", "shape": list(space.shape), "dtype": space.dtype.name} | ranges


def width(layout: Layout, pixels: int) -> int:
    """How many numbers `numbers` gives."""
    if layout["kind"] == "parts":
        return sum(width(part, pixels) for _, part in layout["parts"])
    if layout["kind"] == "choices":
        return sum(layout["sizes"])
    return math.prod(shrunk_shape(layout["shape"], pixels) if layout["kind"] == "image" else layout["shape"])


def leaves_in(layout: Layout, pixels: int, first: int) -> Iterator[tuple[int, Layout]]:
    """Each space that has no parts, with its first column, if `numbers` start at the column `first`."""
    if layout["kind"] != "parts":
        yield first, layout
    for _, part in layout.get("parts", ()):
        yield from leaves_in(part, pixels, first)
        first += width(part, pixels)


def numbers(layout: Layout, value: Any, pixels: int, owner: str, batch: tuple[int, ...] = ()) -> np.ndarray:
    """[*batch, width]: choices one-hot, pixels over 255, and the rest as they are."""
    if layout["kind"] == "parts":
        try:
            items = [(key, part, value[key]) for key, part in layout["parts"]]
        except (LookupError, TypeError):
            raise UserError(f"{owner} must have the parts {[key for key, _ in layout['parts']]}.") from None
        parts = [numbers(part, item, pixels, f"{owner}[{key!r}]", batch) for key, part, item in items]
        return np.concatenate([np.empty((*batch, 0)), *parts], -1)
    try:
        array = as_array(value)
    except ValueError:
        array = np.array(None)
    shape = (*batch, *layout["shape"])
    if array.dtype.kind not in "fiub" or (array.shape != shape and _long_axes(array.shape) != _long_axes(shape)):
        found = f"has the shape {array.shape}" if array.dtype.kind in "fiub" else f"is a {type(value).__name__}"
        raise UserError(f"{owner} {found}, but its space has numbers of shape {tuple(layout['shape'])}.")
    if layout["kind"] == "choices":
        sizes, choices = np.array(layout["sizes"]), array.reshape(*batch, -1) - np.array(layout["start"])
        if not ((choices >= 0) & (choices < sizes) & (choices % 1 == 0)).all():
            raise UserError(f"{owner} is {value}, which is outside its space.")
        marked = np.zeros((*batch, sizes.sum()), np.float32)
        np.put_along_axis(marked, choices.astype(np.int64) + sizes.cumsum() - sizes, 1, -1)
        return marked
    if layout["kind"] == "image":
        array = np.array([_shrunk(image, pixels) for image in array.reshape(-1, *layout["shape"])])
    flat = array.reshape(*batch, -1)
    return flat.astype(np.float32) / layout["top"] if layout["top"] else flat


def _long_axes(shape: Any) -> list[int]:
    return [size for size in shape if size != 1]


def shrunk_shape(shape: list[int], pixels: int) -> tuple[int, int, int]:
    """Height, width and channels. Channels come first in the environment's image if that axis is the shorter.

    The frames of a stack become further channels.
    """
    if len(shape) == 4:
        height, across, channels = shrunk_shape(shape[1:], pixels)
        return height, across, shape[0] * channels
    shape = [*shape, 1] if len(shape) == 2 else [*shape[1:], shape[0]] if _channels_first(shape) else shape
    ratio = min(1.0, math.sqrt(pixels / (shape[0] * shape[1])))
    return max(int(shape[0] * ratio), 1), max(int(shape[1] * ratio), 1), shape[2]


def _channels_first(shape: Any) -> bool:
    return len(shape) == 3 and shape[0] < shape[2] and shape[2] > 4


def _shrunk(image: np.ndarray, pixels: int) -> np.ndarray:
    """Each new pixel is the mean of those that it covers."""
    if image.ndim == 4:
        return np.concatenate([_shrunk(frame, pixels) for frame in image], 2)
    height, across, _ = shrunk_shape(list(image.shape), pixels)
    image = np.moveaxis(image, 0, 2) if _channels_first(image.shape) else np.atleast_3d(image)
    if image.shape[:2] == (height, across):
        return image
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, 2, 0))
    return np.stack([np.asarray(plane.resize((across, height), Image.Resampling.BOX)) for plane in planes], 2)
