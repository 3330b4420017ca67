"""The user's own functions, by name.

Configs and checkpoints hold only names. A name leads to code only if the user gave it to this process, so opening
someone else's checkpoint imports nothing.
"""

import functools
import hashlib
import importlib
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lzero_marl.errors import UserError

KEYS = ("env.tasks", "env.eval_tasks", "env.judged_tasks", "env.entities", "policy.model.encoder")
_NAME = re.compile(r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*(-[0-9a-f]{6})?")
_given: dict[str, Callable[..., Any] | None] = {}  # None until it is imported


def is_name(text: str) -> bool:
    """Whether this has the form `module:function` or `file.py:function`."""
    return _NAME.fullmatch(text) is not None


def is_given(name: str) -> bool:
    return name in _given


def admit(value: Any) -> Any:
    """Takes note of a function or a name that the user gave, or a list of them, and returns the names."""
    if isinstance(value, list | tuple):
        return [admit(item) for item in value]
    if callable(value):
        _given[name := _name_of(value)] = value
        return name
    if isinstance(value, str) and is_name(value):
        _given.setdefault(value, None)
    return value


def admitted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The user's nested config values, with what they give under `KEYS` admitted."""
    return {
        name: admit(value)
        if f"{prefix}{name}" in KEYS
        else admitted(value, f"{prefix}{name}.")
        if isinstance(value, Mapping)
        else value
        for name, value in values.items()
    }


def resolve(name: str, key: str) -> Callable[..., Any]:
    """The function behind the value of a config key."""
    if not is_name(name):
        raise UserError(f"{key} must be a function, `module:function` or `file.py:function`, not '{name}'.")
    if name not in _given:
        raise UserError(
            f"This run was trained with your own {key.rpartition('.')[2]} ({name}), and a checkpoint never imports "
            f"code. Give it again: {key}=MODULE:NAME on the command line, or {key.rpartition('.')[2]}= in Agent.load."
        )
    function = _given[name] = _given[name] or _imported(name)
    return function


def given() -> dict[str, Callable[..., Any] | None]:
    """The table itself, for handing to a worker process."""
    return _given


def _imported(name: str) -> Callable[..., Any]:
    where, _, path = name.rpartition(":")
    folder = str(Path(where).expanduser().resolve().parent if where.endswith(".py") else Path.cwd())
    if folder not in sys.path:  # as `python` has it, and an installed command does not
        sys.path.append(folder)
    try:
        script = str(Path(where).expanduser())
        names = runpy.run_path(script) if where.endswith(".py") else vars(importlib.import_module(where))
    except Exception as error:
        raise UserError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    first, *rest = path.split(".")
    found = functools.reduce(lambda owner, part: getattr(owner, part, None), rest, names.get(first))
    if not callable(found):
        raise UserError(f"{where} has no function '{path}'.")
    return found


def _name_of(function: Any) -> str:
    """`module:function`. What that does not tell apart, such as two lambdas, also gets a digest."""
    inner = function.func if isinstance(function, functools.partial) else function
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    module = "script" if inner.__module__ in (None, "__main__", "<run_path>") else inner.__module__
    name = f"{module}:{re.sub('[<>]', '', inner.__qualname__.rpartition('<locals>.')[2])}"
    if inner is function and "<" not in inner.__qualname__:
        return name
    code = getattr(inner, "__code__", None)
    parts = [*getattr(function, "args", ()), *sorted(getattr(function, "keywords", {}).items())]
    parts += [code.co_names, *code.co_consts, *(getattr(inner, "__defaults__", None) or ())] if code else []
    parts += [cell.cell_contents for cell in getattr(inner, "__closure__", None) or ()]
    return f"{name}-{hashlib.sha256(repr([p for p in parts if _is_literal(p)]).encode()).hexdigest()[:6]}"


def _is_literal(value: Any) -> bool:
    """Whether its text is the same in every process, which resuming needs."""
    if isinstance(value, tuple):
        return all(map(_is_literal, value))
    return isinstance(value, str | int | float | None)
