"""Reading an `.h5` part, which may come from anywhere. Axes: E episodes, T = time limit + 1."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lzero_marl.data.episodes import Episodes
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task
from lzero_marl.utils.actions import join

FORMAT_VERSION = 1
MAX_FILE_BYTES = 16 << 30  # declared, with the padding
MAX_PIECE_BYTES = 256 << 20  # of one episode, or one stored chunk, of a field
BLOCK_BYTES = 8 << 20  # read at a time, so that the padding is never all in memory
REQUIRED = ("obs", "actions", "avail_actions", "reward", "terminated", "filled")
OPTIONAL = ("state", "truncated", "features")


def read_part(path: Path, task: Task | None = None) -> Iterator[Episodes]:
    """The file's episodes, checked, a block at a time. With a task, they must be that task's."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            fields = _fields(file, path)
            parts = int(_provenance(file, path).get("action_parts", 1)) if task is None else task.action_parts
            _check_shapes(fields, parts, path)
            if task is not None:
                _check_task(fields, _provenance(file, path), path, task)
            each = sum(math.prod(field.shape[1:]) * field.dtype.itemsize for field in fields.values())
            block = max(BLOCK_BYTES // each, 1)
            for start in range(0, len(fields["obs"]), block):
                values = {name: _read(field, slice(start, start + block), name, path) for name, field in fields.items()}
                episodes = _unpadded(values, start, path, task)
                if len(episodes.steps):
                    yield episodes
    except UserError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:  # all of them h5py's
        raise UserError(f"{path} is cut off, damaged or not an HDF5 file: {_line(error)}") from None


def _line(error: Exception) -> str:
    return " ".join(str(error).split())


def _read(field: h5py.Dataset, episodes: slice, name: str, path: Path) -> np.ndarray:
    try:
        return field[episodes]
    except OSError as error:
        raise UserError(f"{path}: '{name}' is damaged: {_line(error)}") from None


def _provenance(file: h5py.File, path: Path) -> dict[str, Any]:
    if "lzero_marl" not in file.attrs:
        return {}
    provenance = json.loads(file.attrs["lzero_marl"])
    if not isinstance(provenance, dict) or provenance.get("format_version") != FORMAT_VERSION:
        raise UserError(f"{path} is not of format version {FORMAT_VERSION}, which this lzero-marl reads. Upgrade it.")
    return provenance


def _fields(file: h5py.File, path: Path) -> dict[str, h5py.Dataset]:
    """The fields that we use. Nothing is opened through a link, and nothing is read yet."""
    fields, total = {}, 0
    for name in REQUIRED + OPTIONAL:
        link = file.get(name, getlink=True)
        if link is None:
            if name in REQUIRED:
                raise UserError(f"{path}: '{name}' is missing.")
            continue
        field = file[name] if isinstance(link, h5py.HardLink) else None
        if not isinstance(field, h5py.Dataset) or field.is_virtual or field.external:
            raise UserError(f"{path}: '{name}' is not an array stored in this file. Links are not followed.")
        if field.dtype.kind not in "fiub" or field.ndim < 2 or 0 in field.shape[1:]:
            raise UserError(f"{path}: '{name}' must be numbers by episode and step, not {field.dtype} {field.shape}.")
        total += math.prod(field.shape) * field.dtype.itemsize
        piece = max(math.prod(field.shape[1:]), math.prod(field.chunks or ())) * field.dtype.itemsize
        if total > MAX_FILE_BYTES or piece > MAX_PIECE_BYTES:
            raise UserError(
                f"{path}: '{name}' declares the shape {field.shape}, past the limit of {MAX_FILE_BYTES >> 30} GiB "
                f"for a file and {MAX_PIECE_BYTES >> 20} MiB for an episode or a chunk. Use more parts."
            )
        fields[name] = field
    _provenance(file, path)
    return fields


def _check_shapes(fields: dict[str, h5py.Dataset], parts: int, path: Path) -> None:
    if fields["obs"].ndim != 4:
        raise UserError(f"{path}: 'obs' has shape {fields['obs'].shape}, not (episodes, steps, agents, size).")
    E, T, N, _ = fields["obs"].shape
    has_parts = parts > 1 and fields["actions"].shape[-1] == parts and fields["avail_actions"].shape[-1] % parts == 0
    for name, field in fields.items():
        lead = (E, T, N) if name in ("obs", "actions", "avail_actions") else (E, T)
        vector = name in ("obs", "avail_actions", "state", "features") or (name == "actions" and has_parts)
        if field.shape not in ([(*lead, field.shape[-1])] if vector else [lead, (*lead, 1)]):
            raise UserError(f"{path}: '{name}' has shape {field.shape}, which does not fit 'obs' {(E, T, N)}.")


def _check_task(fields: dict[str, h5py.Dataset], provenance: dict[str, Any], path: Path, task: Task) -> None:
    wanted = {"obs": (task.num_agents, task.observation_size), "avail_actions": (task.num_agents, task.num_actions)}
    for name, shape in (wanted | {"features": (len(task.features),)}).items():
        if name in fields and fields[name].shape[2:] != shape:
            raise UserError(
                f"{path}: '{name}' is {fields[name].shape[2:]} at each step, but {task.name} has {shape}. "
                "Is it another task's or engine's data?"
            )
    if math.prod(fields["actions"].shape[3:]) != task.action_parts:
        raise UserError(f"{path}: 'actions' must have {task.action_parts} parts, as those of {task.name} have.")
    for name, ours in task.identity.items():
        if (theirs := provenance.get(name, ours)) != ours:
            how = "on " if name == "world" else f"with {name}="
            raise UserError(f"{path}: 'obs' was recorded {how}{theirs}, not {how}{ours}.")


def _unpadded(values: dict[str, np.ndarray], first: int, path: Path, task: Task | None) -> Episodes:
    (E, T, N, _), A = values["obs"].shape, values["avail_actions"].shape[3]

    def refuse(name: str, wrong: np.ndarray, rows: np.ndarray, problem: str) -> None:
        if wrong.any():
            episode, step = np.argwhere(rows)[wrong.reshape(len(wrong), -1).any(1).argmax()]
            raise UserError(f"{path}: '{name}' {problem}, in episode {first + episode} at step {step}.")

    def flags(name: str, rows: np.ndarray) -> np.ndarray:
        given = values[name][rows]
        refuse(name, (given != 0) & (given != 1), rows, "holds something other than 0 and 1")
        return given != 0

    def finite(name: str, rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            given = values[name][rows].astype(np.float32)
        refuse(name, ~np.isfinite(given), rows, "holds a NaN or an infinity")
        return given

    everywhere = np.ones((E, T), bool)
    filled = flags("filled", everywhere).reshape(E, T)
    lengths = filled.sum(1, dtype=np.int32) - 1
    left = lengths[:, None] - np.arange(T, dtype=np.int32)
    refuse("filled", (filled != (left >= 0)).ravel(), everywhere, "has a gap")
    filled, acted = filled & (lengths > 0)[:, None], left > 0  # an episode with no step is an unused slot
    steps = left[filled]

    def per_row(given: np.ndarray, *shape: int) -> np.ndarray:
        """Values for the steps, with zeros at the final observations."""
        rows = np.zeros((len(steps), *shape), given.dtype)
        rows[steps > 0] = given.reshape(len(given), *shape)
        return rows

    obs, legal = finite("obs", filled), flags("avail_actions", filled)
    if "state" in values:
        finite("state", filled)
    parts = math.prod(values["actions"].shape[3:])
    choices, width = finite("actions", acted).reshape(-1, N, parts), A // parts
    refuse("actions", (choices < 0) | (choices >= width) | (choices % 1 != 0), acted, f"is not one of 0 to {width - 1}")
    choices = choices.astype(np.int64)
    actions = join(choices, A).astype(np.int64 if parts > 1 else np.int32)
    allowed = np.take_along_axis(legal[steps > 0], choices + width * np.arange(parts), 2)
    refuse("actions", ~allowed, acted, "has an action that 'avail_actions' rules out")

    ended, last = flags("terminated", acted).ravel(), left[acted] == 1
    refuse("terminated", ended & ~last, acted, "is set before the episode's end")
    ended, lengths = ended[last], lengths[lengths > 0]
    if "truncated" in values:
        ended &= ~flags("truncated", acted).ravel()[last]
    elif task is not None:  # ODIS marks a time-out as terminated too
        ended &= (lengths < task.time_limit) | task.is_over(obs[steps == 0])
    features = finite("features", acted) if "features" in values else np.zeros((len(actions), 0), np.float32)
    reward, features = per_row(finite("reward", acted)), per_row(features, features.shape[1])
    return Episodes(obs, legal, per_row(actions, N), reward, features, steps, ended.repeat(lengths + 1))
