"""The suite's tables and plot, from its runs' scores."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from suite_tasks import METHODS, TASKS
from tabulate import tabulate

from lzero_marl.report import statistics

Rows = Sequence[dict[str, Any]]


def runs_of(rows: Rows, task: str, method: str | None = None) -> Rows:
    return [row for row in rows if row["task"] == task and method in (None, row["method"])]


def scaled(rows: Rows) -> Rows:
    """Each run with its `scaled` score and the `area` under its curve, where random is 0 and the best known is 1."""
    found = []
    for row in rows:
        alike = runs_of(rows, row["task"])
        random = np.mean([each["random"] for each in alike])
        means = [np.mean([each["score"] for each in runs_of(alike, row["task"], other["method"])]) for other in alike]
        span = max(TASKS[row["task"]].best, *means) - random
        steps, curve = np.array(row["curve"]).T
        found.append(
            row
            | {"scaled": (row["score"] - random) / span, "area": (np.trapz(curve, steps) / steps[-1] - random) / span}
        )
    return found


def mean_gain(ours: statistics.Table, theirs: statistics.Table) -> statistics.Estimate:
    """The difference of the means. Its interval resamples the tasks, and then each drawn task's seeds."""
    value, rng = statistics.mean(ours) - statistics.mean(theirs), np.random.default_rng(0)
    if min(map(len, [*ours, *theirs])) < 2:
        return statistics.Estimate(value)
    draws = statistics.RESAMPLES, len(ours)

    def resampled_means(table: statistics.Table) -> np.ndarray:  # [tasks, resamples, draws of a task]
        return np.array([rng.choice(scores, (*draws, len(scores))).mean(-1) for scores in table])

    drawn_tasks = rng.integers(len(ours), size=(1, *draws))
    gains = np.take_along_axis(resampled_means(ours) - resampled_means(theirs), drawn_tasks, 0)[0].mean(-1)
    return statistics.Estimate(value, *np.percentile(gains, [2.5, 97.5]))


def tables(rows: Rows) -> str:
    found = [scores_table(rows), summary_table(scaled(rows))]
    return "\n\n".join(tabulate(body, header, "github", disable_numparse=True) for header, body in found if body)


def scores_table(rows: Rows) -> tuple[list[str], list[list[str]]]:
    def cell(own: Rows) -> str:
        each = ", ".join(f"{row['score']:.3g}" for row in own) if len(own) > 1 else "one seed"
        return f"{mean_of(own, 'score'):.3g} ({each})" if own else ""

    def line(task: str) -> list[str]:
        planned, random = runs_of(rows, task, "planner"), mean_of(runs_of(rows, task), "random")
        cells = [cell(runs_of(rows, task, method)) for method in methods]
        unsearched = f"{mean_of(planned, 'unsearched'):.3g}" if planned else ""
        return [task, f"{TASKS[task].steps:,}", *cells, unsearched, f"{random:.3g}"]

    methods = methods_in(rows)
    return ["task", "steps", *methods, "the planner's prior alone", "random"], [line(task) for task in tasks_in(rows)]


def summary_table(rows: Rows) -> tuple[list[str], list[list[str]]]:
    """Over the tasks on which every method has run."""
    methods = methods_in(rows)
    tasks = [task for task in tasks_in(rows) if all(runs_of(rows, task, method) for method in methods)]

    def column(name: str, method: str) -> statistics.Table:
        return [np.array([row[name] for row in runs_of(rows, task, method)]) for task in tasks]

    def line(method: str) -> list[str]:
        compared = method != "planner" and "planner" in methods
        return [
            method,
            interval(statistics.estimate(statistics.interquartile_mean, column("scaled", method))),
            interval(statistics.estimate(statistics.mean, column("area", method))),
            interval(mean_gain(column("area", "planner"), column("area", method))) if compared else "",
        ]

    header = [f"over {len(tasks)} tasks", "IQM of scaled scores", "mean area", "the planner's gain in area"]
    return header, [line(method) for method in methods if tasks]


def tasks_in(rows: Rows) -> list[str]:
    return [task for task in TASKS if runs_of(rows, task)]


def methods_in(rows: Rows) -> list[str]:
    return [method for method in METHODS if any(row["method"] == method for row in rows)]


def mean_of(rows: Rows, column: str) -> float:
    return float(np.mean([row[column] for row in rows]))


def interval(found: statistics.Estimate) -> str:
    return f"{found.value:.2f}" + (" (one seed)" if found.low is None else f" ({found.low:.2f} to {found.high:.2f})")


def plot(rows: Rows, path: Path) -> None:
    """Each method's mean curve, in a band from its lowest seed to its highest."""
    tasks = tasks_in(rows)
    down, across = math.ceil(len(tasks) / 3), min(len(tasks), 3)
    figure, handles = Figure(figsize=(3.4 * max(across, 2), 2.8 * down + 0.4), layout="constrained"), {}
    for place, task in enumerate(tasks, 1):
        axes = figure.add_subplot(down, across, place)
        for number, method in enumerate(METHODS):
            if own := runs_of(rows, task, method):
                steps = np.array(own[0]["curve"])[:, 0]
                curves = np.array([np.interp(steps, *np.array(row["curve"]).T) for row in own])
                (handles[method],) = axes.plot(steps, curves.mean(0), f"C{number}")
                axes.fill_between(steps, curves.min(0), curves.max(0), color=f"C{number}", alpha=0.15, linewidth=0)
        axes.set(title=task, xlabel="team steps", ylabel="win rate" if TASKS[task].measure == "win_rate" else "return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=len(handles))
    figure.savefig(path, dpi=90)
