"""`curves.png`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lzero_marl.utils.outputs import output

COLUMNS = 3


def save_curves(
    path: Path, rows: Sequence[dict[str, Any]], trained: Sequence[str], offline: bool, metrics: Sequence[str] = ()
) -> None:
    """Evaluation returns, the losses, value against target, and below them the user's own metrics."""
    count = 3 + len(metrics)
    lines = -(-count // COLUMNS)
    figure = Figure(figsize=(14, 4 * lines), layout="constrained")
    returns, losses, values, *own = (figure.add_subplot(lines, COLUMNS, place + 1) for place in range(count))
    evals, updates = ([row for row in rows if row["kind"] == kind] for kind in ("eval", "train"))
    axis, label = ("train_iter", "updates") if offline else ("env_step", "team steps")
    for task in dict.fromkeys(row["task"] for row in evals):
        style, legend = (".-", task) if task in trained else (".--", f"{task} (unseen)")
        for axes, measure in zip([returns, *own], ["return_mean", *metrics], strict=True):
            if points := [(row[axis], row[measure]) for row in evals if row["task"] == task and measure in row]:
                axes.plot(*zip(*points, strict=True), style, label=legend)
    steps = [row[axis] for row in updates]
    for name in updates[0] if updates else ():
        series: list[Any] = [row.get(name) for row in updates]
        if name.endswith("_loss") and any(series):
            losses.semilogy(steps, series, label=name.removesuffix("_loss"))
        elif name in ("value", "target_value", "value_error"):
            values.plot(steps, series, label=name.replace("_", " "))
    titles = "Evaluation return", "Losses", "Value against target", *metrics
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set_title(title, parse_math=False)
        axes.set_xlabel(label)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        if axes.lines:
            legend = axes.legend(axes.lines, [str(line.get_label()) for line in axes.lines], fontsize=8)
            for text in legend.get_texts():
                text.set_parse_math(False)
    with output(path) as partial, warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figure.savefig(partial, format="png", dpi=100)
