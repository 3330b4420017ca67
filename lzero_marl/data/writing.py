"""Writing an `.h5` part that ODIS and OffPyMARL can read too."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from lzero_marl.data.episodes import Episodes
from lzero_marl.data.padded import FORMAT_VERSION
from lzero_marl.tasks import Task
from lzero_marl.utils.actions import marks, split
from lzero_marl.utils.files import replacing


def write_part(path: Path, task: Task, episodes: Episodes, provenance: Mapping[str, Any]) -> None:
    """Their tools batch every array by its first axis, so ours are padded like theirs, and the rest is an attribute."""
    lengths, last = episodes.steps[episodes.starts], episodes.steps == 1
    filled = np.arange(max(task.time_limit, lengths.max()) + 1) <= lengths[:, None]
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
    memory = io.BytesIO()
    with h5py.File(memory, "w", libver=("v110", "v110")) as file:  # whose index has checksums too
        file.attrs["lzero_marl"] = np.bytes_(json.dumps(about | dict(provenance)))
        for name, values in rows.items():
            if values.size:
                padded = np.zeros((*filled.shape, *values.shape[1:]), values.dtype)
                padded[filled] = values
                file.create_dataset(name, data=padded, compression="gzip", fletcher32=True)
    with replacing(path) as partial:
        partial.write_bytes(memory.getbuffer())
