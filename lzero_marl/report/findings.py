"""What a report says of its methods: the numbers, the seeds behind each, and the caveats."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lzero_marl.report import marl_eval, statistics
from lzero_marl.report.gathering import Method, grouped, identity
from lzero_marl.report.reading import ROLES, Run
from lzero_marl.report.scaling import Scales
from lzero_marl.report.statistics import Estimate, Table, estimate

MAX_PAIRS, UNEQUAL = 200, 0.05  # runs whose lengths differ by that share of the longest are said to be unequal


class Finding(NamedTuple):
    statistic: str
    method: Method
    role: str
    tasks: tuple[str, ...]
    seeds: str
    estimate: Estimate
    against: Method | None = None
    metric: str = ""  # the user's own that it is the mean of


class CrossPlay(NamedTuple):
    method: Method
    task: str
    seeds: list[str]
    partnered: list[str]  # the agents that a column's seed plays. The row's seed plays the rest.
    returns: np.ndarray  # [seeds, seeds]

    @property
    def self_play(self) -> float:
        return float(self.returns.diagonal().mean())

    @property
    def cross_play(self) -> float:
        return float(self.returns[~np.eye(len(self.seeds), dtype=bool)].mean())


def findings(methods: Sequence[Method], scales: Scales) -> list[Finding]:
    found = []
    for role in ROLES:
        tables = [(method, scores) for method in methods if (scores := method.scores(role))]
        for method, scores in tables:
            for task, values in scores.items():
                found.append(
                    Finding("mean", method, role, (task,), seeds([values]), estimate(statistics.mean, [values]))
                )
            if scaled := scales.scaled(scores):
                table = list(scaled.values())
                iqm = estimate(statistics.interquartile_mean, table)
                found.append(Finding("iqm", method, role, tuple(scaled), seeds(table), iqm))
        found += [finding for method in methods for finding in _own_metrics(method, role)]
        for (method, ours), (other, theirs) in _pairs(methods, role)[:MAX_PAIRS]:
            shared = tuple(task for task in ours if task in theirs)
            x, y = ([side[task] for task in shared] for side in (ours, theirs))
            chance, behind = estimate(statistics.improvement, x, y), f"{seeds(x)} against {seeds(y)}"
            found.append(Finding("probability_of_improvement", method, role, shared, behind, chance, other))
    return found


def _own_metrics(method: Method, role: str) -> Iterator[Finding]:
    for task, runs in ((task, runs) for (kind, task), runs in method.cells().items() if kind == role):
        for name in dict.fromkeys(name for run in runs for name in run.metrics):
            if values := [run.means(task)[name] for run in runs if name in run.means(task)]:
                mean = estimate(statistics.mean, [np.array(values)])
                yield Finding("metric", method, role, (task,), str(len(values)), mean, metric=name)


def seeds(table: Table) -> str:
    fewest, most = min(map(len, table)), max(map(len, table))
    return str(most) if fewest == most else f"{fewest} to {most}"


def caveats(methods: Sequence[Method], scales: Scales) -> Iterator[str]:
    every = [run for method in methods for run in method.runs]
    for method in methods:
        yield from _of_method(method, {run.seed for run in every if not run.player})
    for task, scale in scales.items():
        longest = {method.name: _lengths(method.runs, task, "env_step") for method in methods if not method.is_level}
        steps = {name: max(ends) for name, ends in longest.items() if ends}
        if _are_unequal(list(steps.values())):
            listed = ", ".join(f"{name} {count:,.0f}" for name, count in steps.items())
            yield f"The methods' budgets on {task} are unequal, in steps: {listed}."
        if scales.are_usable and not scale.is_usable:
            lack = "No run has measured a random team" if scale.random is None else "No run is above the random team"
            cause = "There is no best score" if scale.best is None else lack
            yield f"{cause} on {task}, so it has no scale, and is in no interquartile mean or profile."
    if lone := [task for task, scale in scales.items() if scale.best is None]:
        yield f"A task with only one run has no best score to scale by, unless --best gives one ({', '.join(lone)})."
    yield from marl_eval.caveats(methods)
    if not scales.are_usable and len(scales) > 1:
        yield "No task has a scale from a random team to a better score, so returns are pooled as they are."
    for twins in grouped(every, lambda run: (identity(run), run.seed, *run.tasks, run.config["run.init"])):
        if len(twins) > 1:
            listed = ", ".join(str(run.folder) for run in twins)
            yield f"These have the same config and seed, in different methods: {listed}."
    for role in ROLES:
        if len({tuple(tasks) for method in methods if (tasks := method.scores(role))}) > 1:
            yield f"The methods' {role} tasks differ, so their interquartile means do not all compare."
    if any(len(_pairs(methods, role)) > MAX_PAIRS for role in ROLES):
        yield f"Only the first {MAX_PAIRS} pairs of methods are compared. Choose fewer with --tag."


def _of_method(method: Method, all_seeds: set[str]) -> Iterator[str]:
    for run in method.runs:
        yield from (f"{method.name}, seed {run.seed}: {note}" for note in run.notes)
        if run.held_out and run.held_out.untrained:
            yield f"{method.name}, seed {run.seed}: its best checkpoint is the first, from before any update."
    said: dict[str, list[str]] = {}
    for (_, task), runs in method.cells().items():
        facts = []
        missing = sorted(all_seeds - {run.seed for run in runs}, key=lambda seed: (len(seed), seed))
        if missing and not method.is_level:
            facts.append(f"is missing seed {', '.join(missing)}, which other runs have")
        if len(runs) == 1:
            facts.append("has one seed, so it has no interval")
        if len(set(map(identity, runs))) > 1:
            facts.append("pools runs of different configs")
        if any(run.means(task).get("cut_rate") for run in runs):
            facts.append("has episodes that env.time_limit cut short, so its returns are not of whole episodes")
        if not all(run.held_out for run in runs):
            facts.append("has runs with no held-out score, whose last evaluation takes its place")
        for axis, unit in (("env_step", "steps"), ("train_iter", "updates")):
            if _are_unequal(ends := _lengths(runs, task, axis)):
                facts.append(f"has runs of unequal length, from {min(ends):,.0f} to {max(ends):,.0f} {unit}")
                break
        for fact in facts:
            said.setdefault(fact, []).append(task)
    yield from (f"{method.name} {fact} ({', '.join(tasks)})." for fact, tasks in said.items())


def _lengths(runs: Sequence[Run], task: str, axis: str) -> list[float]:
    return [run.curve(task, axis)[0, -1] for run in runs if task in run.tasks]


def _are_unequal(lengths: list[float]) -> bool:
    return bool(lengths) and max(lengths) - min(lengths) > UNEQUAL * max(lengths)


def _pairs(methods: Sequence[Method], role: str) -> list[tuple[tuple[Method, dict], tuple[Method, dict]]]:
    tables = [(method, method.scores(role)) for method in methods]
    return [(x, y) for x, y in combinations(tables, 2) if x[1].keys() & y[1].keys()]
