"""`curves.png`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lzero_marl.utils.outputs import output


def save_curves(path: Path, rows: Sequence[dict[str, Any]], trained: Sequence[str], offline: bool) -> None:
    """Evaluation returns, the losses, and value against target."""
    figure = Figure(figsize=(14, 4), layout="constrained")
    returns, losses, values = figure.subplots(1, 3)
    evals, updates = ([row for row in rows if row["kind"] == kind] for kind in ("eval", "train"))
    axis, label = ("train_iter", "updates") if offline else ("env_step", "team steps")
    for task in dict.fromkeys(row["task"] for row in evals):
        points = [(row[axis], row["return_mean"]) for row in evals if row["task"] == task]
        style, legend = (".-", task) if task in trained else (".--", f"{task} (unseen)")
        returns.plot(*zip(*points, strict=True), style, label=legend)
    steps = [row[axis] for row in updates]
    for name in updates[0] if updates else ():
        series = [row.get(name) for row in updates]
        if name.endswith("_loss") and any(series):
            losses.semilogy(steps, series, label=name.removesuffix("_loss"))
        elif name in ("value", "target_value", "value_error"):
            values.plot(steps, series, label=name.replace("_", " "))
    for axes, title in [(returns, "Evaluation return"), (losses, "Losses"), (values, "Value against target")]:
        axes.set(title=title, xlabel=label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if axes.lines:
            legend = axes.legend(axes.lines, [line.get_label() for line in axes.lines], fontsize=8)
            for name in legend.get_texts():
                name.set_parse_math(False)
    with output(path) as partial, warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figure.savefig(partial, format="png", dpi=100)
