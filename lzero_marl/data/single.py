"""One agent's data: flat files as D4RL has them, and Minari's."""

import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from lzero_marl.data import hdf5
from lzero_marl.data.recording import Recording, flags, lengths_between
from lzero_marl.errors import UserError
from lzero_marl.tasks.base import Recorded, leaves

KEYS = {"obs": "observations", "reward": "rewards"}
ENDINGS = ("terminals", "timeouts", "episode_terminals")


def read_flat(file: h5py.File, path: Path) -> Iterator[Recording]:
    """A row for each action. `episode_terminals`, where there is one, alone says where episodes end."""
    optional = ("timeouts", "episode_terminals", "next_observations")
    fields = hdf5.fields(file, ("observations", "actions", "rewards", "terminals"), optional, path)
    steps, *shape = fields["observations"].shape
    for name, field in fields.items():
        _check_rows(field, steps, path, scalar=name in ("rewards", *ENDINGS))
    if "next_observations" in fields and fields["next_observations"].shape != (steps, *shape):
        raise UserError(f"{path}: 'next_observations' does not have the shape of 'observations'.")
    if not steps:
        return
    values = {name: hdf5.read(field, path) for name, field in fields.items()}
    ends = {name: flags(values[name].ravel(), name, path) for name in ENDINGS if name in values}
    lengths = lengths_between(ends.get("episode_terminals", ends["terminals"] | ends.get("timeouts", False)))
    obs, last = values["observations"], lengths.cumsum() - 1
    if "next_observations" in values:
        obs = np.insert(obs, last + 1, values["next_observations"][last], 0)
    yield Recording(
        path,
        KEYS,
        numbers=np.arange(len(lengths)),
        lengths=lengths,
        terminated=ends["terminals"][last],
        obs=obs[:, None],
        actions=values["actions"].reshape(steps, 1, -1),
        reward=values["rewards"].ravel(),
    )


def minari_episodes(file: h5py.File) -> list[int]:
    return sorted(int(match[1]) for name in file if (match := re.fullmatch(r"episode_(0|[1-9]\d*)", str(name))))


def read_minari(file: h5py.File, path: Path) -> Iterator[Recording]:
    """A group for each episode, with one more observation than actions."""
    for number in minari_episodes(file):
        group = hdf5.member(file, f"episode_{number}", path)
        fields = hdf5.fields(group, ("actions", "rewards", "terminations"), (), path)
        steps, obs = len(fields["actions"]), _observations(group, "observations", path)
        for name, field in fields.items():
            _check_rows(field, steps, path, scalar=name != "actions")
        if {len(part) for part in leaves(obs)} != {steps + 1}:
            raise UserError(f"{path}: 'episode_{number}/observations' must have {steps + 1} rows, for {steps} actions.")
        values = {name: hdf5.read(field, path) for name, field in fields.items()}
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
            )


def _observations(group: h5py.Group, name: str, path: Path) -> Recorded:
    """A Dict or a Tuple space is a subgroup."""
    if isinstance(inner := hdf5.member(group, name, path), h5py.Group):
        keys = {part: int(part[7:]) if re.fullmatch(r"_index_\d+", part) else part for part in inner}
        return {key: _observations(inner, part, path) for part, key in keys.items()}
    return hdf5.read(hdf5.fields(group, [name], (), path)[name], path)[:, None]


def _check_rows(field: h5py.Dataset, steps: int, path: Path, scalar: bool) -> None:
    if len(field) != steps or (scalar and field.size != steps):
        raise UserError(
            f"{path}: '{field.name.lstrip('/')}' has shape {field.shape}, which does not fit {steps} steps."
        )
