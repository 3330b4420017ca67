"""`report`: one page on many runs."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lzero_marl.errors import UserError
from lzero_marl.report.gathering import gather
from lzero_marl.report.scaling import Scales
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path

Place = str | os.PathLike[str]


@command
def report(
    folders: Place | Sequence[Place] = (),
    *,
    out: Place,
    tags: Sequence[str] = (),
    figures: str = "png",
    methods: Mapping[str, Place | Sequence[Place]] | None = None,
    best: Mapping[str, float] | None = None,
    cross_play: bool | Sequence[Any] = False,
) -> Path:
    """Writes a page on the runs in these folders, with its figures and exports beside it, and returns the page's path.

    With `tags`, only runs that have one of them count. `methods` names further folders' runs, and `best` gives the
    score that is 1 on a task's scale. `cross_play` is True, or the tasks, to play each method's seeds in one team.
    """
    page = as_path(out, "report")
    if page.suffix.lower() != ".html" or page.is_dir():
        raise UserError(f"A report must be an .html file, not {out}.")
    if figures not in ("png", "pdf", "svg"):
        raise UserError(f"figures must be png, pdf or svg, not {figures!r}.")
    names = {path: str(name) for name, places in (methods or {}).items() for path in _paths(places)}
    if not (places := [*_paths(folders), *names]):
        raise UserError("Name a folder of runs to report.")
    gathered = gather(places, [tags] if isinstance(tags, str) else tags, names)
    scales = Scales.of(
        gathered.methods, {gathered.spellings.get(task, task): top for task, top in (best or {}).items()}
    )
    for folder, reason in gathered.skipped.items():
        print(f"{folder} is skipped. {reason}", file=sys.stderr)

    from lzero_marl.report.comparison import write_report

    crossed = []
    if cross_play:
        from lzero_marl.entry.cross_play import cross_play_tables

        given = cross_play if isinstance(cross_play, list | tuple) else [] if cross_play is True else [cross_play]
        crossed = cross_play_tables(gathered.methods, given, gathered.spellings)
    write_report(page, gathered, scales, figures, crossed)
    return page


def scores_text(folders: Iterable[Path]) -> str:
    """The scores that a report of these runs would have, as a table."""
    from lzero_marl.report.exports import number

    try:
        methods = gather(folders).methods
    except UserError:  # none has an evaluation
        return ""
    rows = [
        [method.name, task, run.seed, number(run.score(task)), run.basis(task)]
        for method in methods
        for (_, task), runs in method.cells().items()
        for run in runs
    ]
    return tabulate(rows, ["method", "task", "seed", "mean return", "of"], disable_numparse=True)


def _paths(places: Place | Sequence[Place]) -> list[Path]:
    listed = places if isinstance(places, Iterable) and not isinstance(places, str) else [places]
    return [as_path(place, "folder of runs") for place in listed]
