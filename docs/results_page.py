"""Fills the tables of results.md and draws the docs' plots, from the raw scores in results/.

python docs/results_page.py
"""

import importlib
import json
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy import stats

DOCS = Path(__file__).parent
Rows = list[dict[str, Any]]
BEST = {"Foraging": 1.0, "cn-": 1.0}  # the top of the range from random to best
CLOCKED = {"ippo": "JaxMARL's IPPO", "planner": "our MuZero", "mappo": "our MAPPO"}
MEASURES = {"loss_rate": "share lost", "win_rate": "share won", "return_mean": "return"}
METHODS = {"sf_mz": "SF-MuZero", "bc": "cloning", "cql": "SF-Q with CQL"}


def raw(name: str) -> Any:
    return json.loads((DOCS.parent / "results" / f"{name}.json").read_text())


def grouped(rows: Any, by: Callable[[Any], Any]) -> dict[Any, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[by(row)].append(row)
    return groups


def scores(*files: str) -> Rows:
    """A row for each trial and task."""
    return [trial | row for file in files for trial in raw(file).values() for row in trial["scores"]]


def number(value: float, digits: int = 3, sign: str = "") -> str:
    return f"{value:{sign},.{0 if abs(value) >= 500 else digits - 2 if abs(value) >= 10 else digits}f}"


def cell(rows: Rows, column: str, measure: str = "mean", each: bool = False) -> str:
    values = [row[column][measure] for row in rows if measure in row.get(column, {})]
    if not values:
        return ""
    seeds = f" ({', '.join(number(value, 2) for value in values)})" if len(values) > 1 else " (one seed)"
    return number(np.mean(values)) + seeds * each


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def label(row: dict[str, Any]) -> str:
    reward = ",".join(f"{name}={weight:g}" for name, weight in (row["reward"] or {}).items())
    return f"{short(row['task'].partition('@')[0])}, {reward or row['role']}"


def short(task: str) -> str:
    return task.removeprefix("Foraging-").removesuffix("-v3")


def plain(files: list[str], keep: Callable[[dict[str, Any]], bool], measure: str = "mean", before: str = "") -> str:
    groups = grouped(filter(keep, scores(*files)), lambda row: (row["experiment"], label(row))).items()
    rows = [
        [f"`{name}`", task, cell(rows, "team", measure, True), cell(rows, "random", measure)]
        + [cell(rows, "before")] * bool(before)
        for (name, task), rows in groups
    ]
    return table(["experiment", "task", "team", "random"] + [before] * bool(before), rows)


def compared(file: str, prefix: str, measure: str = "mean") -> str:
    chosen = [row for row in scores(file) if row["experiment"].removeprefix(prefix) in METHODS]
    lines, others = [], {"the data": "data", "random": "random"} if measure == "mean" else {"random": "random"}
    for task, rows in grouped(chosen, label).items():
        methods = grouped(rows, lambda row: row["experiment"].removeprefix(prefix))
        teams = [cell(methods[name], "team", measure, name == "sf_mz" or len(methods[name]) == 1) for name in METHODS]
        lines.append([task, *teams, *(cell(methods["sf_mz"], column, measure) for column in others.values())])
    return table(["task", *METHODS.values(), *others], lines)


def battles_tuned() -> str:
    rows = grouped(scores("battles"), lambda row: (row["experiment"], row["task"]))
    lines = [
        [label(after[0]), cell(after, "team", "wins", each=True)]
        for (experiment, _), after in rows.items()
        if experiment == "battle_fine_tuned"
    ]
    return table(["task", "after fine-tuning"], lines)


def hard() -> str:
    lines = [
        [
            f"`{name}`",
            f"{rows[0]['curve'][-1][0]:,}",
            cell(rows, "team", each=True),
            interval(rows),
            cell(rows, "random"),
            cell(rows, "team", "wins"),
        ]
        for name, rows in grouped(scores("hard"), lambda row: row["experiment"]).items()
    ]
    return table(["experiment", "steps", "team", "95% interval", "random", "team's wins"], lines)


def interval(rows: Rows) -> str:
    """Student's, over seeds."""
    means = [row["team"]["mean"] for row in rows]
    if len(means) < 2:
        return ""
    return f"± {number(stats.t.ppf(0.975, len(means) - 1) * stats.sem(means))}"


def main_job() -> str:
    lines = [[name, f"{row['seconds']:.0f}", f"{row['megabytes']:,.0f}"] for name, row in raw("main_job").items()]
    return table(["code", "seconds", "peak megabytes"], lines)


def clock() -> str:
    lines = []
    for (layout, method), runs in grouped(raw("clock").values(), lambda row: (row["layout"], row["method"])).items():
        reached = [next((point for point in run["curve"] if point[2] >= 220), None) for run in runs]
        first = ["; ".join("not yet" if point is None else f"{point[i]:,.0f}" for point in reached) for i in (0, 1)]
        steps, seconds, score = np.mean([run["curve"][-1] for run in runs], 0)
        name = CLOCKED[method] + " (one seed)" * (len(runs) == 1)
        lines.append([layout, name, *first, f"{score:.0f} after {steps:,.0f} steps and {seconds:.0f} seconds"])
    return table(["layout", "method", "steps to 220", "CPU seconds to 220", "last score"], lines)


def thinking() -> str:
    lines, budgets = [], (0, 16, 64, 256, 1024)
    for task, rows in grouped(raw("thinking").values(), lambda row: row["task"]).items():
        measure = next(name for name in MEASURES if name in rows[0])
        by_budget, seeds = grouped(rows, lambda row: row["budget"]), len({row["seed"] for row in rows})
        cells = [number(np.mean([row[measure] for row in by_budget[n]])) if n in by_budget else "" for n in budgets]
        best = by_budget[max(by_budget)]
        margin = 1.96 * np.hypot.reduce([row["error"] for row in best]) / len(best)
        gain = f"{number(np.mean([row['gain'] for row in best]), sign='+')} ± {number(margin)}"
        lines.append(
            [short(task) + " (one seed)" * (seeds == 1), str(rows[0]["episodes"]), MEASURES[measure], *cells, gain]
        )
    return table(
        ["task", "episodes", "score", "the prior", *map(str, budgets[1:]), "the last one's gain in return"], lines
    )


def long_run() -> str:
    lines = [
        [f"{row[name]:,.0f}" for name in ("steps", "megabytes", "steps_per_s")]
        + [number(row[name]) for name in ("mean_return", "least_return")]
        for row in raw("long_run").values()
    ]
    return table(["until step", "peak megabytes", "steps a second", "mean return", "least return"], lines)


def populations() -> str:
    lines = []
    for name, rows in grouped(scores("populations"), lambda row: row["experiment"]).items():
        found = f"{sum(row['team']['wins'] > 0.5 for row in rows)} of {len(rows)}" if "wins" in rows[0]["team"] else ""
        lines.append([f"`{name}`", cell(rows, "team", each=True), found, cell(rows, "random")])
    return table(["experiment", "return", "seeds that go to the best goal", "random"], lines)


def option_costs() -> str:
    return table(
        ["option", "time a step"], [[name, f"{row['ratio']:.2f}"] for name, row in raw("option_costs").items()]
    )


def solved() -> str:
    kinds = grouped(raw("solved").values(), lambda row: re.sub(r"-\d+$", "", row["task"]))
    lines = [[kind, ", ".join(f"{row['share']:.2f}" for row in rows)] for kind, rows in kinds.items()]
    shares = [row["share"] for rows in kinds.values() for row in rows]
    lines.append(["at 0.9 or more", f"{sum(share >= 0.9 for share in shares)} of {len(shares)}"])
    return table(["kind", "share of the way from random play to the optimum"], lines)


def report_size() -> str:
    return table(
        ["runs", "seconds"], [[str(row["runs"]), f"{row['seconds']:.1f}"] for row in raw("report_size").values()]
    )


def gobigger() -> str:
    lines = []
    for (name, task), rows in grouped(scores("gobigger"), lambda row: (row["experiment"], row["task"])).items():
        errors = [
            1.96 * np.hypot.reduce([row[side]["error"] for row in rows]) / len(rows) for side in ("team", "random")
        ]
        team, random = (
            f"{cell(rows, 'team', each=True)} ± {errors[0]:,.0f}",
            f"{cell(rows, 'random')} ± {errors[1]:,.0f}",
        )
        lines.append([f"`{name}`", task, team, random, cell(rows, "team", "wins")])
    return table(["experiment", "task", "team", "random moves", "team's wins"], lines)


def searches() -> dict[str, tuple[dict[str, float], Callable[[str, str], tuple[float, float]]]]:
    """By task, the mean of each way of playing, and a function for a paired difference with its 95% margin."""
    found = {}
    for task, rows in grouped(raw("planning").values(), lambda row: row["task"]).items():
        ways = list(rows[0]["means"])
        means = {way: np.mean([row["means"][way] for row in rows]) for way in ways}
        covariance = np.sum([row["covariance"] for row in rows], 0) / len(rows) ** 2
        unsearched = max(["greedy", "sampled"], key=means.__getitem__)

        def gap(
            a: str,
            b: str,
            ways: Any = ways,
            means: Any = means,
            unsearched: str = unsearched,
            covariance: Any = covariance,
        ) -> Any:
            contrast = np.array([(way == a) - (way == (unsearched if b == "0" else b)) for way in ways])
            return contrast @ list(means.values()), 1.96 * np.sqrt(max(contrast @ covariance @ contrast, 0))

        found[task] = means | {"0": means[unsearched], "seeds": len(rows)}, gap
    return found


def planning() -> str:
    every = scores("foraging", "navigation")
    random, lines = (
        {
            task: np.mean([r["random"]["mean"] for r in rows])
            for task, rows in grouped(every, lambda r: r["task"]).items()
        },
        [],
    )
    for task, (means, gap) in searches().items():
        gaps, best = (
            [gap("32", other) for other in ("8", "0")],
            next((x for k, x in BEST.items() if task.startswith(k)), None),
        )
        bound = f"{min(d - margin for d, margin in gaps) / (best - random[task]):+.1%}" if best else ""
        points = [number(means[way]) if way in means else "" for way in ("greedy", "sampled", "8", "32", "128")]
        name = short(task) + " (one seed)" * (means["seeds"] == 1)
        lines.append([name, *points, *(f"{number(d, sign='+')} ± {number(margin)}" for d, margin in gaps), bound])
    return table(
        [
            "task",
            "no search, greedy",
            "no search, sampled",
            "8",
            "32",
            "128",
            "32 minus 8",
            "32 minus no search",
            "lower bound",
        ],
        lines,
    )


def speed() -> str:
    lines = []
    for row in raw("search"):
        ours, ratios = row["sims_per_s"]["lzero_marl"], row["ratio_quartiles"]
        peers = [
            "{1:.1f} ({0:.1f} to {2:.1f})".format(*ratios[name]) if name in ratios else ""
            for name in ("lightzero", "mctx")
        ]
        extras = [
            f"{row[name]:.2f}" if name in row else ""
            for name in ("share_of_peak", "two_thread_gain", "two_search_gain")
        ]
        lines.append([row["case"], str(row["actions"]), f"{row['batch']:,}", f"{ours:,}", *peers, *extras])
    return table(
        [
            "case",
            "actions",
            "roots",
            "simulations/s",
            "x LightZero",
            "x mctx",
            "share of peak",
            "2 threads",
            "2 searches",
        ],
        lines,
    )


def fine_tuning() -> str:
    rows = grouped(scores("transfer"), lambda row: (row["experiment"], row["task"]))
    stages = ("offline_sf_mz", "fine_tuned", "expert", "expert_fine_tuned")
    lines = [
        [label(after[0]), *(cell(rows[stage, task], "team", each=True) for stage in stages)]
        for (experiment, task), after in rows.items()
        if experiment == "fine_tuned"
    ]
    return table(["task", "medium, before", "medium, after", "expert, before", "expert, after"], lines)


def larger_map() -> str:
    lines, larger = [], [row for row in scores("transfer") if row["experiment"].startswith("larger_")]
    for name, rows in grouped((row for row in larger if row["role"] == "trained"), lambda r: r["experiment"]).items():
        reached = [next((f"{step:,}" for step, score in row["curve"][1:] if score >= 0.9), "never") for row in rows]
        first, budget = np.mean([row["curve"][0][1] for row in rows]), rows[0]["curve"][-1][0]
        ends = [cell(rows, "team", each=True), cell(rows, "random")]
        lines.append([f"`{name}`", f"{budget:,}", number(first), "; ".join(reached), *ends])
    return table(["experiment", "steps", "at the start", "steps to 0.9, by seed", "at the end", "random"], lines)


def single_agent_data() -> str:
    lines = []
    for task, rows in grouped(raw("single_agent_data").values(), lambda row: row["task"]).items():
        methods = grouped(rows, lambda row: row["method"])
        teams = [over_seeds(methods[name], "team", each=True) for name in ("mz", "bc", "cql")]
        lines.append([task, *teams, over_seeds(rows, "data"), over_seeds(rows, "random")])
    return table(["task", "ours", "cloning", "CQL", "the data", "random"], lines)


def data_size() -> str:
    rows = raw("data_size").values()
    lines = [[f"{row['episodes']:,}", f"{row['seconds']:.1f}", f"{row['megabytes']:,.0f}"] for row in rows]
    return table(["episodes", "seconds", "peak megabytes"], lines)


def own_runs(new_reward: bool) -> dict[str, Rows]:
    rows = [row | {"task": name.rpartition("/")[0]} for name, row in raw("any_environment").items()]
    return grouped((row for row in rows if ("trained for it" in row) == new_reward), lambda row: row["task"])


def over_seeds(rows: Rows, column: str, each: bool = False) -> str:
    return cell([{column: {"mean": row[column]}} for row in rows], column, each=each)


def libraries() -> str:
    lines = [
        [task, f"{rows[0]['steps']:,}", over_seeds(rows, "team", True), over_seeds(rows, "random", True)]
        for task, rows in own_runs(new_reward=False).items()
    ]
    return table(["task", "steps", "team", "random"], lines)


def new_weights() -> str:
    lines, others = [], ["unchanged", "trained for it", "random"]
    for task, rows in own_runs(new_reward=True).items():
        team, best, random = (np.mean([row[column] for row in rows]) for column in ("team", *others[1:]))
        share = f"{(team - random) / (best - random):.0%}"
        lines.append([task, over_seeds(rows, "team", True), *(over_seeds(rows, column) for column in others), share])
    return table(["task and reward", "team", *others, "share"], lines)


def suite() -> str:
    sys.path.append(str(DOCS.parent / "benchmarks"))
    return importlib.import_module("suite_report").tables(list(raw("suite").values())) + "\n"


def starcraft() -> str:
    (row,) = raw("starcraft_actions").values()
    return table(
        ["held-out decisions", "our prior is right", "the commonest legal action is"],
        [[f"{row['decisions']:,}", number(row["prior"]), number(row["commonest"])]],
    )


TABLES: dict[str, Callable[[], str]] = {
    "main": lambda: plain(["foraging"], lambda row: row["experiment"] == "lbf_sf_mz" and not row["reward"]),
    "reward": lambda: plain(["foraging"], lambda row: row["reward"], before="team on the old reward"),
    "foraging": lambda: plain(["foraging"], lambda row: row["experiment"] != "lbf_sf_mz" and not row["reward"]),
    "navigation": lambda: compared("navigation", "navigation_"),
    "medium": lambda: compared("transfer", "offline_"),
    "battles": lambda: compared("battles", "battle_", "wins"),
    "features": lambda: plain(["features"], bool, before="before adapting"),
} | {
    f.__name__: f
    for f in (
        fine_tuning,
        battles_tuned,
        hard,
        main_job,
        clock,
        thinking,
        long_run,
        populations,
        option_costs,
        report_size,
        larger_map,
        single_agent_data,
        data_size,
        gobigger,
        planning,
        speed,
        libraries,
        new_weights,
        suite,
        solved,
        starcraft,
    )
}


# The commit that a table is of, where the code has changed since.
COMMITS = {
    "420915d": ["suite"],
    "008fce9": ["main", "reward", "foraging", "speed", "long_run"],
    "62a50a4": ["solved"],
    "7002f51": ["report_size"],
    "3e7213a": ["navigation", "battles", "battles_tuned"],
    "86d13aa": ["medium", "fine_tuning", "larger_map", "libraries", "new_weights", "starcraft"],
    "89ca7c6": ["features"],
    "1421873": ["single_agent_data", "data_size"],
    "546827c": ["planning"],
    "7280c3e": ["hard", "option_costs", "populations", "gobigger"],
}


def captioned(name: str) -> str:
    commits = [f"\nAs of commit {commit}.\n" for commit, names in COMMITS.items() if name in names]
    return TABLES[name]() + "".join(commits)


def page() -> str:
    text = (DOCS / "results.md").read_text()
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda m: f"<!-- {m[1]} -->\n\n{captioned(m[1])}\n<!-- end -->",
        text,
        flags=re.S,
    )


