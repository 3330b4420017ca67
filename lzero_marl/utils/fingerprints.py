"""The name and the identity of the user's function or task: one environment has one, and two have two."""

import functools
import re
import sys
from pathlib import Path
from types import MethodType
from typing import Any, NamedTuple

from lzero_marl.utils.commands import at_the_end, once
from lzero_marl.utils.content import SCRIPTS, content_hash


class Fingerprint(NamedTuple):
    name: str  # `module:function`, and for a variant a short hash of what is bound to the function
    digest: str  # of all the user's code and data that it reaches, wherever its file is and however it was named
    file: Path | None


# Playing an environment may change what it holds, such as a counter or a cache. That makes it no other environment.
_before_play: dict[str, Fingerprint] = {}  # by the digest that a command left it with


def fingerprint(given: Any, file: Path | None = None) -> Fingerprint:
    """`file` is where it was found, for a class that does not know its own."""
    return once("fingerprint", given, lambda: _taken(given, _file_of(_definition(given)) or file))


def _taken(given: Any, file: Path | None) -> Fingerprint:
    """It keeps the fingerprint that it came to a command with, afterwards too."""
    digest = _digest(given, file)
    marks = _before_play.get(digest) or Fingerprint(_name(given, file), digest, file)

    def note_change() -> None:
        if (after := _digest(given, marks.file)) != marks.digest:
            _before_play[after] = marks

    at_the_end(note_change)
    return marks


def module_name(file: Path) -> str:
    """What `import` would call the file."""
    parts = [] if file.stem == "__init__" else [file.stem]
    for folder in file.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(re.sub(r"\W|^(?=\d)", "_", part) for part in parts)


def _digest(given: Any, file: Path | None) -> str:
    return content_hash(given, file and file.parent, follow=True)[:16]


def _name(given: Any, file: Path | None) -> str:
    if not callable(given):
        return given.name
    defined = _definition(given)
    module = defined.__module__ if defined.__module__ not in SCRIPTS else module_name(file) if file else "script"
    name = f"{module}:{re.sub('[<>]', '', defined.__qualname__.rpartition('<locals>.')[2])}"
    is_variant = defined is not given or "<" in defined.__qualname__ or isinstance(given, MethodType)
    return f"{name}-{content_hash(given, file and file.parent, follow=False)[:8]}" if is_variant else name


def _definition(given: Any) -> Any:
    """The function or the class behind a partial or an instance."""
    inner = given.func if isinstance(given, functools.partial) else given
    return inner if hasattr(inner, "__qualname__") else type(inner)


def _file_of(defined: Any) -> Path | None:
    """A file that was run has left no module, but its functions still have its globals."""
    functions = [defined, *(vars(defined).values() if isinstance(defined, type) else ())]
    scopes = [getattr(function, "__globals__", {}) for function in functions]
    scopes.append(getattr(sys.modules.get(defined.__module__), "__dict__", {}))
    file = next((scope.get("__file__") for scope in scopes if scope.get("__name__") == defined.__module__), None)
    return Path(file).resolve() if file and not file.startswith("<") else None
