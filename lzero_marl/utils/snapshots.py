"""Copying a running environment, with new random generators in place of its own.

`copy.deepcopy` would not do. It copies the generators, so the copy knows the future; it shares a closure, so the copy
steps the original; and it builds an `EzPickle` anew, without its state.
"""

import copy
import io
import logging
import pickle
import random
import types
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from lzero_marl.utils.seeds import is_generator, reseed

PLAIN = {int, float, bool, str, bytes, type(None), tuple, list, dict, set, np.ndarray}
SHARED_TYPES = (type, types.ModuleType, types.CodeType, logging.Logger, io.TextIOWrapper, Space, random.SystemRandom)
SHARED_PACKAGES = {"pygame", "pyglet", "matplotlib", "_thread"}  # which draw and lock, and hold nothing of a game
GLOBAL_GENERATORS = (random.random.__self__, np.random.mtrand._rand)  # type: ignore[attr-defined]


class CopyError(Exception):
    """Something that the value holds cannot be copied."""


class Snapshot:
    """A value as it is now, from which any number of copies can be made.

    Copies hold the second of each pair in `replaced` in place of the first. If it is `tolerant`, they share with the
    original whatever cannot be copied, and `is_whole` is then false.
    """

    def __init__(self, value: Any, replaced: Iterable[tuple[Any, Any]] = (), tolerant: bool = False) -> None:
        file = io.BytesIO()
        writer = _Writer(file, {id(old): new for old, new in replaced}, tolerant)
        try:
            writer.dump(value)
        except Exception as error:
            raise CopyError(f"{type(error).__name__}: {error}") from error
        self._bytes, self._is_generator, self._held, self.is_whole = (
            file.getvalue(),
            writer.is_own,
            writer.held,
            writer.is_whole,
        )

    @property
    def generators(self) -> list[Any]:
        """The original's, which no copy draws from."""
        return [each for each, is_own in zip(self._held, self._is_generator, strict=True) if is_own]

    @property
    def shared(self) -> list[Any]:
        """The classes, functions, spaces and the like that the copies have in common with the original."""
        return [each for each, is_own in zip(self._held, self._is_generator, strict=True) if not is_own]

    def copy(self, seed: int | None) -> Any:
        """With no seed, its generators will draw what the original's would now."""
        held = [
            _renewed(each, None if seed is None else seed + (number << 32)) if is_own else each
            for number, (each, is_own) in enumerate(zip(self._held, self._is_generator, strict=True))
        ]
        reader = _Reader(io.BytesIO(self._bytes))
        reader.held = held
        try:
            return reader.load()
        except Exception as error:
            raise CopyError(f"{type(error).__name__}: {error}") from error


def is_own_generator(value: Any) -> bool:
    is_any = is_generator(value) or isinstance(value, np.random.BitGenerator)
    return (
        is_any and not isinstance(value, random.SystemRandom) and not any(value is each for each in GLOBAL_GENERATORS)
    )


class _Writer(pickle.Pickler):
    """What it does not write it keeps in `held`, and writes that place."""

    def __init__(self, file: io.BytesIO, replaced: Mapping[int, Any], tolerant: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.held, self.is_own, self.is_whole = list[Any](), list[bool](), True
        self._replaced, self._tolerant, self._places = replaced, tolerant, dict[int, int]()

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in PLAIN:
            return None
        if id(value) not in self._places:
            is_own = is_own_generator(value)
            if not (is_own or id(value) in self._replaced or _is_shared(value) or self._must_share(value)):
                return None
            self._places[id(value)] = len(self.held)
            self.held.append(self._replaced.get(id(value), value))
            self.is_own.append(is_own)
        return self._places[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            parts = _Globals(value), value.__closure__, value.__defaults__, value.__kwdefaults__
            return _function, parts
        if isinstance(value, types.CellType):
            return types.CellType, (), [value.cell_contents], None, None, _fill_cell
        if isinstance(value, types.MethodType) and not is_own_generator(value.__self__):
            return types.MethodType, (value.__func__, value.__self__)
        if hasattr(type(value), "__getstate__") and "_ezpickle_args" in getattr(value, "__dict__", ()):
            return _blank, (type(value),), vars(value), None, None, _fill_attributes
        return NotImplemented

    def _must_share(self, value: Any) -> bool:
        if not self._tolerant or self.reducer_override(value) is not NotImplemented:
            return False
        try:
            value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:
            self.is_whole = False
            return True
        return False


class _Reader(pickle.Unpickler):
    held: list[Any]

    def persistent_load(self, place: int) -> Any:
        return self.held[place]


class _Globals:
    """The part of a function that its copies share."""

    def __init__(self, function: types.FunctionType) -> None:
        self.code, self.__globals__ = function.__code__, function.__globals__


def _is_shared(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    package = (type(value).__module__ or "").partition(".")[0]
    is_drawing = package in SHARED_PACKAGES and type(value).__name__ not in ("Rect", "FRect", "Vector2", "Vector3")
    is_drawing = is_drawing and not type(value).__module__.startswith("pygame.sprite")
    return is_drawing or isinstance(value, (*SHARED_TYPES, _Globals)) or is_generator(value)


def _function(shared: _Globals, closure: Any, defaults: Any, keywords: Any) -> types.FunctionType:
    function = types.FunctionType(shared.code, shared.__globals__, None, defaults, closure)
    function.__kwdefaults__ = keywords
    return function


def _fill_cell(cell: types.CellType, contents: list[Any]) -> None:
    (cell.cell_contents,) = contents


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill_attributes(value: Any, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _renewed(generator: Any, seed: int | None) -> Any:
    if seed is None:
        return copy.deepcopy(generator)
    if isinstance(generator, np.random.Generator):
        return type(generator)(type(generator.bit_generator)(seed))
    reseed(renewed := copy.deepcopy(generator), seed)
    return renewed
