"""The planner against itself with no search, independent Q and QMIX, with the same encoder, steps and updates.

    python benchmarks/suite.py                                  # all but the held-out tasks
    python benchmarks/suite.py --tasks spread-3 --methods planner qmix --seeds 0
    python benchmarks/suite.py --report                         # only the tables and the plot

It resumes, and several processes can share the work. Each run's last checkpoint plays 200 episodes that training never
saw, and its scores go to results/suite.json. A run that has scores there is skipped. To measure again, or with
KEY=VALUE settings, name another --out: the scores then stay there.
"""

import argparse
import json
import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from keeping import RESULTS, keep
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from tabulate import tabulate

from lzero_marl import train
from lzero_marl.config.files import merged, parse_settings
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.report import statistics
from lzero_marl.runs.metrics import read_metrics

EPISODES, CURVE_EPISODES, CURVE_POINTS, TEST_SEED = 200, 32, 8, 2024
OUT, PLOT = Path("runs/suite"), RESULTS.parent / "docs/plots/suite.png"
Rows = Sequence[dict[str, Any]]


class Entry(NamedTuple):
    family: str  # of the zoo's configs
    task: str
    steps: int
    best: float = -math.inf  # the best possible or known score; a better mean in the suite takes its place
    measure: str = "return_mean"


TASKS = {
    "foraging-8x8": Entry("lbf", "Foraging-8x8-2p-2f-coop-v3", 16_000, 1.0),
    "foraging-15x15": Entry("lbf", "Foraging-15x15-3p-5f-v3", 96_000, 1.0),
    "spread-3": Entry("spread", "spread-3", 32_000, -25.5),  # QMIX after 128,000 steps
    "spread-5": Entry("spread", "spread-5", 48_000),
    "3m": Entry("smac", "smax:3m", 48_000, 1.0, "win_rate"),
    "2s3z": Entry("smac", "smax:2s3z", 48_000, 1.0, "win_rate"),
    "speaker-listener": Entry("spread", "mpe2.simple_speaker_listener_v4:parallel_env", 20_000),
    "spread-4": Entry("spread", "spread-4", 48_000),
    "3s5z": Entry("smac", "smax:3s5z", 48_000, 1.0, "win_rate"),
}
HELD_OUT = ("spread-4", "3s5z")  # no setting may be chosen on these, so they run only when named
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "planner": ("team_mz", {}),
    "no_search": ("team_mz", {"policy.search.num_simulations": 0}),
    "independent_q": ("iql", {}),
    "qmix": ("qmix", {}),
}


