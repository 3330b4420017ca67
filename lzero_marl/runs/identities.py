"""`.identities.json`: the digest of each of the user's environments and functions that a run names.

A name is only how one was spelt. The digest says whether the one that is given now is the one that the run had.
"""

import json
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

from lzero_marl.errors import UserError, check_format
from lzero_marl.tasks.registry import is_own_code
from lzero_marl.utils import user_code
from lzero_marl.utils.files import replacing
from lzero_marl.utils.user_code import Code

FILE, FORMAT_VERSION = ".identities.json", 1


def read_digests(folder: Path) -> dict[str, str]:
    """By name. A run that has none knows its code by name alone."""
    if not (path := folder / FILE).is_file():
        return {}
    try:
        values = json.loads(path.read_bytes())
        check_format("it", values["format_version"], [FORMAT_VERSION])
        return {name: str(digest) for name, digest in values["digests"].items()}
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def note_digests(folder: Path, values: Mapping[str, Any]) -> None:
    """Of the code in a config's values."""
    if digests := {str(code): code.marks().digest for code in _own_code(values)}:
        with replacing(folder / FILE) as partial:
            noted = {"format_version": FORMAT_VERSION, "digests": read_digests(folder) | digests}
            partial.write_text(json.dumps(noted, indent=1))


def forget_digests(folder: Path) -> None:
    """An environment that has failed will be mended, and the run should then resume."""
    (folder / FILE).unlink(missing_ok=True)


def changed_code(values: Mapping[str, Any], folder: Path) -> list[str]:
    """The names in a config's values that stood for other code or data in the run in `folder`."""
    digests = read_digests(folder)
    return [code for code in _own_code(values) if code in digests and digests[code] != code.marks().digest]


def check_same_code(values: Mapping[str, Any], folder: Path) -> None:
    for name in changed_code(values, folder):
        raise UserError(
            f"{folder} holds a different run: its {name} had other code or data than this one. Choose another --out. "
            f"If the change does not matter, delete {folder / FILE} and the run goes on."
        )


def named_as_saved(values: Mapping[str, Any], saved: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A config's values, with each of the user's functions under one name: that in the `saved` values of the run in
    `folder` if it is there, and else its first."""
    ours, theirs = _own_code(values), user_code.worlds_in(saved)
    names = _saved_names(ours, theirs, read_digests(folder) if saved else {})
    first: dict[str, str] = {}  # by digest
    for code, name in names.items():
        first.setdefault(code.marks().digest, name)
    for code in (code for code in ours if code not in names):
        spare = (f"{code}~{number}" for number in count(2))
        free = next(name for name in chain([code], spare) if name not in names.values())
        names[code] = first.setdefault(code.marks().digest, free)
    return user_code.renamed(values, {code: name for code, name in names.items() if name != code})


def _saved_names(ours: list[Code], theirs: list[str], digests: Mapping[str, str]) -> dict[Code, str]:
    """For those of `ours` that are among `theirs`: by digest, or by name where there is none."""
    names: dict[Code, str] = {}
    for code in ours:
        by_digest = [name for name in theirs if digests.get(name) == code.marks().digest]
        unclaimed = [name for name in theirs if name not in digests and name not in names.values()]
        if code in by_digest or code in unclaimed:
            names[code] = code
        elif found := by_digest or [name for name in unclaimed if name not in ours and code.answers_to(name)]:
            names[code] = found[0]
    return names


def _own_code(values: Mapping[str, Any]) -> list[Code]:
    return [name for name in user_code.worlds_in(values) if is_own_code(name)]
