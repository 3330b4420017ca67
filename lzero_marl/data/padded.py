"""The layout of ODIS and OffPyMARL, which is ours too. Axes: E episodes, T = time limit + 1, N agents."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lzero_marl.data import hdf5
from lzero_marl.data.recording import Recording, flags
from lzero_marl.errors import UserError, check_format
from lzero_marl.migrations.rows import counts_each_copy
from lzero_marl.tasks import Task

FORMAT_VERSION = 1
BLOCK_BYTES = 8 << 20  # read at a time, so that the padding is never all in memory
REQUIRED = ("obs", "actions", "avail_actions", "reward", "terminated", "filled")
OPTIONAL = ("state", "truncated", "features")
KEYS = {"obs": "obs", "legal": "avail_actions"}


def read_padded(file: h5py.File, path: Path, task: Task | None) -> Iterator[Recording]:
    """A block of episodes at a time. A file of ours says which task it is of, and with a task it must be that one."""
    fields, provenance = hdf5.fields(file, REQUIRED, OPTIONAL, path, least_axes=2), provenance_of(file, path)
    _check_shapes(fields, int(provenance.get("action_parts", 1)) if task is None else task.action_parts, path)
    if is_summed := counts_each_copy(provenance, task):
        provenance["env.rewards"] = "shared"
    for name, ours in task.identity.items() if task else ():
        if (theirs := provenance.get(name, ours)) != ours:
            how = "on " if name == "world" else f"with {name}="
            raise UserError(f"{path}: 'obs' was recorded {how}{theirs}, not {how}{ours}.")
    episode_bytes = sum(math.prod(field.shape[1:]) * field.dtype.itemsize for field in fields.values())
    size = max(BLOCK_BYTES // episode_bytes, 1)
    blocks = [slice(start, start + size) for start in range(0, len(fields["obs"]), size)]
    has_finals = "corrected_terminated" not in file and _has_final_observations(fields, blocks, path)
    for block in blocks:
        values = {name: hdf5.read(field, path, block) for name, field in fields.items()}
        if is_summed:
            in_play = np.maximum((values["obs"][..., :1] > 0).sum(2), 1)
            for name in values.keys() & {"reward", "features"}:
                values[name] = values[name].reshape(*in_play.shape[:2], -1) / in_play
        if len((recording := _unpadded(values, has_finals, block.start, path)).lengths):
            yield replace(recording, provenance=provenance)


def provenance_of(file: h5py.File, path: Path) -> dict[str, Any]:
    if "lzero_marl" not in file.attrs:
        return {}
    provenance = json.loads(file.attrs["lzero_marl"])
    check_format(path, provenance.get("format_version") if isinstance(provenance, dict) else None, [FORMAT_VERSION])
    return provenance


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


def _has_final_observations(fields: dict[str, h5py.Dataset], blocks: list[slice], path: Path) -> bool:
    """It has none if episodes end or earn on their last filled row, and none ends on the row before."""
    acts_on_last_row = False
    for block in blocks:
        filled, ended, reward = (
            hdf5.read(fields[name], path, block).reshape(-1, fields[name].shape[1]) != 0
            for name in ("filled", "terminated", "reward")
        )
        rows_left = filled.sum(1, keepdims=True) - np.arange(filled.shape[1])
        if (ended & (rows_left == 2)).any():
            return True
        acts_on_last_row |= bool(((ended | reward) & (rows_left == 1)).any())
    return not acts_on_last_row


def _unpadded(values: dict[str, np.ndarray], has_finals: bool, first: int, path: Path) -> Recording:
    E, T, N, _ = values["obs"].shape
    filled = flags(values["filled"], "filled", path).reshape(E, T)
    if (gaps := filled != (np.arange(T) < filled.sum(1, keepdims=True))).any():
        episode, step = np.argwhere(gaps)[0]
        raise UserError(f"{path}: 'filled' has a gap, in episode {first + episode} at step {step}.")
    lengths = filled.sum(1) - int(has_finals)
    used, left = lengths > 0, lengths[:, None] - np.arange(T)  # an episode with no step is an unused slot
    seen, acted = filled & used[:, None], left > 0
    ended, last = flags(values["terminated"][acted].ravel(), "terminated", path), left[acted] == 1
    terminated = ended[last]
    if "truncated" in values:
        terminated &= ~flags(values["truncated"][acted].ravel(), "truncated", path)[last]
    recording = Recording(
        path,
        KEYS,
        numbers=first + np.flatnonzero(used),
        lengths=lengths[used],
        terminated=terminated,
        obs=values["obs"][seen],
        actions=values["actions"].reshape(E, T, N, -1)[acted],
        reward=values["reward"][acted].ravel(),
        legal=values["avail_actions"][seen],
        features=values["features"][acted] if "features" in values else None,
        holds_choices=True,
        time_limit=None if "truncated" in values else T - 1,
    )
    recording.refuse("terminated", ended & ~last, "is set before the episode's end")
    if has_finals:
        ends_late = (values["terminated"].reshape(E, T)[used[:, None] & (left == 0)] != 0) & ~ended[last]
        recording.refuse(
            "terminated", last & ends_late.repeat(lengths[used]), "comes late, or an observation is lacking"
        )
    if "state" in values:
        recording.refuse_non_finite("state", values["state"][seen])
    return recording
