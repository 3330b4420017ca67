"""Ctrl-C and SIGTERM as a request to stop at the next safe point."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_stop() -> Iterator[list[int]]:
    """Yields the signals received so far, and acts on the first when the block ends. A second one kills at once."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def note(number: int, _: FrameType | None) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)

    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    except Exception:
        if not received:  # otherwise the signal also reached the environments' processes, and this is the result
            raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if received:
        print("Stopped. The same command resumes the run.", file=sys.stderr)
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
