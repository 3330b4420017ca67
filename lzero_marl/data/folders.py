"""Datasets as folders: `[<env>/]<task>/<quality>/<run>/part_<k>.h5`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.config import DataConfig
from lzero_marl.data.episodes import Episodes, joined
from lzero_marl.data.reading import read_part
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task


def parts_under(path: Path) -> list[Path]:
    """The file itself, or a folder's `.h5` files in natural order. Hidden ones, such as macOS adds, are left out."""
    if path.is_file():
        return [path]
    found, walked = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        if os.path.realpath(folder) in walked:  # through a link
            inner.clear()
            continue
        walked.add(os.path.realpath(folder))
        inner[:] = [name for name in inner if not name.startswith(".")]
        found += [Path(folder, name) for name in names if name.lower().endswith(".h5") and not name.startswith(".")]
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(12), str(file)))


def task_folder(root: Path, task: Task) -> Path:
    """Where the task's data is, in either layout, or else where it would be written."""
    name = task.folder
    found = [folder for folder in [root / name, *sorted(env / name for env in root.glob("[!.]*"))] if folder.is_dir()]
    if len(found) > 1:
        raise UserError(f"Both {found[0]} and {found[1]} hold data of {task.name}. Set data.root to the one you mean.")
    return found[0] if found else root / name


def quality_of(data: DataConfig, task: Task) -> str:
    if isinstance(data.quality, dict) and task.name not in data.quality:
        raise UserError(f"data.quality names no quality for {task.name}.")
    return (data.quality[task.name] if isinstance(data.quality, dict) else data.quality).replace("_", "-")


def find_parts(data: DataConfig, task: Task) -> list[Path]:
    """The parts of the configured quality; none if there are none. `medium-expert` may be those two folders."""
    folder, quality = task_folder(Path(data.root).expanduser(), task), quality_of(data, task)
    spellings = dict.fromkeys([quality, quality.replace("-", "_")])
    parts = [part for spelling in spellings for part in parts_under(folder / spelling)]
    if not parts and quality == "medium-expert":
        halves = [parts_under(folder / half) for half in ("medium", "expert")]
        parts = halves[0] + halves[1] if all(halves) else []
    return parts


def require_parts(data: DataConfig, task: Task) -> list[Path]:
    if parts := find_parts(data, task):
        return parts
    folder = task_folder(Path(data.root).expanduser(), task)
    present = ", ".join(sorted(other.name for other in folder.glob("[!.]*") if other.is_dir()))
    raise UserError(
        f"There is no {quality_of(data, task)} data of {task.name} in {folder}{present and ', only '}{present}. "
        "Set data.root and data.quality, or record some with `lzero-marl collect`."
    )


def read_parts(parts: Sequence[Path], task: Task | None = None) -> Iterator[Episodes]:
    empty = True
    for part in parts:
        for block in read_part(part, task):
            empty = False
            yield block
    if empty:
        raise UserError(f"{parts[0]}: 'filled' marks no steps.")


def load_episodes(parts: Sequence[Path], task: Task, most: int | None = None) -> Episodes:
    """All the episodes, or `most` of them spread evenly over the parts, so that a mixed set stays mixed."""
    blocks = list(read_parts(parts, task))
    if len({block.features.shape[1] for block in blocks}) > 1:  # ours beside theirs
        blocks = [block._replace(features=block.features[:, :0]) for block in blocks]
    episodes = joined(blocks)
    count = len(episodes.starts)
    return episodes if most is None or most >= count else episodes.pick(np.arange(most) * count // most)


def named_parts(path: str | os.PathLike[str]) -> list[Path]:
    if parts := parts_under(Path(path).expanduser()):
        return parts
    raise UserError(f"There is no .h5 file at or under {path}.")


def data_info(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`episodes`, `steps`, `return_mean`, `agents` and `actions`, of a file or of all the files under a folder."""
    episodes, steps, total, shapes = 0, 0, 0.0, set()
    for block in read_parts(named_parts(path)):
        episodes += len(block.starts)
        steps += int(np.count_nonzero(block.steps))
        total += float(block.returns.sum())
        shapes.add((*block.legal.shape[1:], block.obs.shape[2]))
    if len(shapes) > 1:
        raise UserError(
            f"{path} holds several tasks, with (agents, actions, obs) of {sorted(shapes)}. Name one's folder."
        )
    ((agents, actions, _),) = shapes
    return {"episodes": episodes, "steps": steps, "return_mean": total / episodes, "agents": agents, "actions": actions}
