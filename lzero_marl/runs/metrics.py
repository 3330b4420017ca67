"""`metrics.jsonl`, with one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from lzero_marl.errors import UserError
from lzero_marl.utils.files import replacing, writing


class MetricsFile:
    """Appends rows after the first `keep` bytes. What a killed run wrote past its last checkpoint is played again."""

    def __init__(self, path: Path, keep: int = 0) -> None:
        self._path = path
        with writing(path), path.open("a+b") as file:
            file.seek(0)
            self.size = file.read(keep).rfind(b"\n") + 1
            file.truncate(self.size)

    def write(self, row: dict[str, Any]) -> None:
        with writing(self._path), self._path.open("ab") as file:
            self.size += file.write(json.dumps(row).encode() + b"\n")


def write_metrics(path: Path, rows: list[dict[str, Any]]) -> None:
    with replacing(path) as partial:
        partial.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The rows, less a last line that is half written."""
    rows = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError:
            raise UserError(f"{path}, line {number}, is damaged: it is not JSON.") from None
    return rows
