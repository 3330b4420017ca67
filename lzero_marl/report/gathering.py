"""Groups runs into methods."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.report.reading import Run, read_run, run_folders
from lzero_marl.report.same_tasks import unify_names
from lzero_marl.runs import FREE_KEYS

_VARIES = (*FREE_KEYS, "seed", "env.tasks", "run.init")  # among the runs of one config


@dataclass(eq=False)
class Method:
    name: str
    runs: list[Run]

    @property
    def tags(self) -> list[str]:
        return sorted({tag for run in self.runs for tag in run.tags})

    @property
    def is_level(self) -> bool:
        """Whether it was only scored, and so has no curve and no budget."""
        return all(run.player for run in self.runs)

    def cells(self) -> dict[tuple[str, str], list[Run]]:
        """The runs by role and task."""
        cells: dict[tuple[str, str], list[Run]] = {}
        for run in self.runs:
            for task in run.tasks:
                cells.setdefault((run.role(task), task), []).append(run)
        return dict(sorted(cells.items()))

    def scores(self, role: str) -> dict[str, np.ndarray]:
        cells = self.cells().items()
        return {task: np.array([run.score(task) for run in runs]) for (kind, task), runs in cells if kind == role}


class Gathered(NamedTuple):
    methods: list[Method]
    skipped: dict[Path, str]  # with the reason
    spellings: dict[str, str]  # the name that a task has here, by each that it has in the runs


def gather(folders: Iterable[Path], tags: Sequence[str] = (), names: Mapping[Path, str] | None = None) -> Gathered:
    """`names` gives the runs under some of the folders a method, in place of their own `run.method`."""
    runs, skipped = _read(folders, names or {})
    if not (chosen := [run for run in runs if not tags or set(tags) & set(run.tags)]):
        known = ", ".join(sorted({tag for run in runs for tag in run.tags})) or "none"
        raise UserError(f"No run has the tag {' or '.join(tags)}. Their tags are: {known}.")
    spellings = unify_names(chosen)
    chosen = _without_duplicates(chosen, skipped)
    named = grouped([run for run in chosen if _given_name(run)], _given_name)
    methods = [Method(_given_name(group[0]), group) for group in named]
    methods += [Method(_name(group), group) for group in _alike([run for run in chosen if not _given_name(run)])]
    repeats = Counter(method.name for method in methods)
    for method in methods[len(named) :]:
        method.name += f" ({method.runs[0].folder})" if repeats[method.name] > 1 else ""
    return Gathered(methods, skipped, spellings)


def identity(run: Run) -> str:
    """The same for runs that differ only in seed, tasks and budget."""
    fixed = {name: value for name, value in run.config.items() if name not in _VARIES}
    return json.dumps([fixed, run.config["stages"], bool(run.config["run.init"])], sort_keys=True, default=str)


def grouped(runs: Iterable[Run], by: Callable[[Run], Any]) -> list[list[Run]]:
    groups: dict[Any, list[Run]] = {}
    for run in runs:
        groups.setdefault(by(run), []).append(run)
    return list(groups.values())


def _read(folders: Iterable[Path], names: Mapping[Path, str]) -> tuple[list[Run], dict[Path, str]]:
    found: dict[Path, Path] = {}
    methods, runs, skipped = dict[Path, str](), [], {}
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
        if not (inside := {path.resolve(): path for path in run_folders(folder)}):
            skipped[folder] = "It holds no run."
        found |= inside
        methods |= dict.fromkeys(inside, names[folder]) if folder in names else {}
    for place, path in found.items():
        try:
            runs.append(read_run(path))
        except (UserError, OSError) as error:
            skipped[path] = str(error)
        else:
            runs[-1].config["run.method"] = methods.get(place, runs[-1].config["run.method"])
    if not runs:
        raise UserError(
            " ".join(["There are no runs to report.", *(f"{path}: {why}" for path, why in skipped.items())])
        )
    return runs, skipped


def _given_name(run: Run) -> str:
    return str(run.config["run.method"] or "")


def _without_duplicates(runs: list[Run], skipped: dict[Path, str]) -> list[Run]:
    """A named method has a seed once on each task, and any other run counts once however often it was copied."""
    first: dict[Any, Run] = {}
    for run in sorted(runs, key=lambda run: -run.curve(run.tasks[0], "train_iter")[0, -1]):  # the longest counts
        results = [run.curve(task, "train_iter").tolist() for task in run.tasks]
        method = _given_name(run) or repr([identity(run), run.in_sweep and run.name, results])
        places = [(method, run.seed, run.role(task), task) for task in run.tasks]
        if same := next((first[place] for place in places if place in first), None):
            skipped[run.folder] = f"It is a duplicate of {same.folder}: the same method, seed and task."
        else:
            first |= dict.fromkeys(places, run)
    return [run for run in runs if run.folder not in skipped]


def _alike(runs: list[Run]) -> list[list[Run]]:
    """Runs whose configs differ only in seed, tasks and budget are one method, unless a sweep names them apart."""
    groups = grouped(runs, lambda run: run.name if run.in_sweep else identity(run))
    for distinction in (identity, lambda run: run.name, lambda run: run.folder.parent, lambda run: run.folder):
        groups = [part for group in groups for part in (grouped(group, distinction) if _mixed(group) else [group])]
    return groups


def _mixed(runs: list[Run]) -> bool:
    """Whether these cannot be seeds of one method: their configs differ, or a seed comes twice on a task."""
    played = [(run.seed, task) for run in runs for task in run.tasks]
    return len(set(played)) < len(played) or len(set(map(identity, runs))) > 1


def _name(runs: list[Run]) -> str:
    names = list(dict.fromkeys(run.name for run in runs))
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
