"""OG-MARL's Vaults, which flashbax writes. Axes: B streams of episodes end to end, T steps, N agents."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lzero_marl.data.hdf5 import MAX_FILE_BYTES, one_line
from lzero_marl.data.recording import Recording, flags, lengths_between
from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Task

INDEX = "manifest.ocdbt"  # the file that makes a folder one quality of a Vault
REQUIRED, MASKS = ("observations", "actions", "rewards", "terminals", "truncations"), ("infos.legals", "legals")


def read_vault(path: Path, task: Task | None) -> Iterator[Recording]:
    """It has no final observations, and may mark a time-out as a terminal."""
    values, first = _arrays(path), 0
    mask = next((name for name in MASKS if name in values), None)
    B, T, N, *_ = values["observations"].shape
    for name, array in values.items():
        by_agent = name in ("rewards", "terminals", "truncations")
        if array.shape[:3] != (B, T, N) or (by_agent and array.size != B * T * N) or (name == mask and array.ndim != 4):
            raise UserError(f"{path}: '{name}' has shape {array.shape}, which does not fit 'observations' {(B, T, N)}.")
    for stream in range(B if T else 0):
        terminals, truncations = (flags(values[n][stream], n, path).reshape(T, N) for n in ("terminals", "truncations"))
        lengths = lengths_between((terminals | truncations).all(1))
        rewards = values["rewards"][stream].reshape(T, N).astype(np.float64)
        yield Recording(
            path,
            {"obs": "observations", "reward": "rewards"} | ({"legal": mask} if mask else {}),
            numbers=first + np.arange(len(lengths)),
            lengths=lengths,
            terminated=(terminals & ~truncations).all(1)[lengths.cumsum() - 1],
            obs=values["observations"][stream],
            actions=values["actions"][stream].reshape(T, N, -1),
            reward=_team_reward(rewards, _in_play(terminals | truncations, lengths), task),
            legal=values[mask][stream] if mask else None,
            time_limit=0,
            holds_choices=mask is not None,
        )
        first += len(lengths)


def _in_play(done: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[T, N]: an agent is, unless its episode goes on and it was done a step before."""
    out = np.roll(done, 1, 0)
    out[lengths.cumsum() - lengths] = False
    return ~out


def _team_reward(rewards: np.ndarray, in_play: np.ndarray, task: Task | None) -> np.ndarray:
    """[T], as the task counts it. With no task, a reward that all in play are always paid alike counts once."""
    mean = (rewards * in_play).sum(1) / in_play.sum(1)
    is_common = task.common_reward if task else np.allclose(rewards * in_play, mean[:, None] * in_play)
    return mean if is_common else rewards.sum(1)


def _arrays(path: Path) -> dict[str, np.ndarray]:
    """Time is declared endless, and the array `vault_index` has how much of it is written."""
    require_extra("vault", f"The Vault {path}", "tensorstore")
    import tensorstore

    base = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{path.resolve()}/"}}

    def array(key: str) -> "tensorstore.TensorStore":
        return tensorstore.open({"driver": "zarr", "kvstore": base | {"path": key}}, read=True, open=True).result()

    try:
        listed = (key.decode() for key in tensorstore.KvStore.open(base).result().list().result())
        stored = {key.removesuffix(".zarray").rstrip("/") for key in listed if key.endswith(".zarray")}
        keys = {key.rstrip("."): key for key in stored}
        for name in {*REQUIRED, "vault_index"} - keys.keys():
            raise UserError(f"{path}: '{name}' is missing.")
        steps = int(array(keys["vault_index"]).read().result().item())
        arrays = {name: array(keys[name])[:, :steps] for name in (*REQUIRED, *MASKS) if name in keys}
        if sum(math.prod(each.shape) * each.dtype.numpy_dtype.itemsize for each in arrays.values()) > MAX_FILE_BYTES:
            raise UserError(f"{path}: 'vault_index' is {steps:,}, past the limit of {MAX_FILE_BYTES >> 30} GiB.")
        if arrays["observations"].ndim < 4:
            raise UserError(f"{path}: 'observations' must have the axes (streams, steps, agents, size).")
        return {name: each.read().result() for name, each in arrays.items()}
    except UserError:
        raise
    except (ValueError, IndexError) as error:  # tensorstore's, which go on to list its own source lines
        raise UserError(f"{path} is a cut off or damaged Vault: {one_line(error).partition(' [')[0]}") from None
