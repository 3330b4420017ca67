"""Paths, and writing a file so that a crash leaves either the old one or the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lzero_marl.errors import UserError

PARTIAL = ".partial-{}.tmp"


def as_path(value: object, role: str) -> Path:
    """What the user gave as the path of a `role`, such as "run"."""
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"The {role} must be given as a path, not as a {type(value).__name__}: {value!r:.80}.")
    return Path(value).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write, which then takes the place of `path`."""
    partial = path.with_name(PARTIAL.format(path.name))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. Any earlier file is unchanged.") from error
    finally:
        if partial.is_file():
            partial.unlink()


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """For a file that grows in place. The system's error for a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}. The same command resumes the run.") from error


def remove_partials(folder: Path, names: str) -> None:
    """Removes what a killed process left half written of the files with these `names`, a glob."""
    for leftover in folder.glob(PARTIAL.format(names)):
        leftover.unlink()
