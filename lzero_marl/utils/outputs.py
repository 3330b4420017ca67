"""Files whose names a user might choose too. We replace or delete one only if it is still as we wrote it.

Each folder's ledger has the checksum and the name of every such file that we have written there.
"""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from lzero_marl.errors import UserError
from lzero_marl.utils.files import replacing, writing

LEDGER = ".lzero-marl.sha256"


def is_our_output(path: Path) -> bool:
    path = path.resolve()
    return path.is_file() and _entry(path, path.name) in _ledger(path.parent)


def check_outputs_are_free(paths: Iterable[Path]) -> None:
    """For the files that a command is told to write, before it does any work."""
    if taken := [str(path) for path in paths if _is_the_users(path)]:
        raise UserError(
            f"This would overwrite {', '.join(taken)}, which lzero-marl has no record of writing, or which changed "
            "since. Choose another name, or move that away."
        )


@contextmanager
def output(path: Path) -> Iterator[Path]:
    """As `replacing`. A file of the user's at `path` is kept under another name."""
    with replacing(path) as partial:
        yield partial
        if _is_the_users(path):
            _keep(path)
        # Before the file takes its place, so that no crash leaves one of ours unrecorded.
        if (entry := _entry(partial, path.name)) not in _ledger(path.parent):
            with (path.parent / LEDGER).open("ab") as ledger:
                ledger.write(entry)


def withdraw_output(path: Path) -> None:
    """Deletes an output that is out of date. A file of the user's at `path` is kept under another name."""
    with writing(path):
        if _is_the_users(path):
            _keep(path)
        path.unlink(missing_ok=True)


def _is_the_users(path: Path) -> bool:
    return os.path.lexists(path) and not is_our_output(path)


def _keep(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    kept = path.rename(next(name for name in names if not os.path.lexists(name)))
    print(f"{path} is not on record as lzero-marl's own, so it is kept as {kept.name}.", file=sys.stderr)


def _entry(file: Path, name: str) -> bytes:
    with file.open("rb") as content:
        return os.fsencode(f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {name}\n")


def _ledger(folder: Path) -> bytes:
    return (folder / LEDGER).read_bytes() if (folder / LEDGER).is_file() else b""
