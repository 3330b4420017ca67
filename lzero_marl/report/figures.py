"""A report's figures. All that belongs to method i has an id that starts with `method{i}-`, so a page can hide it."""

import textwrap
from collections.abc import Sequence
from functools import partial
from itertools import count, product
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lzero_marl.report import statistics
from lzero_marl.report.findings import Finding, seeds
from lzero_marl.report.gathering import Method
from lzero_marl.report.reading import AXES, ROLES
from lzero_marl.report.scaling import Scales

STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "font.size": 9, "axes.grid": True, "grid.alpha": 0.3}
STYLE |= {"pdf.fonttype": 42}  # TrueType, since publishers refuse Type 3
COLUMNS, POINTS = 3, 200


class Painter:
    """Gives each method one colour in every figure."""

    def __init__(self, methods: Sequence[Method], scales: Scales) -> None:
        self.methods, self.scales, self._ids = methods, scales, count()

    def curves(self, axis: str) -> Figure:
        """A panel for each task's return, and for each of its metrics."""
        shown = sorted(
            {
                (task, measure != "return_mean", measure)
                for run in (run for method in self.methods for run in method.runs)
                for task in run.tasks
                for measure in ["return_mean", *run.metrics]
                if measure in run.means(task)
            }
        )
        figure, panels = _panels(len(shown))
        for (task, is_metric, measure), axes in zip(shown, panels, strict=False):
            for (i, method), role in product(enumerate(self.methods), ROLES):
                curves = [run.curve(task, axis, measure) for run in method.cells().get((role, task), [])]
                if curves := [curve for curve in curves if curve.size]:
                    self._mean_over_seeds(axes, i, curves, role)
            if not is_metric and (random := self.scales[task].random) is not None:
                axes.axhline(random, color="grey", linestyle=":", label=" random", gid=f"random-{next(self._ids)}")
            self._finish(axes, task, AXES[axis], _short(measure, 50) if is_metric else "mean return")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return figure

    def profiles(self) -> Figure:
        """One panel for each set of tasks, since only methods on the same tasks compare."""
        groups: dict[tuple[str, tuple[str, ...]], dict[int, list[np.ndarray]]] = {}
        for role in ROLES:
            for i, method in enumerate(self.methods):
                if scores := self.scales.scaled(method.scores(role)):
                    groups.setdefault((role, tuple(scores)), {})[i] = list(scores.values())
        figure, panels = _panels(len(groups))
        for ((role, tasks), tables), axes in zip(groups.items(), panels, strict=False):
            every = np.concatenate([scores for table in tables.values() for scores in table])
            margin = 0.05 * (np.ptp(every) or 1)
            levels = np.linspace(every.min() - margin, every.max() + margin, POINTS)
            for i, table in tables.items():
                shares = statistics.estimate(partial(statistics.profile, thresholds=levels), table)
                self._band(axes, i, levels, shares, f"{self.methods[i].name} ({_seeds(seeds(table))})")
            self._finish(axes, f"{role}: {', '.join(tasks)}", self.scales.unit, "share of runs above it")
        return figure

    def intervals(self, found: Sequence[Finding], label: str) -> Figure:
        figure = Figure(figsize=(9, 0.9 + 0.4 * len(found)), layout="constrained")
        axes, names = figure.subplots(), []
        for row, finding in enumerate(found):
            (value, low, high), i = finding.estimate, self.methods.index(finding.method)
            axes.plot(value, row, "o", **self._look(i))
            if low is not None:
                axes.plot([low, high], [row, row], linewidth=6, alpha=0.4, solid_capstyle="butt", **self._look(i))
            name = finding.method.name + (f" over {finding.against.name}" if finding.against else "")
            tasks = finding.tasks[0] if len(finding.tasks) == 1 else f"{len(finding.tasks)} tasks"
            names.append(f"{_short(name, 70)}\n{finding.role}, {tasks}, {_seeds(finding.seeds)}")
        axes.set_yticks(range(len(found)), names, fontsize=8)
        axes.set(xlabel=label, ylim=(max(len(found), 1) - 0.5, -0.5))
        return figure

    def _mean_over_seeds(self, axes: Any, i: int, curves: list[np.ndarray], role: str) -> None:
        """As far as the shortest goes. Longer runs go on as thin lines. What was only scored is a level line."""
        label = f"{self.methods[i].name} ({_seeds(len(curves))}{', unseen' * (role == 'unseen')})"
        if self.methods[i].is_level:
            level = np.mean([y[-1] for _, y in curves])
            axes.axhline(level, linestyle="-.", label=f" {_short(label, 70)}", **self._look(i))
            return
        end = min(x[-1] for x, _ in curves)
        grid = np.unique(np.minimum(np.concatenate([x for x, _ in curves]), end))
        grid = grid if len(grid) <= POINTS else np.linspace(grid[0], end, POINTS)
        heights = np.array([np.interp(grid, *curve) for curve in curves])
        self._band(axes, i, grid, mean_curve(heights), label, dashed=role == "unseen")
        for x, y in curves:
            beyond = np.concatenate([[end], x[x > end]])
            axes.plot(beyond, np.interp(beyond, x, y), linewidth=0.5, **self._look(i))

    def _look(self, i: int) -> dict[str, Any]:
        return {"color": f"C{i % 10}", "gid": f"method{i}-{next(self._ids)}"}

    def _band(self, axes: Any, i: int, x: np.ndarray, y: statistics.Estimate, label: str, dashed: bool = False) -> None:
        marks = {"marker": "o" if len(x) == 1 else " xs^v"[i // 10 % 5], "markevery": max(len(x) // 10, 1)}
        axes.plot(
            x, y.value, linestyle="--" if dashed else "-", label=f" {_short(label, 70)}", **marks, **self._look(i)
        )
        if y.low is not None:
            axes.fill_between(x, y.low, y.high, alpha=0.2, linewidth=0, **self._look(i))

    def _finish(self, axes: Any, title: str, across: str, up: str) -> None:
        axes.set(title=textwrap.fill(_short(title, 150), 55), xlabel=across, ylabel=up)
        axes.title.set_fontsize(9)
        legend, lines = axes.legend(fontsize=7), axes.get_legend_handles_labels()[0]
        legend.set_in_layout(False)
        for line, *parts in zip(lines, legend.get_texts(), legend.get_lines(), strict=True):
            for part in parts:
                part.set_gid(f"{line.get_gid()}-{next(self._ids)}")


def mean_curve(curves: np.ndarray) -> statistics.Estimate:
    """Of [seeds, points]. Whole curves are resampled."""
    return statistics.estimate(lambda table: curves[table[0]].mean(-2), [np.arange(len(curves))])


def _panels(number: int) -> tuple[Figure, list[Any]]:
    columns, rows = max(min(number, COLUMNS), 1), max(-(-number // COLUMNS), 1)
    figure = Figure(figsize=(4.4 * columns, 3.4 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(number)]


def _seeds(number: int | str) -> str:
    return f"{number} seed{'s' * (str(number) != '1')}"


def _short(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
