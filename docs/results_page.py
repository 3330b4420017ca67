"""Fills the tables of results.md from the raw scores in results/: `python docs/results_page.py`."""

import importlib
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from raw_scores import CLOCKED, DOCS, Row, Rows, grouped, raw, scores

MEASURES = {"win_rate": "share won", "loss_rate": "share lost", "return_mean": "return"}
OFFLINE = {"sf_mz": "SF-MuZero", "bc": "cloning", "cql": "SF-Q with CQL"}
THINKING = (16, 64, 256, 1024)  # simulator steps for each decision
GOOD_KITCHEN, SOLVED_SHARE = 220, 0.9


def number(value: float, digits: int = 3, sign: str = "") -> str:
    return f"{value:{sign},.{0 if abs(value) >= 100 else digits - 2 if abs(value) >= 10 else digits}f}"


def mean(rows: Rows, player: str = "team", measure: str = "mean") -> str:
    values = [row[player][measure] for row in rows if measure in row.get(player, {})]
    return number(np.mean(values)) if values else ""


def by_seed(rows: Rows, measure: str = "mean") -> str:
    """The team's mean, and each seed's score."""
    each = "; ".join(number(row["team"][measure], 2) for row in rows) if len(rows) > 1 else "one seed"
    return f"{mean(rows, 'team', measure)} ({each})"


def table(header: list[str], lines: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *lines])


def short(task: str) -> str:
    return task.partition("@")[0].removeprefix("Foraging-").removesuffix("-v3")


def label(row: Row) -> str:
    reward = ",".join(f"{name}={weight:g}" for name, weight in (row["reward"] or {}).items())
    return f"{short(row['task'])}, {reward or row['role']}"


def suite() -> str:
    sys.path.append(str(DOCS.parent / "benchmarks"))
    return importlib.import_module("suite_report").tables(list(raw("suite").values())) + "\n"


def main_scores() -> str:
    tasks = grouped(scores("foraging"), label).items()
    lines = ([task, by_seed(rows), mean(rows, "random"), mean(rows, "before")] for task, rows in tasks)
    return table(["task", "team", "random", "the team, playing for its old reward"], lines)


def main_job() -> str:
    lines = ([name, f"{row['seconds']:.0f}", f"{row['megabytes']:,.0f}"] for name, row in raw("main_job").items())
    return table(["code", "seconds", "peak megabytes"], lines)


def clock() -> str:
    def first_good(runs: Rows, column: int) -> str:
        reached = [next((point for point in run["curve"] if point[2] >= GOOD_KITCHEN), None) for run in runs]
        return "; ".join("never" if point is None else f"{point[column]:,.0f}" for point in reached)

    def score_at(runs: Rows, seconds: float) -> str:
        return f"{np.mean([np.interp(seconds, *np.array(run['curve']).T[1:]) for run in runs]):.0f}"

    lines = []
    for layout, rows in sorted(grouped(raw("clock").values(), "layout").items(), key=lambda each: -len(each[1])):
        methods = grouped(rows, "method")
        ippo_ends = np.mean([run["curve"][-1][1] for run in methods["ippo"]])
        for place, (method, runs) in enumerate(methods.items()):
            steps, seconds, score = np.mean([run["curve"][-1] for run in runs], 0)
            names = ["" if place else layout, CLOCKED[method] + " (one seed)" * (len(runs) == 1)]
            last = f"{score:.0f} after {round(steps, -4):,.0f} steps and {seconds:.0f} seconds"
            lines.append([*names, first_good(runs, 0), first_good(runs, 1), score_at(runs, ippo_ends), last])
    to_good = [f"{unit} to {GOOD_KITCHEN}" for unit in ("steps", "seconds")]
    return table(["layout", "method", *to_good, "score when IPPO ends", "last score"], lines)


def phases() -> str:
    jobs = raw("phases")
    shares = [
        [phase, *(f"{job['seconds'][phase] / sum(job['seconds'].values()):.0%}" for job in jobs.values())]
        for phase in next(iter(jobs.values()))["seconds"]
    ]
    duration = ["one update, in milliseconds", *(f"{1000 * job['update_seconds']:.1f}" for job in jobs.values())]
    of_peak = ["its share of the core's peak", *(f"{job['share_of_peak']:.0%}" for job in jobs.values())]
    return table(["phase", *jobs], [*shares, duration, of_peak])


def thinking() -> str:
    def planners_share(rows: Rows) -> float:
        return sum(row["seconds"]["planner"] for row in rows) / sum(sum(row["seconds"].values()) for row in rows)

    lines = []
    for task, rows in grouped(raw("thinking").values(), "task").items():
        measure = next(name for name in MEASURES if any(row.get(name) for row in rows))  # none beats a perfect player
        budgets = grouped(rows, "budget")
        cells = [number(np.mean([row[measure] for row in budgets[n]])) for n in (0, None, *THINKING)]
        gains = [row["over_the_prior"] for row in budgets[THINKING[-1]]]
        margin = 1.96 * np.hypot.reduce([gain["error"] for gain in gains]) / len(gains)
        gain = f"{number(np.mean([gain['mean'] for gain in gains]), sign='+')} ± {number(margin)}"
        own_work = f"{max(planners_share(budgets[n]) for n in THINKING):.0%}"
        lines.append([short(task) + " (one seed)" * (len(gains) == 1), MEASURES[measure], *cells, gain, own_work])
    played = ["the prior", "the learned model", *(f"{n:,}" for n in THINKING)]
    return table(["task", "score", *played, "gain in return", "the planner's share of the time"], lines)


