"""A report's curves and scores as marl-eval's JSON: {role: {task: {method: {seed: ...}}}}.

marl-eval reads `step_N` of every run under one role as the same moment, so they all share one axis.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.report.gathering import Method
from lzero_marl.report.reading import AXES, ROLES, Run
from lzero_marl.utils.outputs import output

POINTS = 21


class Axis(NamedTuple):
    name: str  # team steps, or updates if no run took a step
    shortest: float  # of the runs that moved along it
    longest: float


def write(path: Path, methods: Sequence[Method]) -> None:
    """marl-eval takes no comma in a method's name, and ignores its case."""
    tree: dict[str, Any] = {}
    taken: set[str] = set()
    axes = {role: _axis(methods, role) for role in ROLES}
    is_cut = any("cut_rate" in run.means(task) for method in methods for run in method.runs for task in run.tasks)
    measures = {"return": "return_mean"} | ({"cut_rate": "cut_rate"} if is_cut else {})  # the same for every run
    for method in methods:
        name = method.name.replace(",", ";")
        while name.lower() in taken:
            name += "'"
        taken.add(name.lower())
        for (role, task), runs in method.cells().items():
            by_seed = {f"seed_{run.seed}": _steps(run, task, axes[role], measures) for run in runs}
            tree.setdefault(role, {}).setdefault(task, {})[name] = by_seed
    with output(path) as partial:
        partial.write_text(json.dumps(tree) + "\n")


def caveats(methods: Sequence[Method]) -> Iterator[str]:
    for role in ROLES:
        if (axis := _axis(methods, role)).longest > axis.shortest:
            yield (
                f"In the export for marl-eval, the curves on {role} tasks end with the shortest run, at "
                f"{axis.shortest:,.0f} {AXES[axis.name]}. The longest took {axis.longest:,.0f}, and each final "
                "score is of a whole run."
            )


def _axis(methods: Sequence[Method], role: str) -> Axis:
    played = [(run, task) for method in methods for run in method.runs for task in run.tasks if run.role(task) == role]
    for name in ("env_step", "train_iter"):
        if ends := [end for run, task in played if (end := run.curve(task, name)[0, -1])]:
            return Axis(name, min(ends), max(ends))
    return Axis("env_step", 0, 0)


def _steps(run: Run, task: str, axis: Axis, measures: Mapping[str, str]) -> dict[str, Any]:
    """The curves at evenly spaced points, and then the score. A run that never moved along the axis is level."""
    curves = {name: run.curve(task, axis.name, measure) for name, measure in measures.items()}
    steps = {
        f"step_{i}": {"step_count": int(count)}
        | {name: [float(np.interp(count, *own))] for name, own in curves.items()}
        for i, count in enumerate(np.linspace(0, axis.shortest, POINTS).round(), 1)
    }
    final = {name: [run.means(task).get(measure, 0.0)] for name, measure in measures.items()}
    return steps | {"absolute_metrics": final | ({"return": run.held_out.tasks[task].returns} if run.held_out else {})}
