"""Writing an `.h5` part that ODIS and OffPyMARL can read too."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lzero_marl.buffer import Record
from lzero_marl.data.padded import FORMAT_VERSION
from lzero_marl.tasks import Task
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.utils.actions import marks, split
from lzero_marl.utils.files import replacing

CHUNK = 16, 64  # episodes and steps, which are padded, written and compressed together
CHUNK_BYTES = 2 << 20


def write_part(path: Path, task: Task, episodes: Record, provenance: Mapping[str, Any]) -> None:
    """Their tools batch every array by its first axis, so ours are padded like theirs, and the rest is an attribute."""
    last, longest = episodes.steps == 1, max(task.time_limit, int(episodes.steps.max()))
    rows = {
        "obs": episodes.obs,
        "state": episodes.state if episodes.state.size else task.state_of(episodes.obs),
        "actions": split(episodes.actions, task.num_actions, task.action_parts).astype(np.int64),
        "actions_onehot": marks(episodes.actions, task.num_actions, task.action_parts),
        "avail_actions": episodes.legal.astype(np.int32),
        "reward": episodes.reward[:, None],
        "terminated": last[:, None].astype(np.uint8),
        "filled": np.ones((len(last), 1), np.int64),
        "truncated": (last & ~episodes.terminated)[:, None].astype(np.uint8),
        "features": episodes.features,
    }
    about = {"format_version": FORMAT_VERSION, "task": task.name, **task.identity, "features": task.features}
    about |= {"action_parts": task.action_parts} if task.action_parts > 1 else {}
    about |= task.reading if isinstance(task, OwnTask) else {}
    memory = io.BytesIO()
    with h5py.File(memory, "w", libver=("v110", "v110")) as file:  # whose index has checksums too
        file.attrs["lzero_marl"] = np.bytes_(json.dumps(about | dict(provenance)))
        for name, values in rows.items():
            if values.size:
                shape = (len(episodes.starts), longest + 1, *values.shape[1:])
                chunks = (*np.minimum(_chunk_for(values), shape[:2]).tolist(), *values.shape[1:])
                field = file.create_dataset(
                    name, shape, values.dtype, chunks=chunks, compression="gzip", fletcher32=True
                )
                _write_padded(field, values, episodes)
    with replacing(path) as partial:
        partial.write_bytes(memory.getbuffer())


def _chunk_for(values: np.ndarray) -> tuple[int, int]:
    """A smaller one if its rows are large."""
    steps = max(CHUNK_BYTES // values[0].nbytes, 1)
    return int(np.clip(steps // CHUNK[1], 1, CHUNK[0])), min(steps, CHUNK[1])


def _write_padded(field: h5py.Dataset, values: np.ndarray, episodes: Record) -> None:
    """A chunk that is all padding is never made, so one long episode costs the others no memory and no disk."""
    (count, span), starts = field.chunks[:2], episodes.starts
    for first in range(0, len(starts), count):
        own = starts[first : first + count, None]
        rows = int(episodes.steps[own].max()) + 1
        for step in range(0, rows, span):
            steps = np.arange(step, min(step + span, rows))
            filled = steps <= episodes.steps[own]
            block = np.zeros((*filled.shape, *values.shape[1:]), values.dtype)
            block[filled] = values[(own + steps)[filled]]
            field[first : first + count, step : step + len(steps)] = block
