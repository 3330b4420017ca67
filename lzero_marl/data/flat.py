"""One agent's data in flat files, as D4RL has them."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from lzero_marl.data import hdf5
from lzero_marl.data.recording import Recording, flags, lengths_between
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task

KEYS = {"obs": "observations", "reward": "rewards"}
ENDINGS = ("terminals", "timeouts", "episode_terminals")


def read_flat(file: h5py.File, path: Path, task: Task | None) -> Iterator[Recording]:
    """A row for each action. `episode_terminals`, where there is one, alone says where episodes end.

    A time-out that is not flagged shows in `next_observations`, or else comes at the task's time limit.
    """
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
    is_last = ends["terminals"] | ends.get("timeouts", False)
    if "episode_terminals" in ends:
        is_last = ends["episode_terminals"]
    elif "next_observations" in values:
        is_last |= _jumps(values["observations"], values["next_observations"])
    elif "timeouts" not in ends and task and task.known_time_limit:
        is_last = _within_limit(is_last, task.known_time_limit)
    lengths = lengths_between(is_last)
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


def _jumps(obs: np.ndarray, following: np.ndarray) -> np.ndarray:
    """[S]: whether a step's next observation is not that of the next row, but for how they were rounded."""
    differs = ~np.isclose(following[:-1], obs[1:], rtol=1e-6, atol=0, equal_nan=True)
    return np.append(differs.any(tuple(range(1, differs.ndim))), True)


def _within_limit(ends: np.ndarray, limit: int) -> np.ndarray:
    """[S]: with an end wherever an episode has taken `limit` steps."""
    lengths = lengths_between(ends)
    taken = np.arange(1, len(ends) + 1) - (lengths.cumsum() - lengths).repeat(lengths)
    return ends | (taken % limit == 0)


def _check_rows(field: h5py.Dataset, steps: int, path: Path, scalar: bool) -> None:
    if len(field) != steps or (scalar and field.size != steps):
        raise UserError(
            f"{path}: '{field.name.lstrip('/')}' has shape {field.shape}, which does not fit {steps} steps."
        )
