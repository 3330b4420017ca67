"""Run folders: their files, who may write to one, and what `RUN` names."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lzero_marl.config import Config
from lzero_marl.config.files import read_yaml, to_yaml
from lzero_marl.config.keys import key_names, leaves
from lzero_marl.config.parsing import parse
from lzero_marl.config.sections import ManagerConfig
from lzero_marl.config.stages import WITH_WEIGHTS
from lzero_marl.errors import UserError
from lzero_marl.migrations import FORMAT_VERSION, check_version, migrate
from lzero_marl.runs.identities import note_digests
from lzero_marl.utils import user_code
from lzero_marl.utils.files import as_path, remove_partials
from lzero_marl.utils.outputs import output

BEST, LATEST = "ckpt_best.pth.tar", "ckpt_latest.pth.tar"
AUDITION = ".audition"  # the short run that decides whether a player is imitated
# Keys that may change while it stays the same run: none of them changes what is learned at a given step.
FREE_KEYS = (
    "exp_name",
    "max_env_step",
    "max_train_iter",
    "max_seconds",
    "env.stop_value",
    "env.eval_tasks",
    "env.eval_rewards",
    "env.layouts",
    "env.agents",
    "env.metrics",
    *key_names(ManagerConfig, "env.manager."),
    "policy.cuda",
    "policy.eval.eval_freq",
    "policy.eval.final_episodes",
    "run.threads",
    "run.log_iters",
    "run.save_seconds",
    "run.checkpoint_iters",
    "run.note",
    "run.method",
    "run.tags",
    "run.wandb",
    "run.wandb_project",
    "run.address",
    "stages",
    "data.root",
    "data.paths",
    "pretrain.max_train_iter",
    "offline.max_train_iter",
)
# These may change too, and the run is then judged and scored anew. A report takes it for another method.
SCORING_KEYS = (
    "policy.eval.temperature",
    "policy.eval.value_scale",
    "env.n_evaluator_episode",
    "env.evaluator_env_num",
)


def scoring_settings(config: Config) -> dict[str, Any]:
    return {name: value for name, _, value in leaves(config) if name in SCORING_KEYS}


def periodic(iteration: int) -> str:
    return f"iteration_{iteration}.pth.tar"


def of_member(number: int) -> str:
    return f"member_{number}.pth.tar"


def find_checkpoint(run: str | os.PathLike[str]) -> Path:
    """The file for a run folder (its best), `FOLDER@latest`, `FOLDER@ITERATION`, `FOLDER@memberN` or a file's path."""
    path, which = as_path(run, "run"), "best"
    if not path.exists() and "@" in path.name:
        before, _, which = str(path).rpartition("@")
        path = Path(before)
    elif path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"There is no run folder or checkpoint at {path}.")
    number = which.removeprefix("member")
    if which not in ("best", "latest") and not number.isdecimal():
        raise UserError(f"'@{which}' names no checkpoint. Use @best, @latest, an iteration or @memberN.")
    name = {"best": BEST, "latest": LATEST}.get(which) or (periodic if number == which else of_member)(int(number))
    folders = [folder for stage in (*reversed(WITH_WEIGHTS), "") if (folder := path / stage / "ckpt").is_dir()]
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    found = ", ".join(sorted({other.name for folder in folders for other in folder.glob("*.pth.tar")}))
    raise UserError(f"There is no {name} in {path}. The folder has {found or 'no checkpoints'}.")


def config_values(source: object, stored: Mapping[str, Any], resumed_as: Config | None = None) -> dict[str, Any]:
    """Today's, from those of a `config.yaml` of any format."""
    check_version(source, stored)
    try:
        return {name: value for name, value in migrate(stored, resumed_as).items() if name != "format_version"}
    except (LookupError, TypeError, AttributeError):
        raise UserError(f"The config of {source} is damaged.") from None


def saved_config(folder: Path, resumed_as: Config | None = None) -> Config | None:
    """The config of the run in `folder`; None if it is new or empty. `resumed_as` is as in `migrate`."""
    if (folder / "config.yaml").is_file():
        values = read_yaml(folder / "config.yaml")
        if "format_version" not in values:
            raise UserError(f"{folder} exists and is not a run folder. Choose another --out.")
        return parse(config_values(folder, values, resumed_as))
    if folder.exists() and (not folder.is_dir() or any(not file.name.startswith(".") for file in folder.iterdir())):
        raise UserError(f"{folder} exists and is not a run folder. Choose another --out.")
    return None


def check_same_run(folder: Path, saved: Config, config: Config, outer: bool = False) -> None:
    """A stage's keys, and what it starts from, matter only to that stage's folder, and not to the `outer` one."""
    if bool(saved.stages) != bool(config.stages):
        raise UserError(f"{folder} holds a run {'with' if saved.stages else 'without'} stages. Choose another --out.")
    idle = tuple(f"{stage}." for stage in WITH_WEIGHTS if outer or stage != config.stage)
    idle += ("run.init",) if outer or config.run.init is None else ()
    if saved.policy.algorithm and config.policy.algorithm:  # one has many spellings, so the checkpoint checks its name
        idle += ("policy.algorithm",)
    if config.env.n_evaluator_episode or not saved.env.n_evaluator_episode:  # else the latest would replace the best
        idle += SCORING_KEYS
    if saved.env.frames is None:  # only its checkpoint knows
        idle += ("env.frames",)
    changes = [
        f"{name} is {old!r} there and {new!r} here"
        for (name, _, old), (_, _, new) in zip(leaves(saved), leaves(config), strict=True)
        if old != new and name not in FREE_KEYS and not name.startswith(idle)
    ]
    if changes:
        raise UserError(f"{folder} holds a different run: {'; '.join(changes)}. Choose another --out.")


@contextmanager
def claim(folder: Path, config: Config, outer: bool = False) -> Iterator[None]:
    """Holds `folder`, which must be new or this run's."""
    with locked(folder):
        if saved := saved_config(folder, config):
            check_same_run(folder, saved, config, outer)
        yield


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """Holds `folder` for this process alone. The system frees the lock when the process ends, however it ends."""
    file = folder / ".lock"
    if file.is_file() and file.stat().st_size:  # ours is empty, and taking a lock may empty its file
        raise UserError(f"{file} is another program's. Choose another --out.")
    lock = FileLock(file, blocking=wait, mode=0o644)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UserError(f"Another process is training in {folder}. Stop it, or choose another --out.") from None
    except OSError as error:
        raise UserError(f"Cannot use {folder} as a run folder: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


def is_held(folder: Path) -> bool:
    """Whether a process is training there. It writes nothing."""
    try:
        with (folder / ".lock").open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def write_config(folder: Path, config: Config) -> None:
    remove_partials(folder / "ckpt", "*.pth.tar")
    with output(folder / "config.yaml") as partial:
        values = {"format_version": FORMAT_VERSION} | asdict(config)
        partial.write_text(to_yaml(values), "utf-8")
    note_digests(folder, values)
    user_code.remember(folder, values)
