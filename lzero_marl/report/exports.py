"""A report's scores as CSV and LaTeX. A name stays text in each."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lzero_marl.report.findings import CrossPlay, Finding
from lzero_marl.report.gathering import Method
from lzero_marl.report.reading import ROLES
from lzero_marl.report.scaling import Scales
from lzero_marl.utils.outputs import output

COLUMNS = (
    *("statistic", "method", "against", "role", "task", "value", "low", "high", "seeds", "seed", "run", "status"),
    *("checkpoint", "metric", "partner_seed"),
)
CUT = "env.time_limit cut some of its episodes short"
LATEX = {letter: "\\" + letter for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, these two would belong to the line break before it
    "*": "{*}",
    "\n": " ",
}


def number(value: float) -> str:
    """As every table prints a score."""
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"


def write_csv(
    path: Path,
    methods: Sequence[Method],
    found: Sequence[Finding],
    scales: Scales,
    skipped: dict[Path, str],
    crossed: Sequence[CrossPlay] = (),
) -> None:
    rows: list[dict[str, Any]] = [
        {"statistic": f.statistic, "method": f.method.name, "against": f.against and f.against.name, "role": f.role}
        | {"task": " ".join(f.tasks), "seeds": f.seeds, **f.estimate._asdict()}
        | {"status": CUT if _is_cut(f) else None, "metric": f.metric}
        for f in found
    ]
    for method in methods:
        for run in method.runs:
            about = {"statistic": "score", "method": method.name, "seed": run.seed, "run": str(run.folder)}
            scores: list[dict[str, Any]] = [
                {"role": run.role(task), "task": task, "value": run.score(task)} for task in run.tasks
            ]
            rows += [about | score | {"checkpoint": run.basis(score["task"])} for score in scores]
    for table in crossed:
        about = {"statistic": "cross_play", "method": table.method.name, "task": table.task}
        for (first, second), value in np.ndenumerate(table.returns):
            rows.append(about | {"seed": table.seeds[first], "partner_seed": table.seeds[second], "value": value})
    for task, scale in scales.items():
        if scale.random is not None:
            rows += [{"statistic": end, "task": task, "value": getattr(scale, end)} for end in ("random", "best")]
    rows += [{"statistic": "skipped", "run": str(folder), "status": reason} for folder, reason in skipped.items()]
    with output(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _is_cut(finding: Finding) -> bool:
    runs = finding.method.runs
    return any(run.means(task).get("cut_rate") for run in runs for task in finding.tasks if task in run.tasks)


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r")) else value
    return None if value is None else f"{value:.10g}"


def write_latex(path: Path, methods: Sequence[Method], found: Sequence[Finding], scales: Scales) -> None:
    """A `tabular` with a column for each method, which needs no package."""
    cells: dict[Any, Finding] = {
        (f.statistic, f.role, f.statistic == "mean" and f.tasks[0], f.method): f for f in found
    }

    def row(label: str, key: tuple[Any, ...], random: float | None) -> str:
        own = [_interval(cells[*key, method]) if (*key, method) in cells else "--" for method in methods]
        return " & ".join([_latex(label), *own, "--" if random is None else f"${_in_maths(random)}$"]) + r" \\"

    lines = [
        "% Mean return [95% interval over seeds] (seeds).",
        rf"\begin{{tabular}}{{l{'r' * (len(methods) + 1)}}}",
        r"\hline",
        " & ".join(["task", *(_latex(method.name) for method in methods), "random"]) + r" \\",
    ]
    for role in ROLES:
        if tasks := sorted({task for method in methods for task in method.scores(role)}):
            mark = " (unseen)" if role == "unseen" else ""
            lines += [r"\hline", *(row(task + mark, ("mean", role, task), scales[task].random) for task in tasks)]
            lines.append(row(f"IQM of the {scales.unit}{mark}", ("iqm", role, False), 0 if scales.are_usable else None))
    with output(path) as partial:
        partial.write_text("\n".join([*lines, r"\hline", r"\end{tabular}", ""]), "utf-8", "replace")


def _latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(LATEX)))


def _in_maths(value: float) -> str:
    return re.sub(r"e(-\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", number(value))


def _interval(finding: Finding) -> str:
    value, low, high = finding.estimate
    bounds = "" if low is None else rf" {{\scriptsize $[{_in_maths(low)}, {_in_maths(high)}]$}}"
    return rf"${_in_maths(value)}${bounds} {{\scriptsize ({finding.seeds}{', cut' * _is_cut(finding)})}}"
