"""The names that formats 1 and 2 gave a function, by which its stored runs and datasets are still known.

Nothing new is named this way. These digests must stay exactly as they were.
"""

import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

PLAIN = (str, bytes, int, float, complex, range, Enum, PurePath, np.generic, type(None))


def former_names(function: Any) -> list[str]:
    try:
        return _names(function)
    except (ValueError, RecursionError):  # neither format could name it
        return []


def _names(function: Any) -> list[str]:
    inner = function.func if isinstance(function, functools.partial) else function
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    name, by_name_alone = _qualified(inner), inner is function and "<" not in inner.__qualname__
    first = name if by_name_alone else f"{name}-{_digest(_literals(function, inner))[:6]}"
    if by_name_alone and not isinstance(function, MethodType):
        return [first]
    return [f"{name}-{_digest(_described(function, True, ()))[:8]}", first]


def _literals(function: Any, inner: Any) -> list[Any]:
    parts = [*getattr(function, "args", ()), *sorted(getattr(function, "keywords", {}).items())]
    if code := getattr(inner, "__code__", None):
        parts += [code.co_names, *code.co_consts, *(inner.__defaults__ or ())]
    return [part for part in parts + _closure(inner) if _is_literal(part)]


def _is_literal(value: Any) -> bool:
    return all(map(_is_literal, value)) if isinstance(value, tuple) else isinstance(value, str | int | float | None)


def _described(value: Any, open_objects: bool, inside: tuple[int, ...]) -> Any:
    if isinstance(value, PLAIN):
        return repr(value)
    if id(value) in inside:
        return "itself"
    describe = functools.partial(_described, open_objects=open_objects, inside=(*inside, id(value)))
    if isinstance(value, Mapping):
        return sorted(repr([describe(key), describe(item)]) for key, item in value.items())
    if isinstance(value, set | frozenset):
        return sorted(repr(describe(item)) for item in value)
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, MethodType):
        return describe([value.__func__, value.__self__])
    if isinstance(value, CodeType):
        return describe([value.co_names, value.co_consts])
    if isinstance(value, FunctionType) and "<" in value.__qualname__:
        parts = [value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value)]
        return [_qualified(value), describe(parts)]
    if not isinstance(value, type) and (is_dataclass(value) or isinstance(value, SimpleNamespace)):
        names = getattr(value, "__dataclass_fields__", None) or vars(value)
        return [_qualified(type(value)), describe({name: getattr(value, name, None) for name in names})]
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, type | FunctionType):
        return _qualified(value)
    return [
        _qualified(type(value)),
        describe(getattr(value, "__dict__", {}) if open_objects else {}, open_objects=False),
    ]


def _qualified(function: Any) -> str:
    module = "script" if function.__module__ in (None, "__main__", "<run_path>") else function.__module__
    return f"{module}:{re.sub('[<>]', '', function.__qualname__.rpartition('<locals>.')[2])}"


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
