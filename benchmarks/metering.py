"""Divides a run's time, or any other count that only rises, among its phases."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

Method = tuple[type, str]  # a class, and the name of one of its methods


class Meter:
    """Charges how far `read()` rises to the innermost phase that is running, or else to nothing.

    Whatever runs inside the phase `whole` is charged to that one. With `inside`, only what runs inside it is charged.
    """

    def __init__(
        self, phases: Mapping[str, Sequence[Method]], read: Callable[[], float], whole: str = "", inside: str = ""
    ) -> None:
        self.totals, self.calls = dict.fromkeys(phases, 0.0), Counter[str]()
        self._phases, self._whole, self._inside = phases, whole, inside
        self._read, self._last, self._running = read, 0.0, list[str]()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for phase, methods in self._phases.items():
                for owner, name in methods:
                    stack.enter_context(patch.object(owner, name, self._metered(phase, getattr(owner, name))))
            yield

    def _metered(self, phase: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def metered(*arguments: Any, **named: Any) -> Any:
            self._charge()
            self._running.append(self._whole if self._whole in self._running else phase)
            self.calls[phase] += 1
            result = method(*arguments, **named)
            self._charge()
            self._running.pop()
            return result

        return metered

    def _charge(self) -> None:
        now = self._read()
        if self._running and (not self._inside or self._inside in self._running):
            self.totals[self._running[-1]] += now - self._last
        self._last = now
