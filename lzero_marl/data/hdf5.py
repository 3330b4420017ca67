"""Opening an HDF5 file that may come from anywhere. No link is followed, and nothing too large is read."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from lzero_marl.errors import UserError

MAX_FILE_BYTES = 16 << 30  # declared, with any padding
MAX_PIECE_BYTES = 256 << 20  # of one item along the first axis, or one stored chunk, of a field


@contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except UserError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:  # all of them h5py's
        raise UserError(f"{path} is cut off, damaged or not an HDF5 file: {one_line(error)}") from None


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def member(group: h5py.Group, name: str, path: Path) -> h5py.Dataset | h5py.Group:
    link, label = group.get(name, getlink=True), f"{group.name}/{name}".lstrip("/")
    if link is None:
        raise UserError(f"{path}: '{label}' is missing.")
    found = group[name] if isinstance(link, h5py.HardLink) else None
    if found is None or (isinstance(found, h5py.Dataset) and (found.is_virtual or found.external)):
        raise UserError(f"{path}: '{label}' is not an array stored in this file. Links are not followed.")
    return found


def fields(
    group: h5py.Group, required: Iterable[str], optional: Iterable[str], path: Path, least_axes: int = 1
) -> dict[str, h5py.Dataset]:
    """Arrays of numbers by name, not yet read."""
    found, total = {}, 0
    for name in [*required, *(name for name in optional if group.get(name, getlink=True) is not None)]:
        field = member(group, name, path)
        is_numbers = isinstance(field, h5py.Dataset) and field.dtype.kind in "fiub"
        if not is_numbers or field.ndim < least_axes or 0 in field.shape[1:]:
            kind = f"{field.dtype} {field.shape}" if isinstance(field, h5py.Dataset) else "a group"
            raise UserError(f"{path}: '{name}' must be numbers for each step, not {kind}.")
        total = check_size(field, name, path, total)
        found[name] = field
    return found


def check_size(field: h5py.Dataset, name: str, path: Path, earlier: int = 0) -> int:
    """The bytes that it declares, with the `earlier` fields'."""
    total = earlier + math.prod(field.shape) * field.dtype.itemsize
    piece = max(math.prod(field.shape[1:]), math.prod(field.chunks or ())) * field.dtype.itemsize
    if total > MAX_FILE_BYTES or piece > MAX_PIECE_BYTES:
        raise UserError(
            f"{path}: '{name}' declares the shape {field.shape}, past the limit of {MAX_FILE_BYTES >> 30} GiB "
            f"for a file and {MAX_PIECE_BYTES >> 20} MiB for an episode or a chunk. Use more parts."
        )
    return total


def read(field: h5py.Dataset, path: Path, items: slice = slice(None)) -> np.ndarray:
    try:
        return field[items]
    except OSError as error:
        raise UserError(f"{path}: '{field.name.lstrip('/')}' is damaged: {one_line(error)}") from None
