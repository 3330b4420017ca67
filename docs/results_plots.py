"""Draws the docs' plots from the raw scores in results/: `python docs/results_plots.py`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from raw_scores import CLOCKED, DOCS, grouped, raw


def save(figure: Figure, name: str) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.title.set_fontsize(10)
    figure.savefig(DOCS / "plots" / f"{name}.png", dpi=80)


def draw_seeds(axes: Axes, methods: dict[str, list[np.ndarray]]) -> None:
    """A line for each seed's points [2, evaluations], in its method's colour."""
    for colour, (method, curves) in enumerate(methods.items()):
        lines = [axes.plot(*curve, color=f"C{colour}", linewidth=1.2)[0] for curve in curves]
        lines[0].set_label(f"{method} ({len(curves)} seeds)" if len(curves) > 1 else f"{method} (one seed)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(fontsize=8)


def draw_sweep(name: str, title: str) -> None:
    """The evaluations during training."""
    figure = Figure(figsize=(5.5, 3.3), layout="constrained")
    experiments = grouped(raw(name).values(), "experiment").items()
    axes = figure.add_subplot(title=title, xlabel="team steps", ylabel="mean return")
    draw_seeds(axes, {each: [np.array(trial["curve"]).T for trial in trials] for each, trials in experiments})
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    save(figure, name)


def draw_clock() -> None:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    methods = grouped((row for row in raw("clock").values() if row["layout"] == "cramped_room"), "method").items()
    for column, across in enumerate(("team steps", "CPU seconds")):
        axes = figure.add_subplot(1, 2, column + 1, title="Overcooked, the cramped room", xlabel=across, ylabel="score")
        curves = {CLOCKED[name]: [np.array(run["curve"]).T[[column, 2]] for run in runs] for name, runs in methods}
        draw_seeds(axes, curves)
    save(figure, "clock")


def draw_thinking() -> None:
    figure = Figure(figsize=(5.5, 3.3), layout="constrained")
    battles = [row for row in raw("thinking").values() if row["task"] == "smax:5m_vs_6m"]
    budgets = grouped((row for row in battles if row["budget"] is not None), "budget")
    axes, wins = figure.subplots(), [np.mean([row["win_rate"] for row in rows]) for rows in budgets.values()]
    axes.plot([str(budget or "none") for budget in budgets], wins, "o-")
    seeds = f"{len(budgets[0])} seeds" if len(budgets[0]) > 1 else "one seed"
    title = f"SMAX 5m_vs_6m, centralised, using the simulator ({seeds})"
    axes.set(title=title, xlabel="simulator steps for each decision", ylabel="share of battles won", ylim=(0, 1))
    save(figure, "thinking")


if __name__ == "__main__":
    draw_sweep("gobigger", "GoBigger t2p2, against bots")
    draw_clock()
    draw_thinking()