def save(figure: Figure, name: str) -> None:
    for axes in figure.axes:
        axes.grid(alpha=0.3)
        axes.title.set_fontsize(10)
    figure.savefig(DOCS / "plots" / f"{name}.png", dpi=80)


def draw_curves(name: str, panels: dict[str, Rows], across: str = "team steps") -> None:
    """The evaluations during training: each seed thin, and their mean bold."""
    figure = Figure(figsize=(4.6 * len(panels), 3.3), layout="constrained")
    for (title, trials), axes in zip(panels.items(), figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        for colour, (experiment, seeds) in enumerate(grouped(trials, lambda trial: trial["experiment"]).items()):
            curves = [np.array(trial["curve"]).T for trial in seeds]
            for curve in curves:
                axes.plot(*curve, color=f"C{colour}", linewidth=0.6, alpha=0.6)
            mean = np.mean([np.interp(curves[0][0], *curve) for curve in curves], 0)
            axes.plot(curves[0][0], mean, color=f"C{colour}", linewidth=2, label=f"{experiment} (n = {len(seeds)})")
        axes.set(title=title, xlabel=across, ylabel="mean return")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(fontsize=8)
    save(figure, name)


def draw_headline() -> None:
    names = {"planner": "MuZero", "qmix": "QMIX"}
    rows = [row for row in raw("suite").values() if row["task"] == "spread-3" and row["method"] in names]
    trials = [row | {"experiment": names[row["method"]], "curve": row["curve"][1:]} for row in rows]
    draw_curves("headline", {"simple_spread with three agents": trials})


def draw_planning() -> None:
    found = searches()
    figure = Figure(figsize=(11, 2.5 * -(-len(found) // 3)), layout="constrained")
    for i, (task, (means, gap)) in enumerate(found.items()):
        ways, axes = (
            [way for way in ("0", "8", "32", "128") if way in means],
            figure.add_subplot(-(-len(found) // 3), 3, i + 1),
        )
        axes.errorbar(
            ways, [means[way] for way in ways], [0] + [gap(way, "0")[1] for way in ways[1:]], fmt="o-", capsize=4
        )
        axes.axhline(means["0"], color="grey", linestyle="--", linewidth=1)
        axes.set(title=short(task), xlabel="simulations", ylabel="mean return")
    save(figure, "planning")


def draw_clock() -> None:
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    runs = [row for row in raw("clock").values() if row["layout"] == "cramped_room"]
    for axis, (axes, across) in enumerate(zip(figure.subplots(1, 2), ("team steps", "CPU seconds"), strict=True)):
        for colour, (method, seeds) in enumerate(grouped(runs, lambda row: row["method"]).items()):
            for run in seeds:
                curve = np.array(run["curve"]).T
                (line,) = axes.plot(curve[axis], curve[2], color=f"C{colour}")
            line.set_label(f"{CLOCKED[method]} (n = {len(seeds)})")
        axes.set(title="Overcooked, the cramped room", xlabel=across, ylabel="score of a game")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend(fontsize=8)
    save(figure, "clock")


def draw_thinking() -> None:
    figure = Figure(figsize=(5, 3.3), layout="constrained")
    rows = grouped((row for row in raw("thinking").values() if row["task"] == "smax:5m_vs_6m"), lambda r: r["budget"])
    axes, wins = figure.subplots(), [np.mean([row["win_rate"] for row in own]) for own in rows.values()]
    axes.plot([str(budget or "none") for budget in rows], wins, "o-")
    title = f"SMAX 5m_vs_6m, centralised, using the simulator (n = {len(rows[0])})"
    axes.set(title=title, xlabel="simulator steps for each decision", ylabel="share of battles won", ylim=(0, 1))
    save(figure, "thinking")


def draw_pareto_front() -> None:
    import mo_gymnasium

    environment: Any = mo_gymnasium.make("deep-sea-treasure-v0").unwrapped
    treasure, time = np.array(environment.pareto_front(1.0)).T
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(-time, treasure, "o-", color="grey", markersize=3, linewidth=1, label="the Pareto front")
    ours = {task: rows for task, rows in own_runs(new_reward=True).items() if task.startswith("deep-sea")}
    for (task, rows), marker in zip(ours.items(), "s^D", strict=True):
        treasure, time = np.array([row["features"] for row in rows]).T
        axes.plot(-time, treasure, marker, markersize=9, fillstyle="none", label=task.partition(", ")[2])
    axes.set(title="deep-sea-treasure, a mark for each seed", xlabel="steps taken", ylabel="treasure")
    axes.set_xticks(range(1, 20, 2))
    axes.legend(fontsize=8)
    save(figure, "pareto")


def main() -> None:
    (DOCS / "results.md").write_text(page())
    (DOCS / "plots").mkdir(exist_ok=True)
    for name in ("foraging", "navigation", "gobigger"):
        trials = [trial for trial in raw(name).values() if len(trial["curve"]) > 2]  # two points are no curve
        panels = grouped(
            trials, lambda t: " and ".join(short(r["task"]) for r in t["scores"] if r["role"] == "trained")
        )
        panels = {
            title if len(title) < 45 else "the main job's three tasks": trials for title, trials in panels.items()
        }
        draw_curves(name, panels, "updates" if name == "navigation" else "team steps")
    draw_headline()
    draw_planning()
    draw_clock()
    draw_thinking()
    draw_pareto_front()


if __name__ == "__main__":
    main()
