"""What a report says of its methods: the numbers, the seeds behind each, and the caveats."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lzero_marl.report import statistics
from lzero_marl.report.gathering import ROLES, Method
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


def findings(methods: Sequence[Method]) -> list[Finding]:
    found = []
    for role in ROLES:
        tables = [(method, scores) for method in methods if (scores := method.scores(role))]
        for method, scores in tables:
            for task, values in scores.items():
                found.append(
                    Finding("mean", method, role, (task,), seeds([values]), estimate(statistics.mean, [values]))
                )
            table = list(scores.values())
            iqm = estimate(statistics.interquartile_mean, table)
            found.append(Finding("iqm", method, role, tuple(scores), seeds(table), iqm))
        for (method, ours), (other, theirs) in _pairs(methods, role)[:MAX_PAIRS]:
            shared = tuple(task for task in ours if task in theirs)
            x, y = ([side[task] for task in shared] for side in (ours, theirs))
            chance, behind = estimate(statistics.improvement, x, y), f"{seeds(x)} against {seeds(y)}"
            found.append(Finding("probability_of_improvement", method, role, shared, behind, chance, other))
    return found


def seeds(table: Table) -> str:
    fewest, most = min(map(len, table)), max(map(len, table))
    return str(most) if fewest == most else f"{fewest} to {most}"


def caveats(methods: Sequence[Method]) -> Iterator[str]:
    every = {run.seed for method in methods for run in method.runs}
    for method in methods:
        for run in method.runs:
            place = f"{method.name}, seed {run.seed}"
            if not run.counts:
                yield f"{place} is in no statistic. It {run.status if 'failed' in run.status else 'has no evaluation.'}"
            elif run.status:
                yield f"{place} is unfinished, and counts as far as it has got."
            yield from (f"{place}: {note}" for note in run.notes)
        said: dict[str, list[str]] = {}
        for (_, task), runs in method.cells().items():
            if missing := sorted(every - {run.seed for run in runs}, key=lambda seed: (len(seed), seed)):
                said.setdefault(f"is missing seed {', '.join(missing)}, which other runs have", []).append(task)
            if len(runs) == 1:
                said.setdefault("has one seed, so it has no interval", []).append(task)
            for axis, unit in (("env_step", "steps"), ("train_iter", "updates")):
                ends = [run.curve(task, axis)[0, -1] for run in runs]
                if np.ptp(ends) > UNEQUAL * max(ends):
                    span = f"has runs of unequal length, from {min(ends):,.0f} to {max(ends):,.0f} {unit}"
                    said.setdefault(f"{span}, each scored at its own end", []).append(task)
                    break
        yield from (f"{method.name} {fact} ({', '.join(tasks)})." for fact, tasks in said.items())
        for role in ROLES:
            sizes = [np.abs(scores).max() for scores in method.scores(role).values()]
            if sizes and max(sizes) > 10 * max(min(sizes), 1):
                yield f"The {role} tasks of {method.name} differ in scale, and its IQM pools their returns as they are."
    if any(len(_pairs(methods, role)) > MAX_PAIRS for role in ROLES):
        yield f"Only the first {MAX_PAIRS} pairs of methods are compared. Choose fewer with --tag."


def _pairs(methods: Sequence[Method], role: str) -> list[tuple[tuple[Method, dict], tuple[Method, dict]]]:
    tables = [(method, method.scores(role)) for method in methods]
    return [(x, y) for x, y in combinations(tables, 2) if x[1].keys() & y[1].keys()]
