"""`report`: one page on many runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from lzero_marl.errors import UserError
from lzero_marl.report.gathering import gather

Place = str | os.PathLike[str]


def report(folders: Place | Sequence[Place], *, out: Place, tags: Sequence[str] = (), figures: str = "png") -> Path:
    """Writes a page on the runs in these folders, with its figures and a CSV beside it, and returns the page's path.

    With `tags`, only runs that have one of them count.
    """
    page = Path(out).expanduser()
    if page.suffix.lower() != ".html" or page.is_dir():
        raise UserError(f"A report must be an .html file, not {out}.")
    if figures not in ("png", "pdf"):
        raise UserError(f"figures must be png or pdf, not {figures!r}.")
    places = [folders] if isinstance(folders, str | os.PathLike) else folders
    methods = gather([Path(place).expanduser() for place in places], [tags] if isinstance(tags, str) else tags)

    from lzero_marl.report.comparison import write_report

    write_report(page, methods, figures)
    return page
