"""Minari's datasets: one agent's episodes, each a group of an HDF5 file or a folder with an Arrow or Parquet table."""

import io
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from lzero_marl.data import hdf5
from lzero_marl.data.recording import Recording, flags
from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks.adapters.spaces import MASK
from lzero_marl.tasks.base import Recorded, leaves

KEYS = {"obs": "observations", "reward": "rewards", "legal": MASK}
BY_STEP = ("actions", "rewards", "terminations")
METADATA, TABLES = "metadata.json", (".arrow", ".parquet")
JPEG_START, JPEG_END = b"\xff\xd8\xff", b"\xff\xd9"


def minari_episodes(file: h5py.File) -> list[int]:
    return sorted(int(match[1]) for name in file if (match := re.fullmatch(r"episode_(0|[1-9]\d*)", str(name))))


def minari_tables(folder: Path) -> dict[int, list[Path]]:
    """Each episode's files, if this is the `data` folder of a dataset in tables."""
    episodes = (inner for inner in folder.iterdir() if inner.name.isdecimal()) if (folder / METADATA).is_file() else ()
    files = {int(own.name): sorted(file for file in own.glob("[!._]*") if file.suffix in TABLES) for own in episodes}
    return dict(sorted(files.items())) if any(files.values()) else {}


def read_minari_hdf5(file: h5py.File, path: Path) -> Iterator[Recording]:
    for number in minari_episodes(file):
        group = hdf5.member(file, f"episode_{number}", path)
        values = {name: hdf5.read(field, path) for name, field in hdf5.fields(group, BY_STEP, (), path).items()}
        infos = hdf5.member(group, "infos", path) if "infos" in group else None
        masks = _from_group(infos, MASK, path) if isinstance(infos, h5py.Group) and MASK in infos else None
        yield from _episode(path, number, values, _from_group(group, "observations", path), masks)


def read_minari_tables(folder: Path) -> Iterator[Recording]:
    """A table has a row for each observation, so the last row of the other columns is padding."""
    require_extra("minari", f"The dataset {folder}", "pyarrow")
    import pyarrow

    try:
        space = json.loads(json.loads((folder / METADATA).read_bytes())["observation_space"])
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{folder / METADATA} is damaged, or has no 'observation_space'.") from None
    for number, files in minari_tables(folder).items():
        path = folder / str(number)
        try:
            columns = _columns(path, files)
            values = {name: _from_column(columns[name], name, path) for name in BY_STEP}
            obs = _from_column(columns["observations"], "observations", path, space)
            has_masks = "infos" in columns and columns["infos"].type.get_field_index(MASK) >= 0
            masks = _from_column(columns["infos"].field(MASK), MASK, path) if has_masks else None
        except (pyarrow.ArrowException, OSError) as error:
            raise UserError(f"{path} is cut off or damaged: {hdf5.one_line(error)}") from None
        if nested := [name for name, each in values.items() if isinstance(each, dict)]:
            raise UserError(f"{path}: '{nested[0]}' must be numbers for each step, not a Dict or a Tuple.")
        yield from _episode(path, number, {name: leaves(each)[0][:-1, 0] for name, each in values.items()}, obs, masks)


def _episode(
    path: Path, number: int, values: dict[str, np.ndarray], obs: Recorded, masks: "Recorded | None"
) -> Iterator[Recording]:
    """It has one more observation than actions, and as many infos. One with no step is left out."""
    steps = len(values["actions"])
    for name in ("rewards", "terminations"):
        if values[name].shape[:1] != (steps,) or values[name].size != steps:
            shape = values[name].shape
            raise UserError(f"{path}: '{name}' of episode {number} is {shape}, which does not fit {steps} steps.")
    for name, rows in (("observations", obs), (MASK, masks)):
        if rows is not None and {len(part) for part in leaves(rows)} != {steps + 1}:
            raise UserError(f"{path}: '{name}' of episode {number} must have {steps + 1} rows, for {steps} actions.")
    if steps:
        yield Recording(
            path,
            KEYS,
            numbers=np.array([number]),
            lengths=np.array([steps]),
            terminated=flags(values["terminations"].ravel(), "terminations", path)[-1:],
            obs=obs,
            actions=values["actions"].reshape(steps, 1, -1),
            reward=values["rewards"].ravel(),
            legal=None if masks is None else np.concatenate([m.reshape(steps + 1, 1, -1) for m in leaves(masks)], 2),
        )


