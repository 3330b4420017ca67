"""Where copies of an environment are played: nothing drawn there shows the real future, or changes it."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from types import ModuleType
from typing import Any, Self, TypeVar

import numpy as np
from gymnasium import Space

from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.seeds import reseed
from lzero_marl.utils.snapshots import Snapshot, is_own_generator

T = TypeVar("T")


class Sandbox:
    """Within it the global streams start from `seed`, and so do the generators that copies share with their original.
    All are put back afterwards. If it is `exact`, those generators go on as they are."""

    def __init__(self, seed: int, exact: bool = False) -> None:
        self._seed, self._exact, self._stack = seed, exact, ExitStack()
        self._seen: dict[int, Any] = {}
        self._made: dict[int, tuple[Any, Any]] = {}
        self._rewinds: list[Callable[[], None]] = []

    def __enter__(self) -> Self:
        self._stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # with any spare normal draw
        self._stack.enter_context(GlobalStreams().installed(self._seed))
        self._stack.callback(self.rewind)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def at_the_end(self, call: Callable[[], None]) -> None:
        self._stack.callback(call)

    def once(self, owner: Any, make: Callable[[], T]) -> T:
        """What `make` gave when it was first asked for this `owner`."""
        if id(owner) not in self._made:
            self._made[id(owner)] = owner, make()
        return self._made[id(owner)][1]

    def snapshot(self, value: Any, replaced: Iterable[tuple[Any, Any]] = (), tolerant: bool = False) -> Snapshot:
        """As `Snapshot`. Its copies may also draw from the generators of its spaces, classes and modules."""
        snapshot = Snapshot(value, replaced, tolerant)
        for shared in filter(self._is_new, snapshot.shared):
            self.borrow(self._generators_of(shared))
        return snapshot

    def borrow(self, generators: Iterable[Any]) -> None:
        for generator in filter(self._is_new, generators):
            self._rewinds.append(_rewinding(generator))
            if not self._exact:
                reseed(generator, self._seed + (len(self._rewinds) << 32))

    def rewind(self) -> None:
        """Puts the borrowed generators back."""
        for rewind in self._rewinds:
            rewind()

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new

    def _generators_of(self, shared: Any) -> list[Any]:
        if isinstance(shared, Space):
            own = filter(is_own_generator, vars(shared).values())
            return [*own, *(generator for part in _parts(shared) for generator in self._generators_of(part))]
        classes = shared.__mro__ if isinstance(shared, type) else ()
        modules = [shared] if isinstance(shared, ModuleType) else [sys.modules.get(kind.__module__) for kind in classes]
        names = [vars(owner) for owner in (*classes, *filter(None, modules))]
        if hasattr(type(shared), "__globals__") or "__globals__" in getattr(shared, "__dict__", ()):
            names.append(shared.__globals__)
        return [each for held in names for each in list(held.values()) if is_own_generator(each)]


def _parts(space: Space) -> list[Space]:
    parts = getattr(space, "spaces", ())
    return list(parts.values() if isinstance(parts, dict) else parts)


def _rewinding(generator: Any) -> Callable[[], None]:
    if isinstance(generator, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(generator, "bit_generator", generator)
        return partial(setattr, bits, "state", bits.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())
