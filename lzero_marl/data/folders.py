"""Finding datasets: `[<env>/]<task>/<quality>/<run>/part_<k>.h5`, a Vault, or what `data.paths` names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from lzero_marl.config import DataConfig
from lzero_marl.data import vault
from lzero_marl.data.minari import minari_tables
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task
from lzero_marl.utils.files import as_path, replacing
from lzero_marl.utils.user_code import plain_reward

SUFFIXES = (".h5", ".hdf5")
STAMP = ".environment"
VAULT_QUALITIES = {"expert": "good", "medium-replay": "replay"}  # OG-MARL's words for ours


def parts_under(path: Path) -> list[Path]:
    """The file itself, or a folder's datasets of any format in natural order, less hidden ones such as macOS adds."""
    if path.is_file():
        return [path]
    found, walked = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        if os.path.realpath(folder) in walked:  # through a link
            inner.clear()
            continue
        walked.add(os.path.realpath(folder))
        in_tables = bool(minari_tables(Path(folder)))
        inner[:] = [] if in_tables else [name for name in inner if not name.startswith(".")]
        found += [Path(folder, name) for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
        found += [Path(folder)] if in_tables or vault.INDEX in names else []
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(12), str(file)))


def named_parts(path: str | os.PathLike[str]) -> list[Path]:
    if parts := parts_under(as_path(path, "dataset")):
        return parts
    raise UserError(f"There is no .h5 file, Minari dataset or Vault at or under {path}.")


def task_folder(root: Path, task: Task) -> Path:
    """Where our data of the task is, or else where it would be written.

    The user's own code goes by its digest, with which its folder is stamped. One with no stamp goes by its name.
    """
    usual = _named_folder(root, task, task.folder)
    if task.given_as is None:
        return usual
    stamps = sorted([*root.glob(f"[!.]*/{STAMP}"), *root.glob(f"[!.]*/[!.]*/{STAMP}")])
    stamped = [file.parent for file in stamps if file.read_bytes() == _stamp(task)]
    if stamped:
        return stamped[0]
    named = [_named_folder(root, task, task.folder_of(name)) for name in task.given_as.spellings()]
    unstamped = [folder for folder in named if folder.is_dir() and not (folder / STAMP).exists()]
    if unstamped:
        return unstamped[0]
    return root / f"{task.folder}-{task.given_as.marks().digest[:8]}" if usual.exists() else usual


def stamp_folder(folder: Path, task: Task) -> None:
    if task.given_as is not None and not (folder / STAMP).exists():
        with replacing(folder / STAMP) as partial:
            partial.write_bytes(_stamp(task))


def _stamp(task: Task) -> bytes:
    assert task.given_as is not None
    return f"{task.given_as.marks().digest}{plain_reward(task.reward_suffix)}\n".encode()


def _named_folder(root: Path, task: Task, name: str) -> Path:
    """In any layout. OG-MARL files its Vaults by source and by environment."""
    above = [root, *sorted(root.glob("[!.]*")), *(sorted(root.glob("[!.]*/[!.]*")) if name.endswith(".vlt") else ())]
    found = [folder / name for folder in above if (folder / name).is_dir()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} hold data of {task.name}. Set data.root to the one you mean.")
    return found[0] if found else root / name


def quality_of(data: DataConfig, task: Task) -> str:
    if isinstance(data.quality, dict) and task.name not in data.quality:
        raise UserError(f"data.quality names no quality for {task.name}.")
    return (data.quality[task.name] if isinstance(data.quality, dict) else data.quality).replace("_", "-")


def find_parts(data: DataConfig, task: Task) -> list[Path]:
    """Those of `data.paths`, or else of the configured quality in the first folder that has it; none if none does."""
    if task.name in data.paths:
        return _given_parts(data, task)
    return next(
        (parts for folder in _folders(data, task) if (parts := _of_quality(folder, quality_of(data, task)))), []
    )


def require_parts(data: DataConfig, task: Task) -> list[Path]:
    if parts := find_parts(data, task):
        return parts
    folders = list(_folders(data, task))
    if (
        not folders[0].exists()
        and (namesake := _named_folder(Path(data.root).expanduser(), task, task.folder)).exists()
    ):
        raise UserError(
            f"{namesake} was recorded when {task.name} had other code or data. Record anew with `lzero-marl collect` "
            "or, if the change does not matter, name the data in data.paths."
        )
    raise _no_such_quality(data, task, next((folder for folder in folders if folder.is_dir()), folders[0]))


def _folders(data: DataConfig, task: Task) -> Iterator[Path]:
    """Ours, and then those of other projects."""
    root, others = Path(data.root).expanduser(), [] if task.reward_suffix else task.other_folders
    yield task_folder(root, task)
    yield from (_named_folder(root, task, name) for name in [*others, *(f"{name}.vlt" for name in others)])


def _given_parts(data: DataConfig, task: Task) -> list[Path]:
    """A whole Vault has several qualities, so `data.quality` picks one."""
    path = Path(data.paths[task.name]).expanduser()
    if path.suffix != ".vlt" or not path.is_dir():
        return named_parts(path)
    if parts := _of_quality(path, quality_of(data, task)):
        return parts
    raise _no_such_quality(data, task, path)


def _of_quality(folder: Path, quality: str) -> list[Path]:
    """`medium-expert` may be those two folders."""
    spellings = {quality.lower(), VAULT_QUALITIES.get(quality) if folder.suffix == ".vlt" else None}
    chosen = [inner for inner in sorted(folder.glob("[!.]*")) if inner.name.lower().replace("_", "-") in spellings]
    parts = [part for inner in chosen for part in parts_under(inner)]
    if not parts and quality == "medium-expert":
        medium, expert = (_of_quality(folder, half) for half in ("medium", "expert"))
        return medium + expert if medium and expert else []
    return parts


def _no_such_quality(data: DataConfig, task: Task, folder: Path) -> UserError:
    present = ", ".join(sorted(other.name for other in folder.glob("[!.]*") if other.is_dir()))
    return UserError(
        f"There is no {quality_of(data, task)} data of {task.name} in {folder}{present and ', only '}{present}. "
        "Set data.root and data.quality, or data.paths, or record some with `lzero-marl collect`."
    )
