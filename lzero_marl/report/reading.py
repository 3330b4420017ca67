"""Finds run folders and reads them, without their environments or code."""

import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.config import Config
from lzero_marl.config.files import merged, read_yaml
from lzero_marl.config.keys import key_names
from lzero_marl.errors import UserError
from lzero_marl.migrations import learner_of
from lzero_marl.runs.folders import AUDITION, config_values, is_held
from lzero_marl.runs.identities import read_digests
from lzero_marl.runs.scores import Scores, cut_note, read_scores
from lzero_marl.runs.trials import FILE, read_status

AXES = {"env_step": "team steps", "train_iter": "updates", "seconds": "seconds"}
ROLES = ("trained", "unseen")
KEYS = tuple(key_names(Config))
MARKS = {"metrics.jsonl", "config.yaml", FILE}  # of a run folder


@dataclass(eq=False)
class Run:
    folder: Path
    name: str
    config: dict[str, Any]  # by dotted key
    in_sweep: bool
    evaluations: dict[str, list[dict[str, Any]]]  # by task
    held_out: Scores | None
    notes: list[str]
    digests: dict[str, str]  # of the user's own environments and functions, by name

    @property
    def seed(self) -> str:
        return str(self.config["seed"])

    @property
    def tags(self) -> list[str]:
        return _texts(self.config["run.tags"])

    @property
    def tasks(self) -> list[str]:
        return list(self.held_out.tasks if self.held_out else self.evaluations)

    @property
    def player(self) -> str:
        """Whose scores it holds, if `eval` wrote it and nothing trained there."""
        return self.held_out.player if self.held_out else ""

    @property
    def metrics(self) -> list[str]:
        return _texts(self.config["env.metrics"])

    @property
    def checkpoint(self) -> str:
        """Whose scores it has."""
        return self.held_out.checkpoint if self.held_out else "the last checkpoint, in its evaluation during training"

    def means(self, task: str) -> dict[str, float]:
        """With no closing table, the last evaluation: the best would be picked by the number that it reports."""
        return self.held_out.tasks[task].means if self.held_out else self.evaluations[task][-1]

    def score(self, task: str) -> float:
        return self.means(task)["return_mean"]

    def basis(self, task: str) -> str:
        """Whose score it is, and whether its episodes were whole."""
        return "; ".join(filter(None, [self.checkpoint, cut_note(self.means(task))]))

    def role(self, task: str) -> str:
        tuned = self.config["online.tasks"] if "online" in _texts(self.config["stages"]) else []
        trained = _texts(self.config["env.tasks"]) + _texts(tuned)
        return ROLES[task in _texts(self.config["env.eval_tasks"]) and task not in trained]

    def curve(self, task: str, axis: str, measure: str = "return_mean") -> np.ndarray:
        """[2, points], from the last stage that trained. A task that was only scored has one point."""
        every = self.evaluations.get(task) or [dict.fromkeys(AXES, 0) | self.means(task)]
        rows = [row for row in every if row.get("stage") != "zero_shot"] or every
        rows = [row for row in rows if row.get("stage") == rows[-1].get("stage")]
        points = {row[axis]: row.get(measure, 0.0) for row in rows if measure in row or measure == "cut_rate"}
        return np.array(sorted(points.items()), float).reshape(-1, 2).T


def run_folders(folder: Path) -> Iterator[Path]:
    """Those anywhere inside, and empty folders, which may be runs that never started."""
    for path, inside, files in os.walk(folder, followlinks=True):
        looped = any(parent.resolve() == Path(path).resolve() for parent in Path(path).parents if parent != Path())
        is_run = bool(MARKS & set(files)) or not (inside or set(files) - {".lock"})
        inside[:] = [] if is_run or looped else sorted(name for name in inside if not name.startswith("."))
        if is_run:
            yield Path(path)


def read_run(folder: Path) -> Run:
    """Refuses, with the reason, one that cannot be reported."""
    if is_held(folder):
        raise UserError("It is still running.")
    name = re.sub(r"[_-]?seed_?\d+$", "", folder.absolute().name) or folder.absolute().parent.name
    if noted := read_status(folder):
        if noted.status != "finished":
            raise UserError(f"It failed: {noted.error}" if noted.error else "Its trial is unfinished.")
        point = [f"{key}={value}" for key, value in noted.grid.items() if not key.startswith("env.tasks")]
        name = " ".join([noted.experiment, *point])
    if not MARKS & {path.name for path in folder.iterdir()}:
        raise UserError("It is empty.")
    stored, notes = {"format_version": 1} | read_yaml(folder / "config.yaml"), list[str]()
    config = dict(_dotted(merged(asdict(Config()), config_values("It", stored)))) | {"learner": learner_of(stored)}
    if missing := [key for key in KEYS if key not in config]:
        raise UserError(f"Its config.yaml is damaged at {missing[0]}.")
    run = Run(
        folder,
        name,
        config,
        noted is not None,
        _evaluations(folder / "metrics.jsonl", notes),
        read_scores(folder),
        notes,
        read_digests(folder),
    )
    config["player"] = run.player
    if auditions := _evaluations(folder / AUDITION / "metrics.jsonl", []):
        steps = max(rows[-1]["env_step"] for rows in auditions.values())
        notes.append(f"{steps:,} more team steps, which no curve shows, decided whether to imitate its player.")
    if not run.tasks:
        raise UserError(" ".join(["It has no evaluation.", *notes]))
    return run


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
        is_section = isinstance(value, dict) and prefix + name not in KEYS
        yield from _dotted(value, f"{prefix}{name}.") if is_section else [(prefix + name, value)]


def _texts(value: Any) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []
