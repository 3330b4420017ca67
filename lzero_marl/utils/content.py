"""A hash of what the user's function or object holds and does, which is the same in every process.

joblib hashes the data. This tells it what stands for the things that it cannot pickle, or pickles by name alone.
"""

import argparse
import dis
import functools
import hashlib
import json
import logging
import os
import re
import sys
import sysconfig
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from contextlib import suppress
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import gymnasium
import numpy as np
from joblib.hashing import NumpyHasher

from lzero_marl.utils.seeds import is_generator

MAX_DEPTH = 80  # of nested objects, within Python's limit on recursion
MEMBER_DEPTH = 6  # within a member of a set. Each is hashed apart, and may refer to all the others.
SCRIPTS = (None, "__main__", "<run_path>")  # the module of what a file defines when it is run, and not imported


def content_hash(given: Any, home: Path | None, follow: bool) -> str:
    """With `follow`, the user's named functions and classes count by their code and the globals that it reads.
    Otherwise they count by name, as a library's always do. Paths are taken from the folder `home`."""
    return _Hasher(home, follow).hash(given)


class _Hasher(NumpyHasher):
    def __init__(self, home: Path | None, follow: bool, depth: int = 0) -> None:
        super().__init__("sha1")
        self._home, self._follow, self._depth = home, follow, depth
        self._opened: dict[int, Any] = {}  # functions and classes, which may refer to each other
        self._members: dict[tuple[int, int], tuple[Any, str]] = {}  # by id and depth. Holding one keeps its id its own.

    def save(self, value: Any) -> None:
        self._depth += 1
        try:
            super().save(self._stand_in(value) if self._depth < MAX_DEPTH else type(value).__name__)
        except Exception:  # a lock, a connection or the like, which may refuse to be pickled in any way
            super().save(type(value).__name__)
        finally:
            self._depth -= 1

    def memoize(self, value: Any) -> None:
        if not isinstance(value, tuple):  # whether equal constants are one object is up to the compiler
            super().memoize(value)

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, str | PurePath):
            text = str.__str__(value) if isinstance(value, str) else os.fspath(value)
            return text.removeprefix(str(self._home)) if self._home else text
        if isinstance(value, FunctionType | type):
            return self._definition(value)
        if isinstance(value, CodeType):
            return _instructions(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, set | frozenset):  # their order is the process's
            return sorted(self._hash_apart(member) for member in value)
        try:
            return _functions_inside(value) or _as_data(value)
        except Exception:  # it only looked like an array or a table
            return value

    def _hash_apart(self, member: Any) -> str:
        depth = max(self._depth, MAX_DEPTH - MEMBER_DEPTH)
        if (id(member), depth) not in self._members:
            apart = _Hasher(self._home, self._follow, depth)
            apart._members = self._members
            self._members[id(member), depth] = member, apart.hash(member)
        return self._members[id(member), depth][1]

    def _definition(self, value: Any) -> Any:
        if isinstance(value, type):
            is_users, is_closure = _is_users(value.__module__, None), False
            name = value.__name__ if is_users else f"{value.__module__}.{value.__qualname__}"
        else:  # by its code, since `functools.wraps` lends a function the names of another
            code = value.__code__
            is_users, is_closure = _is_users(value.__module__, code.co_filename), "<" in code.co_qualname
            name = code.co_name if is_users else f"{value.__globals__.get('__name__')}.{code.co_qualname}"
        if id(value) in self._opened or not (is_closure or (is_users and self._follow)):
            return name
        self._opened[id(value)] = value
        if isinstance(value, type):
            return name, value.__bases__, {key: each for key, each in vars(value).items() if _is_member(key, each)}
        bound = name, value.__defaults__, value.__kwdefaults__, _closure(value)
        if is_users:
            return *bound, code, _globals_read(value)
        return (*bound, code) if code.co_name == "<lambda>" else bound


