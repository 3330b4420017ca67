"""Names for the user's functions, such that two variants of one environment get two names."""

import functools
import hashlib
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

PLAIN = (str, bytes, int, float, complex, range, Enum, PurePath, np.generic, type(None))


class Fingerprint(NamedTuple):
    name: str  # `module:function`, with a digest of whatever is bound to the function
    former: str  # the name in run folders of the first release, whose digest covered only literals
    opaque: tuple[Any, ...]  # what no digest can cover, and tells namesakes apart within this process
    bound: tuple[Any, ...]  # the bound objects themselves, by id; it stays the same if one is changed in place


def fingerprint(function: Any) -> Fingerprint:
    inner = function.func if isinstance(function, functools.partial) else function
    inner = inner if hasattr(inner, "__qualname__") else type(inner)
    name = former = _qualified(inner)
    by_name_alone = inner is function and "<" not in inner.__qualname__
    if by_name_alone and not isinstance(function, MethodType):
        return Fingerprint(name, former, (id(function),), (id(function),))
    parts = _bound_to(function, inner)
    if not by_name_alone:
        former = f"{name}-{_digest([part for part in parts if _is_literal(part)])[:6]}"
    reader = _Reader()
    description = reader.describe(function)
    owner = function.__self__ if isinstance(function, MethodType) else getattr(inner, "__code__", function)
    owner = inner if isinstance(function, functools.partial) and isinstance(inner, type) else owner
    return Fingerprint(f"{name}-{_digest(description)[:8]}", former, tuple(reader.opaque), _ids((name, owner, *parts)))


class _Reader:
    """Describes a value in text that is the same in every process, which resuming needs."""

    def __init__(self) -> None:
        self.opaque: list[Any] = []
        self._inside: list[int] = []

    def describe(self, value: Any, open_objects: bool = True) -> Any:
        if isinstance(value, PLAIN):
            return repr(value)
        if id(value) in self._inside:
            return "itself"
        self._inside.append(id(value))
        description = self._contents(value, open_objects)
        self._inside.pop()
        return description

    def _contents(self, value: Any, open_objects: bool) -> Any:
        describe = functools.partial(self.describe, open_objects=open_objects)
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
            self.opaque.append(value.co_code)  # it differs between versions of Python
            return describe([value.co_names, value.co_consts])
        if isinstance(value, FunctionType) and "<" in value.__qualname__:
            self.opaque.append(id(value.__globals__))
            inside = [value.__code__, value.__defaults__, value.__kwdefaults__, _closure(value)]
            return [_qualified(value), describe(inside)]
        if not isinstance(value, type) and (is_dataclass(value) or isinstance(value, SimpleNamespace)):
            names = getattr(value, "__dataclass_fields__", None) or vars(value)
            return [_qualified(type(value)), describe({name: getattr(value, name, None) for name in names})]
        self.opaque.append(id(value))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, type | FunctionType):
            return _qualified(value)
        # Only its own plain attributes: the objects that it refers to may hold any state of the process.
        attributes = getattr(value, "__dict__", {}) if open_objects else {}
        return [_qualified(type(value)), self.describe(attributes, open_objects=False)]


def _qualified(function: Any) -> str:
    module = "script" if function.__module__ in (None, "__main__", "<run_path>") else function.__module__
    return f"{module}:{re.sub('[<>]', '', function.__qualname__.rpartition('<locals>.')[2])}"


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _bound_to(function: Any, inner: Any) -> list[Any]:
    parts = [*getattr(function, "args", ()), *sorted(getattr(function, "keywords", {}).items())]
    if code := getattr(inner, "__code__", None):
        parts += [code.co_names, *code.co_consts, *(inner.__defaults__ or ())]
    return parts + _closure(inner)


def _ids(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_ids, value))
    return value if _is_literal(value) else id(value)


def _is_literal(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_literal, value))
    return isinstance(value, str | int | float | None)


def _digest(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