def measure(entry: Entry, method: str, seed: int, folder: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """Trains or resumes a run, and scores it."""
    suffix, own = METHODS[method]
    name, policy = f"{entry.family}_{suffix}", load_config(f"{entry.family}_{suffix}", changes).policy
    updates = entry.steps * policy.learn.update_per_collect / policy.collect.n_sample
    settings = {
        "max_env_step": entry.steps,
        "env": {"tasks": [entry.task], "evaluator_env_num": CURVE_EPISODES, "n_evaluator_episode": CURVE_EPISODES},
        "policy.eval": {"eval_freq": math.ceil(updates / CURVE_POINTS), "final_episodes": 0},
        "run.threads": 1,
    }
    train(name, out=folder, seed=seed, settings=merged(merged({}, settings | own), changes))

    def score(simulations: int | None = None) -> float:
        options: dict[str, Any] = {"episodes": EPISODES, "seed": TEST_SEED + seed, "simulations": simulations}
        return eval_policy(f"{folder}@latest", tasks=[entry.task], **options)["tasks"][entry.task][entry.measure]

    logged = [row for row in read_metrics(folder / "metrics.jsonl") if row["kind"] == "eval"]
    row = {"score": score(), "random": random_score(entry, seed), "seconds": logged[-1]["seconds"]}
    if method == "planner":
        row["by_simulations"] = {count: score(count) for count in (0, 8, 32)}
    return row | {"curve": [[each["env_step"], each[entry.measure]] for each in logged]}


@cache
def random_score(entry: Entry, seed: int) -> float:
    """From the same starting states."""
    from lzero_marl.envs.managers import environments
    from lzero_marl.tasks import TaskSet
    from lzero_marl.worker.play import play, random_team, scores

    config = load_config({"env.tasks": [entry.task]})
    tasks = TaskSet(config.env)
    with environments(config, tasks, "eval") as env:
        (task,) = tasks.trained
        return scores(task, play(env, random_team, task, 1, EPISODES, "test", TEST_SEED + seed))[entry.measure]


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


def tables(rows: Rows) -> str:
    rows, lines = scaled(rows), []
    tasks = [task for task in TASKS if runs_of(rows, task)]
    methods = [method for method in METHODS if any(row["method"] == method for row in rows)]

    def cell(own: Rows) -> str:
        each = ", ".join(f"{row['score']:.3g}" for row in own) if len(own) > 1 else "one seed"
        return f"{np.mean([row['score'] for row in own]):.3g} ({each}); {np.mean([row['area'] for row in own]):.2f}"

    for task in tasks:
        cells = [cell(own) if (own := runs_of(rows, task, method)) else "" for method in methods]
        lines.append(
            [task, f"{TASKS[task].steps:,}", *cells, f"{np.mean([r['random'] for r in runs_of(rows, task)]):.3g}"]
        )
    shared = [task for task in tasks if all(runs_of(rows, task, method) for method in methods)]
    for label, column, statistic in [
        ("IQM of scaled scores", "scaled", statistics.interquartile_mean),
        ("mean area", "area", statistics.mean),
    ]:
        by_method = (
            [np.array([row[column] for row in runs_of(rows, task, method)]) for task in shared] for method in methods
        )
        if shared:
            lines.append(
                [
                    f"{label}, {len(shared)} tasks",
                    "",
                    *(interval(statistics.estimate(statistic, each)) for each in by_method),
                ]
            )
    searches = [
        [task, *(f"{np.mean([row['by_simulations'][count] for row in own]):.3g}" for count in ("0", "8", "32"))]
        for task in tasks
        if (own := runs_of(rows, task, "planner"))
    ]
    headers = ["task", "steps", *methods, "random"], ["the planner's checkpoint on", "no search", "8 simulations", "32"]
    return "\n\n".join(
        tabulate(body, header, "github", disable_numparse=True)
        for body, header in zip((lines, searches), headers, strict=True)
        if body
    )


def interval(found: statistics.Estimate) -> str:
    return f"{found.value:.2f}" + (" (one seed)" if found.low is None else f" ({found.low:.2f} to {found.high:.2f})")


def plot(rows: Rows, path: Path) -> None:
    """Each method's mean curve, in a band from its lowest seed to its highest."""
    tasks = [task for task in TASKS if runs_of(rows, task)]
    down, across = math.ceil(len(tasks) / 4), min(len(tasks), 4)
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


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[task for task in TASKS if task not in HELD_OUT])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=OUT, help="the folder of the runs")
    parser.add_argument("--report", action="store_true", help="train nothing")
    args = parser.parse_args(argv)
    if args.settings and args.out == OUT:
        parser.error("settings need an --out of their own")
    file, picture = (
        (RESULTS / "suite.json", PLOT)
        if args.out == OUT
        else (args.out.resolve() / "suite.json", args.out / "suite.png")
    )
    args.out.mkdir(parents=True, exist_ok=True)

    def scored() -> dict[str, Any]:
        with FileLock(args.out / ".lock"):
            return json.loads(file.read_text()) if file.exists() else {}

    for seed, task, method in () if args.report else product(args.seeds, args.tasks, args.methods):
        name = f"{task}/{method}/seed{seed}"
        try:
            with FileLock(args.out / ".locks" / name, blocking=False):
                if name not in scored():
                    row = measure(TASKS[task], method, seed, args.out / name, parse_settings(args.settings))
                    with FileLock(args.out / ".lock"):
                        keep(file, name, {"task": task, "method": method} | row)
        except Timeout:
            print(f"{name} is running in another process.")
    if not (rows := list(scored().values())):
        parser.error(f"there are no scores in {file} yet")
    print(tables(rows))
    plot(rows, picture)


if __name__ == "__main__":
    main()
