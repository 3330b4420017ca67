"""`metrics.jsonl`: one JSON object a line."""

import json
from pathlib import Path
from typing import Any

from lzero_marl.utils.files import replacing


class MetricsFile:
    """Appends rows after the first `keep` bytes. What a killed run wrote past its last checkpoint is played again."""

    def __init__(self, path: Path, keep: int = 0) -> None:
        self._file = path.open("ab")
        self.size = min(keep, self._file.tell())
        self._file.truncate(self.size)

    def write(self, row: dict[str, Any]) -> None:
        self.size += self._file.write(json.dumps(row).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def write_metrics(path: Path, rows: list[dict[str, Any]]) -> None:
    with replacing(path) as partial:
        partial.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_metrics(path: Path) -> list[dict[str, Any]]:
    """The rows, less a last line that is half written."""
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
