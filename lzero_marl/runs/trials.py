"""`.trial.json`: what a sweep keeps in each of its run folders, even those of trials that never started."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from lzero_marl.config.checking import build
from lzero_marl.errors import UserError, check_format
from lzero_marl.migrations import migrate_trial
from lzero_marl.utils.files import replacing

FORMAT_VERSION, FILE = 1, ".trial.json"


@dataclass(frozen=True)
class TrialStatus:
    experiment: str = ""
    grid: dict[str, str] = field(default_factory=dict)  # its point of the grid, as text
    seed: int = 0
    tags: list[str] = field(default_factory=list)
    status: Literal["unfinished", "finished", "failed"] = "unfinished"
    error: str = ""
    source: str = ""  # a digest of the weights that it started from, so that other weights make it start again
    node: str = ""  # the Ray node of its last start
    pid: int = 0  # and its process there
    format_version: int = FORMAT_VERSION


def read_status(folder: Path) -> TrialStatus | None:
    if not (folder / FILE).is_file():
        return None
    try:
        status = build(TrialStatus, migrate_trial(json.loads((folder / FILE).read_bytes())))
    except ValueError as error:
        raise UserError(f"{folder / FILE} is damaged, or comes from a newer lzero-marl: {error}") from None
    check_format(folder / FILE, status.format_version, [FORMAT_VERSION])
    return status


def write_status(folder: Path, status: TrialStatus) -> None:
    with replacing(folder / FILE) as partial:
        partial.write_text(json.dumps(asdict(status), indent=1))
