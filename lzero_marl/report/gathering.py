"""Finds run folders, whole or not, and groups the seeds of each method."""

import json
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.config import Config, released
from lzero_marl.config.files import merged, read_yaml
from lzero_marl.errors import UserError
from lzero_marl.runs import FREE_KEYS
from lzero_marl.runs.trials import FILE, read_record

AXES = {"env_step": "team steps", "train_iter": "updates", "seconds": "seconds"}
ROLES = ("trained", "unseen")
_VARIES = (*FREE_KEYS, "seed", "env.tasks", "run.init", "format_version")  # among the runs of one method


@dataclass
class Run:
    folder: Path
    name: str
    config: dict[str, Any]  # by dotted key
    in_sweep: bool
    status: str  # "" unless a sweep knows it as unfinished or failed
    evaluations: dict[str, list[dict[str, Any]]]  # by task
    notes: list[str]

    @property
    def seed(self) -> str:
        return str(self.config["seed"])

    @property
    def tags(self) -> list[str]:
        return _texts(self.config["run.tags"])

    @property
    def counts(self) -> bool:
        """A failed run's scores are shown, and enter no statistic."""
        return bool(self.evaluations) and not self.status.startswith("failed")

    def score(self, task: str) -> float:
        """The last evaluation, since the best would be picked by the number that it reports."""
        return self.evaluations[task][-1]["return_mean"]

    def role(self, task: str) -> str:
        tuned = self.config["online.tasks"] if self.evaluations[task][-1].get("stage") == "online" else []
        trained = _texts(self.config["env.tasks"]) + _texts(tuned)
        return ROLES[task in _texts(self.config["env.eval_tasks"]) and task not in trained]

    def curve(self, task: str, axis: str) -> np.ndarray:
        """[2, points], from the last stage that trained."""
        rows = [row for row in self.evaluations[task] if row.get("stage") != "zero_shot"] or self.evaluations[task]
        points = {row[axis]: row["return_mean"] for row in rows if row.get("stage") == rows[-1].get("stage")}
        return np.array(sorted(points.items()), float).T


@dataclass(eq=False)
class Method:
    name: str
    runs: list[Run]

    @property
    def tags(self) -> list[str]:
        return sorted({tag for run in self.runs for tag in run.tags})

    def cells(self) -> dict[tuple[str, str], list[Run]]:
        """The runs that count, by role and task."""
        cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            for task in run.evaluations if run.counts else ():
                cells.setdefault((run.role(task), task), []).append(run)
        return dict(sorted(cells.items()))

    def scores(self, role: str) -> dict[str, np.ndarray]:
        cells = self.cells().items()
        return {task: np.array([run.score(task) for run in runs]) for (kind, task), runs in cells if kind == role}


def gather(folders: Iterable[Path], tags: Sequence[str] = ()) -> list[Method]:
    """Runs whose configs differ only in seed, tasks and budget are one method, unless a sweep names them apart."""
    found: dict[Path, Path] = {}
    for folder in folders:
        if not (inside := list(_run_folders(folder))):
            raise UserError(f"There are no runs in {folder}." if folder.is_dir() else f"There is no folder {folder}.")
        found |= {path.resolve(): path for path in inside}
    runs = [_read_run(path) for path in found.values()]
    if not (chosen := [run for run in runs if not tags or set(tags) & set(run.tags)]):
        known = ", ".join(sorted({tag for run in runs for tag in run.tags})) or "none"
        raise UserError(f"No run has the tag {' or '.join(tags)}. Their tags are: {known}.")
    groups = _grouped(chosen, lambda run: run.name if run.in_sweep else _identity(run))
    for distinction in (_identity, lambda run: run.name, lambda run: run.folder.parent, lambda run: run.folder):
        groups = [part for group in groups for part in (_grouped(group, distinction) if _mixed(group) else [group])]
    methods = [Method(_name(group), group) for group in groups]
    repeats = Counter(method.name for method in methods)
    for method in methods:
        method.name += f" ({method.runs[0].folder})" if repeats[method.name] > 1 else ""
    return methods


def _run_folders(folder: Path) -> Iterator[Path]:
    for path, inside, files in os.walk(folder, followlinks=True):
        looped = any(parent.resolve() == Path(path).resolve() for parent in Path(path).parents if parent != Path())
        is_run = bool({"metrics.jsonl", FILE} & set(files))
        inside[:] = [] if is_run or looped else sorted(name for name in inside if not name.startswith("."))
        if is_run:
            yield Path(path)


def _read_run(folder: Path) -> Run:
    """It reads what it can, and never needs the run's environment or code."""
    notes: list[str] = []
    values, record = {}, read_record(folder)
    name = re.sub(r"[_-]?seed_?\d+$", "", folder.absolute().name) or folder.absolute().parent.name
    if record:
        point = [f"{key}={value}" for key, value in record.grid.items() if not key.startswith("env.tasks")]
        name, values = " ".join([record.experiment, *point]), {"seed": record.seed, "run.tags": record.tags}
    try:
        values = merged(merged({}, values), released.upgraded(read_yaml(folder / "config.yaml")))
    except UserError as error:
        notes += [] if record and not (folder / "config.yaml").exists() else [str(error)]
    status = "" if not record or record.status == "finished" else f"{record.status}: {record.error}".removesuffix(": ")
    config = dict(_dotted(merged(asdict(Config()), values)))
    evaluations = _evaluations(folder / "metrics.jsonl", notes)
    return Run(folder, name, config, record is not None, status, evaluations, notes)


def _evaluations(path: Path, notes: list[str]) -> dict[str, list[dict[str, Any]]]:
    tasks: dict[str, list[dict[str, Any]]] = {}
    lines, damaged = path.read_bytes().splitlines() if path.exists() else [], []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (row := json.loads(line))["kind"] == "eval":
                if not all(math.isfinite(row[name]) for name in ("return_mean", *AXES)):
                    raise ValueError
                tasks.setdefault(str(row["task"]), []).append(row)
        except (ValueError, LookupError, TypeError):
            damaged.append(number)
    if damaged[-1:] == [len(lines)]:
        notes.append(f"The last line of metrics.jsonl, {damaged.pop()}, is half-written or damaged, and was skipped.")
    if damaged:
        notes.append(f"Damaged lines of metrics.jsonl were skipped: {len(damaged)}, from line {damaged[0]} on.")
    return tasks


def _dotted(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        yield from _dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _texts(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def _identity(run: Run) -> str:
    fixed = {name: value for name, value in run.config.items() if name not in _VARIES}
    return repr([sorted(fixed.items()), run.config["stages"], bool(run.config["run.init"])])


def _mixed(runs: list[Run]) -> bool:
    """Whether these cannot be seeds of one method: their configs differ, or a seed comes twice on a task."""
    played = [(run.seed, task) for run in runs for task in run.evaluations]
    return len(set(played)) < len(played) or len({_identity(run) for run in runs if run.evaluations}) > 1


def _grouped(runs: list[Run], by: Callable[[Run], Any]) -> list[list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(by(run), []).append(run)
    return list(groups.values())


def _name(runs: list[Run]) -> str:
    names = list(dict.fromkeys(run.name for run in runs))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
