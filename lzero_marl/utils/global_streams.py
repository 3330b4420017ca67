"""The global generators of `random`, NumPy and torch, as one environment sees them.

Many environments draw from those. With a set of its own, an episode depends on its seed alone: not on what the process
drew before, on the other environments, or on a resume. The program's own streams are put back after each call.
"""

import ctypes
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

TWISTER_BYTES = 4 * 625  # the Mersenne Twister's words, and its place among them


class GlobalStreams:
    def __init__(self) -> None:
        self._twister = np.random.MT19937(0)
        self._python: Any = None
        self._torch: Any = None
        self._with_spare: Any = None  # NumPy's whole state, if it holds the second of a pair of normal draws

    @contextmanager
    def installed(self, seed: int | None = None) -> Iterator[None]:
        """They start from `seed`, or else go on from where the last block left them."""
        torch = getattr(sys.modules.get("torch"), "default_generator", None)  # if it is not imported, it is not used
        python, twister, torch_state = random.getstate(), np.random.get_bit_generator(), torch and torch.get_state()
        np.random.set_bit_generator(self._twister)
        if seed is None:
            self._restore(torch)
        else:
            _seed(seed, torch)
        before = self._twister_bytes()
        try:
            yield
        finally:
            self._python, self._torch = random.getstate(), torch and torch.get_state()
            if seed is not None or self._with_spare or self._twister_bytes() != before:  # `get_state` is slow
                state: Any = np.random.get_state(legacy=False)
                self._with_spare = state if state["has_gauss"] else None
            random.setstate(python)
            np.random.set_bit_generator(twister)
            if torch:
                torch.set_state(torch_state)

    def _restore(self, torch: Any) -> None:
        random.setstate(self._python)
        if self._with_spare:
            np.random.set_state(self._with_spare)
        if self._torch is not None:
            torch.set_state(self._torch)

    def _twister_bytes(self) -> bytes:
        return ctypes.string_at(self._twister.ctypes.state_address, TWISTER_BYTES)


def _seed(seed: int, torch: Any) -> None:
    """Each with a number of its own, since generators of one kind would repeat each other and the environment's."""
    first, second, third = ((seed * 0x9E3779B1 + place) % 2**32 for place in (1, 2, 3))
    random.seed(first)
    np.random.seed(second)
    if torch:
        torch.manual_seed(third)