def _functions_inside(value: Any) -> tuple[Any, ...]:
    """Of what a library's decorator, such as `property` or `cache`, has made."""
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, functools.cached_property):
        return (value.func,)
    holds_more = isinstance(value, functools.partial | MethodType)
    is_wrapper = isinstance(value, classmethod) or (callable(value) and not holds_more)
    if is_wrapper and not _is_users(type(value).__module__, None) and hasattr(value, "__wrapped__"):
        return (value.__wrapped__,)
    return ()


def _as_data(value: Any) -> Any:
    """Numbers count as such, and not by how their library lays them out."""
    if is_generator(value) or isinstance(value, logging.Logger):  # their state is the process's
        return None
    if isinstance(value, gymnasium.Space):  # its text leaves out the middle of a long array
        return repr(value), [getattr(value, part, None) for part in ("low", "high", "nvec", "start", "spaces")]
    if isinstance(value, memoryview | KeysView | ValuesView | ItemsView):
        return list(value)
    if isinstance(value, np.ma.MaskedArray):
        return value.data, np.ma.getmaskarray(value)
    if isinstance(value, MappingProxyType) or (
        type(value) is dict and not all(type(key) in (str, int) for key in value)
    ):
        return list(value.items())
    if not hasattr(type(value), "__array__"):
        return value
    if hasattr(value, "columns"):  # a table. In pandas, two columns may have one name.
        return list(value.items()) if hasattr(value, "iloc") else [(name, value[name]) for name in value.columns]
    if hasattr(value, "detach"):  # a tensor. NumPy lacks some of torch's short floats.
        is_short = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if is_short else value).detach().cpu()
    numbers = np.asarray(value, order="C")
    return (value.index, numbers) if hasattr(value, "iloc") else numbers


def _is_users(module: str | None, file: str | None) -> bool:
    """Whether code is the user's own, and so may change, as opposed to Python's, a library's or ours."""
    if (module or "").partition(".")[0] in ("lzero_marl", "zoo", *sys.builtin_module_names):
        return False
    if file is None and module not in SCRIPTS:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
    is_installed = file and re.search(r"[/\\](site|dist)-packages[/\\]", file)
    return not is_installed and not (file or "").startswith((sysconfig.get_path("stdlib"), "<frozen"))


def _is_member(name: str, value: Any) -> bool:
    """Of a class, as opposed to what Python notes on it."""
    return not name.startswith("__") or isinstance(value, FunctionType)


def _closure(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            contents.append(cell.cell_contents)
    return contents


def _instructions(code: CodeType) -> list[tuple[str, Any]]:
    """They hold no line number, comment or docstring."""
    return [
        (step.opname, code.co_consts[step.arg or 0] if step.opcode in dis.hasconst else step.argval)
        for step in _disassembled(code)
    ]


def _globals_read(function: FunctionType) -> dict[str, Any]:
    steps = list(_steps(function.__code__))
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} - {"__name__"}
    read = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, value in read.items():
        # Beside the environment's own, a script's arguments and modules hold such things as the seed and the budget.
        is_own_module = isinstance(value, ModuleType) and _is_users(value.__name__, None)
        if (is_own_module or isinstance(value, argparse.Namespace)) and (used := attributes & vars(value).keys()):
            read[name] = {key: vars(value)[key] for key in used}
    return read | ({"__file__": Path(read["__file__"]).name} if "__file__" in read else {})


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from _disassembled(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _steps(inner)


@functools.lru_cache(1024)
def _disassembled(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(dis.get_instructions(code))


def weights_digest(weights: Mapping[str, Any], task_weights: Mapping[str, list[float]]) -> str:
    """Of a checkpoint's weights and each task's w."""
    digest = hashlib.sha256(json.dumps(task_weights, sort_keys=True).encode())
    for name in sorted(weights):
        digest.update(weights[name].numpy().tobytes())
    return digest.hexdigest()
