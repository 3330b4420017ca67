"""Ending a call that hangs, from any thread."""

import ctypes
import queue
import signal
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
CLOSE_SECONDS = 60  # that closing an environment may take
_local = threading.local()


def takes_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def within(seconds: float, call: Callable[[], T], since: Callable[[], float] = lambda: 0.0) -> T:
    """The result of `call`, or TimeoutError once it has gone that long without progress. `since` gives the time, by
    `time.monotonic`, of its latest progress."""
    start = time.monotonic()

    def left() -> float:
        return max(start, since()) + seconds - time.monotonic()

    if takes_signals() and not signal.getitimer(signal.ITIMER_REAL)[0]:
        return _under_alarm(seconds, call, left)
    return _in_deputy(call, left)


def _under_alarm(seconds: float, call: Callable[[], T], left: Callable[[], float]) -> T:
    def ring(number: int, _: FrameType | None) -> None:
        if (more := left()) <= 0:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, more, seconds)

    previous = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        return call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)


def _in_deputy(call: Callable[[], T], left: Callable[[], float]) -> T:
    """No signal reaches another thread, such as a Ray trial's. It hands the call to a deputy, and can stop waiting."""
    deputy = _local.deputy = getattr(_local, "deputy", None) or _Deputy()
    result: Future[T] = Future()
    deputy.jobs.put((call, result))
    while not wait([result], max(left(), 0)).done:
        if left() <= 0:
            _local.deputy = None
            deputy.abandon()
            raise TimeoutError
    return result.result()


class _Deputy:
    """Always the same thread for one caller, since a simulator may be tied to the thread that made it."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=(self.jobs,), name="environments", daemon=True)
        self._thread.start()
        weakref.finalize(self, self.jobs.put, None).atexit = False

    def abandon(self) -> None:
        """It ends as soon as it runs Python again, so that it neither spins nor plays on."""
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(SystemExit)
        )
        self._thread.join(0.1)


def _serve(jobs: "queue.SimpleQueue[Any]") -> None:
    for call, result in iter(jobs.get, None):
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)
        del call, result  # now, since a daemon thread that frees a tensor as Python exits aborts the process
