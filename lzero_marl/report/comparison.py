"""A report's files: the page, its figures and its exports."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lzero_marl.report import exports
from lzero_marl.report.figures import STYLE, Painter
from lzero_marl.report.findings import caveats, findings
from lzero_marl.report.gathering import Gathered
from lzero_marl.report.page import write_page
from lzero_marl.report.reading import AXES
from lzero_marl.report.scaling import Scales
from lzero_marl.utils.files import replacing


def write_report(path: Path, gathered: Gathered, scales: Scales, kind: str) -> None:
    methods, skipped = gathered
    found, painter = findings(methods, scales), Painter(methods, scales)
    iqm, chances = ([f for f in found if f.statistic == name] for name in ("iqm", "probability_of_improvement"))
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figures = {f"curves-{axis}": painter.curves(axis) for axis in AXES} | {"profiles": painter.profiles()}
        figures["iqm"] = painter.intervals(iqm, f"interquartile mean of the {scales.unit}")
        figures |= {"improvement": painter.intervals(chances, "probability of improvement")} if chances else {}
        pictures = {
            name: _save(figure, path.with_name(f"{path.stem}-{name}.{kind}")) for name, figure in figures.items()
        }
    exports.write_csv(path.with_suffix(".csv"), methods, found, scales, skipped)
    exports.write_latex(path.with_suffix(".tex"), methods, found, scales)
    exports.write_marl_eval(path.with_suffix(".json"), methods)
    write_page(
        path,
        "report.html",
        methods=methods,
        skipped=skipped,
        found=found,
        scales=scales,
        caveats=list(caveats(methods, scales)),
        pictures=pictures,
        axes=AXES,
        tags=sorted({tag for method in methods for tag in method.tags}),
        shown=exports.number,
    )


def _save(figure: Figure, path: Path) -> str:
    """Writes the file and an SVG of the same stem, and returns the SVG's element. matplotlib escapes its text."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    with replacing(path.with_suffix(".svg")) as partial:
        partial.write_text(text.getvalue(), "utf-8", "replace")
    if path.suffix != ".svg":
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=130)
    return "<svg" + text.getvalue().partition("<svg")[2]