def experiments(file: str) -> str:
    """A line for each experiment of a sweep."""
    trained = grouped((row for row in scores(file) if row["role"] == "trained"), "experiment")
    has_wins = any("wins" in row["team"] for rows in trained.values() for row in rows)
    lines = []
    for name, rows in trained.items():
        steps, wins = f"{round(np.mean([row['curve'][-1][0] for row in rows]), -3):,.0f}", mean(rows, "team", "wins")
        lines.append([f"`{name}`", steps, by_seed(rows), mean(rows, "random"), *[wins] * has_wins])
    return table(["experiment", "steps", "team", "random", *["share won"] * has_wins], lines)


def offline(file: str, prefix: str, measure: str = "mean") -> str:
    def method_of(row: Row) -> str:
        return row["experiment"].removeprefix(prefix)

    lines, compared = [], [row for row in scores(file) if method_of(row) in OFFLINE]
    methods = [method for method in OFFLINE if method in map(method_of, compared)]
    for task, rows in grouped(compared, label).items():
        ours, *baselines = (grouped(rows, method_of)[method] for method in methods)
        others = [mean(own, "team", measure) for own in baselines]
        lines.append([task, by_seed(ours, measure), *others, mean(ours, "random", measure)])
    return table(["task", *(OFFLINE[method] for method in methods), "random"], lines)


def speed() -> str:
    def ratio(row: Row, peer: str) -> str:
        quartiles = row["ratio_quartiles"].get(peer)
        return "{1:.1f} ({0:.1f} to {2:.1f})".format(*quartiles) if quartiles else ""

    lines = []
    for row in raw("search"):
        size = [str(row["actions"]), f"{row['batch']:,}", f"{row['sims_per_s']['lzero_marl']:,}"]
        lines.append([row["case"], *size, ratio(row, "lightzero"), ratio(row, "mctx")])
    return table(["case", "actions", "roots", "simulations a second", "times LightZero", "times mctx"], lines)


def others() -> str:
    def runs(file: str, experiment: str) -> Rows:
        return [row for row in grouped(scores(file), "experiment")[experiment] if row["role"] in ("trained", "adapted")]

    def swept(what: str, file: str, experiment: str, baseline: str | None = None, how: str = "at random") -> list[str]:
        """Beside another experiment of the sweep, or else beside random play."""
        own = runs(file, experiment)
        other = mean(runs(file, baseline)) if baseline else mean(own, "random")
        return [what, f"{mean(own)}, against {other} {how}", f"`results/{file}.yaml`"]

    def strangers(what: str, task: str) -> list[str]:
        returns = np.array(raw("strangers")[task]["returns"])
        is_own = np.eye(len(returns), dtype=bool)
        figure = f"{number(returns[~is_own].mean())}, against {number(returns[is_own].mean())} with its own partner"
        return [what, figure, "`benchmarks/strangers.py`"]

    shares = [row["share"] for row in raw("solved").values()]
    (starcraft,) = raw("starcraft_actions").values()
    lines = [
        [
            "Small random tasks that get 90% of the way from random play to the optimum",
            f"{sum(share >= SOLVED_SHARE for share in shares)} of {len(shares)} (one seed each)",
            "`benchmarks/solved.py --first 600`",
        ],
        swept("One agent: CartPole after 20,000 steps", "single", "cartpole"),
        swept("Continuous actions: Pendulum after 20,000 steps", "single", "pendulum"),
        swept("Memory: naming a cue from 20 steps earlier", "options", "cue_memory", "cue_no_memory", "without"),
        swept("Unshared weights: speaker-listener", "options", "speaker_unshared", "speaker_shared", "shared"),
        swept("The global state: return on SMAX 3m", "options", "battle_global_state", "battle_own_views", "without"),
        [
            "A novelty bonus: deliveries in RWARE",
            f"{mean(runs('options', 'rware_novelty'))}, against {mean(runs('hard', 'rware'))} without",
            "`results/options.yaml`",
        ],
        swept(
            "A population of five: the four-way world, over 5 seeds",
            "populations",
            "fourway_diversity",
            "fourway_one",
            "alone",
        ),
        strangers("[Cross-play](players.md#cross-play): foraging 8x8 beside another seed's agent", "foraging-8x8"),
        strangers("The same in Overcooked's cramped room", "cramped_room"),
        swept("Learned features: share of a new reward's optimum, from 20 episodes", "features", "transition"),
        swept(
            "Fine-tuning: foraging 10x10 after 12,000 steps",
            "transfer",
            "larger_fine_tuned",
            "larger_from_nothing",
            "after 48,000 from scratch",
        ),
        [
            "StarCraft II: held-out actions of ODIS's `3m` that the prior predicts",
            f"{number(starcraft['prior'])}, against {number(starcraft['commonest'])} for the commonest (one seed)",
            "`benchmarks/starcraft_actions.py --odis ODIS/dataset`",
        ],
    ]
    return table(["what was measured", "figure", "from"], lines)


TABLES: dict[str, Callable[[], str]] = {
    "suite": suite,
    "main": main_scores,
    "main_job": main_job,
    "clock": clock,
    "phases": phases,
    "thinking": thinking,
    "expert": partial(experiments, "expert"),
    "beer": partial(experiments, "beer"),
    "navigation": partial(offline, "navigation", "navigation_"),
    "poor": partial(offline, "navigation", "poor_"),
    "medium": partial(offline, "transfer", "offline_"),
    "battles": partial(offline, "battles", "battle_", "wins"),
    "hard": partial(experiments, "hard"),
    "gobigger": partial(experiments, "gobigger"),
    "speed": speed,
    "others": others,
}


def page() -> str:
    def filled(place: re.Match[str]) -> str:
        return f"<!-- {place[1]} -->\n\n{TABLES[place[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", filled, (DOCS / "results.md").read_text(), flags=re.S)


if __name__ == "__main__":
    (DOCS / "results.md").write_text(page())
