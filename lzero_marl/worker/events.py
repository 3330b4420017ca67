"""TensorBoard's events, written at once. Its own writer has a thread, which a full disk leaves waiting for ever."""

import time
from pathlib import Path

from lzero_marl.envs.runtime import Event, EventsWriter, SessionLog, scalar
from lzero_marl.utils.files import writing


class Events:
    """What DI-engine's workers use of a `SummaryWriter`. Earlier events from `first_step` on are hidden."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        with writing(folder):
            folder.mkdir(exist_ok=True)
            self._file = EventsWriter(str(folder / "events"), f".{time.time_ns()}")
        self._write(Event(step=first_step, file_version="brain.Event:2"))
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))
        self._closed = False

    def add_scalar(self, name: str, value: float, step: int) -> None:
        self._write(Event(step=step, summary=scalar(name, value)))

    def flush(self) -> None:
        if not self._closed:
            with writing(self._folder):
                self._file.flush()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with writing(self._folder):
                self._file.close()

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with writing(self._folder):
            self._file.write_event(event)
