"""A report's files: the page, its figures and its exports."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from lzero_marl.errors import UserError
from lzero_marl.report import exports, marl_eval
from lzero_marl.report.figures import STYLE, Painter
from lzero_marl.report.findings import CrossPlay, caveats, findings
from lzero_marl.report.gathering import Gathered
from lzero_marl.report.page import write_page
from lzero_marl.report.reading import AXES
from lzero_marl.report.scaling import Scales
from lzero_marl.runs.scores import FILE as SCORES
from lzero_marl.utils.outputs import check_outputs_are_free, is_our_output, output

FIGURES = (*(f"curves-{axis}" for axis in AXES), "profiles", "iqm", "improvement")
EXPORTS = (".csv", ".tex", ".json")


def write_report(path: Path, gathered: Gathered, scales: Scales, kind: str, crossed: Sequence[CrossPlay] = ()) -> None:
    """It writes all of its files or, if one of them is the user's or a run's, none."""
    figure_files = {name: path.with_name(f"{path.stem}-{name}.{kind}") for name in FIGURES}
    if path.with_suffix(".json").name == SCORES and (path.parent / "config.yaml").exists():
        raise UserError(f"The report's {SCORES} would take the place of the run's own. Choose another name.")
    methods, skipped = gathered.methods, gathered.skipped
    found, painter = findings(methods, scales), Painter(methods, scales)
    iqm, chances = ([f for f in found if f.statistic == name] for name in ("iqm", "probability_of_improvement"))
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):  # of letters that its font lacks
        figures = {f"curves-{axis}": painter.curves(axis) for axis in AXES} | {"profiles": painter.profiles()}
        figures["iqm"] = painter.intervals(iqm, f"interquartile mean of the {scales.unit}")
        figures |= {"improvement": painter.intervals(chances, "probability of improvement")} if chances else {}
        drawn = [file for name in figures for file in _with_svg(figure_files[name])]
        check_outputs_are_free([path, *map(path.with_suffix, EXPORTS), *drawn])
        pictures = {name: _save(figure, figure_files[name]) for name, figure in figures.items()}
    for name in figure_files.keys() - figures.keys():  # an earlier report's, on other methods
        for stale in filter(is_our_output, _with_svg(figure_files[name])):
            stale.unlink()
    exports.write_csv(path.with_suffix(".csv"), methods, found, scales, skipped, crossed)
    exports.write_latex(path.with_suffix(".tex"), methods, found, scales)
    marl_eval.write(path.with_suffix(".json"), methods)
    write_page(
        path,
        "report.html",
        methods=methods,
        skipped=skipped,
        found=found,
        crossed=crossed,
        scales=scales,
        caveats=list(caveats(methods, scales)),
        pictures=pictures,
        axes=AXES,
        tags=sorted({tag for method in methods for tag in method.tags}),
        shown=exports.number,
    )


def _with_svg(path: Path) -> list[Path]:
    return sorted({path, path.with_suffix(".svg")})


def _save(figure: Figure, path: Path) -> str:
    """Writes the file and an SVG of the same stem, and returns the SVG's element. matplotlib escapes its text."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    with output(path.with_suffix(".svg")) as partial:
        partial.write_text(text.getvalue(), "utf-8", "replace")
    if path.suffix != ".svg":
        with output(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=130)
    return "<svg" + text.getvalue().partition("<svg")[2]
