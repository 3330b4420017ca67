"""A report's files: the page, its figures and its CSV."""

import csv
import io
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from lzero_marl.report.figures import STYLE, Painter
from lzero_marl.report.findings import Finding, caveats, findings
from lzero_marl.report.gathering import AXES, Method
from lzero_marl.report.page import write_page
from lzero_marl.utils.files import replacing

COLUMNS = ("statistic", "method", "against", "role", "task", "value", "low", "high", "seeds", "seed", "run", "status")


def write_report(path: Path, methods: Sequence[Method], kind: str) -> None:
    found, painter = findings(methods), Painter(methods)
    iqm, chances = ([f for f in found if f.statistic == name] for name in ("iqm", "probability_of_improvement"))
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figures = {f"curves-{axis}": painter.curves(axis) for axis in AXES} | {"profiles": painter.profiles()}
        figures["iqm"] = painter.intervals(iqm, "interquartile mean of the return")
        figures |= {"improvement": painter.intervals(chances, "probability of improvement")} if chances else {}
        pictures = {
            name: _save(figure, path.with_name(f"{path.stem}-{name}.{kind}")) for name, figure in figures.items()
        }
    _write_csv(path.with_suffix(".csv"), methods, found)
    tags = sorted({tag for method in methods for tag in method.tags})
    write_page(
        path,
        "report.html",
        methods=methods,
        found=found,
        caveats=list(caveats(methods)),
        pictures=pictures,
        axes=AXES,
        tags=tags,
    )


def _save(figure: Figure, path: Path) -> str:
    """Writes the file, and returns the figure as an SVG element, in which matplotlib has escaped all text."""
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:], dpi=130)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]


def _write_csv(path: Path, methods: Sequence[Method], found: Sequence[Finding]) -> None:
    rows: list[dict[str, Any]] = [
        {"statistic": f.statistic, "method": f.method.name, "against": f.against and f.against.name, "role": f.role}
        | {"task": " ".join(f.tasks), "seeds": f.seeds, **f.estimate._asdict()}
        for f in found
    ]
    for method in methods:
        for run in method.runs:
            about = {"statistic": "score", "method": method.name, "seed": run.seed, "run": str(run.folder)}
            scores = [{"role": run.role(task), "task": task, "value": run.score(task)} for task in run.evaluations]
            rows += [about | score | {"status": run.status} for score in scores or [{}]]
    with replacing(path) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS)
        writer.writeheader()
        writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(tuple("=+-@")) or value.startswith(tuple("\t\r")) else value
    return None if value is None else f"{value:.10g}"
