"""Reads the raw scores in results/, for the tables and the plots."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent
Row = dict[str, Any]
Rows = list[Row]
CLOCKED = {"ippo": "JaxMARL's IPPO", "planner": "our MuZero", "mappo": "our MAPPO"}


def raw(name: str) -> Any:
    return json.loads((DOCS.parent / "results" / f"{name}.json").read_text())


def grouped(rows: Iterable[Row], by: str | Callable[[Row], Any]) -> dict[Any, Rows]:
    """By a column, or by a function of a row."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[by] if isinstance(by, str) else by(row)].append(row)
    return dict(groups)


def scores(file: str) -> Rows:
    """A row for each trial of a sweep and each task that it played."""
    return [trial | row for trial in raw(file).values() for row in trial["scores"]]