def _from_group(group: h5py.Group, name: str, path: Path) -> Recorded:
    """[R, 1, ...]. A Dict or a Tuple is a subgroup, and a picture may be a row of JPEG bytes."""
    if isinstance(inner := hdf5.member(group, name, path), h5py.Group):
        keys: dict[str, Any] = {part: int(part[7:]) if re.fullmatch(r"_index_\d+", part) else part for part in inner}
        in_order = sorted(keys, key=lambda part: (len(part), part) if isinstance(keys[part], int) else (0, ""))
        return {keys[part]: _from_group(inner, part, path) for part in in_order}
    if inner.ndim == 1 and h5py.check_vlen_dtype(inner.dtype) == np.uint8:
        hdf5.check_size(inner, name, path)
        return _pictures([row.tobytes() for row in hdf5.read(inner, path)], name, path)
    values = hdf5.read(hdf5.fields(group, [name], (), path)[name], path)
    codes = [row.tobytes() for row in values] if values.dtype == np.uint8 and values.ndim == 2 else []
    are_pictures = codes and all(code.startswith(JPEG_START) and code.endswith(JPEG_END) for code in codes)
    return _pictures(codes, name, path) if are_pictures else values[:, None]


def _columns(path: Path, files: Sequence[Path]) -> dict[str, Any]:
    import pyarrow.feather
    import pyarrow.parquet

    if not files:
        raise UserError(f"{path} has no Arrow or Parquet file.")
    read = {".arrow": pyarrow.feather.read_table, ".parquet": lambda file: pyarrow.parquet.ParquetFile(file).read()}
    table = pyarrow.concat_tables([read[file.suffix](file) for file in files])
    for name in {"observations", *BY_STEP} - set(table.column_names):
        raise UserError(f"{path}: '{name}' is missing.")
    return {name: table[name].combine_chunks() for name in table.column_names}


def _from_column(column: Any, name: str, path: Path, space: Any = None) -> Recorded:
    """[R, 1, ...]. An array is stored flat, and its `space`, as the metadata has it, gives the shape."""
    from pyarrow import types

    space = space or {}
    if column.null_count:
        raise UserError(f"{path}: '{name}' has a row with no value.")
    if types.is_struct(column.type):
        parts = space.get("subspaces") or {}
        is_tuple = isinstance(parts, list)
        inner = dict(enumerate(parts)) if is_tuple else parts
        keys = {field.name: int(field.name) if is_tuple else field.name for field in column.type}
        return {key: _from_column(column.field(field), name, path, inner.get(key)) for field, key in keys.items()}
    if types.is_binary(column.type) or types.is_large_binary(column.type):
        return _pictures(column.to_pylist(), name, path)
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.hasobject and len({np.shape(row) for row in values}) == 1:
        values = np.stack(values)
    if values.dtype.kind not in "fiub":
        raise UserError(f"{path}: '{name}' must be numbers for each step, not {column.type}.")
    shape = np.shape(space["nvec"]) if "nvec" in space else space.get("shape", values.shape[1:])
    shape = np.atleast_1d(space["n"]).tolist() if space.get("type") == "MultiBinary" else shape
    if math.prod(shape) != math.prod(values.shape[1:]):
        raise UserError(f"{path}: '{name}' has rows of shape {values.shape[1:]}, and its space has {tuple(shape)}.")
    return values.reshape(len(values), 1, *shape)


def _pictures(codes: Sequence[bytes], name: str, path: Path) -> np.ndarray:
    """[R, 1, height, width, ...]. Only their headers are read before their size is checked."""
    try:
        images = [Image.open(io.BytesIO(code), formats=["JPEG"]) for code in codes]
        if sum(image.width * image.height * len(image.mode) for image in images) > hdf5.MAX_FILE_BYTES:
            raise Image.DecompressionBombError(f"they are past the limit of {hdf5.MAX_FILE_BYTES >> 30} GiB")
        return np.stack([np.asarray(image) for image in images])[:, None]
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: '{name}' cannot be read as JPEG pictures of one size: {error}") from None
