"""The user's code, called on updates, episodes and evaluations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lzero_marl.config import Config
from lzero_marl.errors import UserError, suggest
from lzero_marl.utils.contracts import name_of

if TYPE_CHECKING:
    from lzero_marl.model import Backbone

METHODS = ("on_update", "on_episode", "on_evaluation")
RESERVED = ("kind", "env_step", "train_iter", "seconds", "stage", "task")  # the other fields of a row of metrics


@dataclass
class Event:
    """What has just happened in a run."""

    kind: str  # "update", "episode" or "evaluation"
    # An update's losses; an episode's `task`, `return`, `steps` and any `won`; an evaluation's scores by task.
    values: Mapping[str, Any]
    env_step: int
    train_iter: int
    model: "Backbone"
    config: Config
    folder: Path
    logged: list[tuple[str, float]] = field(default_factory=list, repr=False)
    stopping: bool = field(default=False, repr=False)
    member: int = 0  # of a population

    def log(self, name: str, value: float) -> None:
        """Adds to the curve `name`, in the metrics, TensorBoard and W&B. It shows the mean since its last point."""
        if not isinstance(name, str) or name in RESERVED:
            raise UserError(f"A callback cannot log under the name {name!r}.")
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise UserError(f"A callback logged '{name}' as {value!r}, which is not one finite number.")
        self.logged.append((name, number))

    def stop(self) -> None:
        """Ends the run after this round of updates, as if its budget were spent. Later stages do not start."""
        self.stopping = True


class Callback:
    """Override any of these. A plain function is a callback too, and gets every event."""

    def on_update(self, event: Event) -> None:
        pass

    def on_episode(self, event: Event) -> None:
        """Called for each training episode, after the collection in which it ended."""

    def on_evaluation(self, event: Event) -> None:
        pass


class Callbacks:
    """Those of one call of `train`, over all its stages."""

    def __init__(self, given: Any = ()) -> None:
        self.stopped = False
        self._listeners: dict[str, list[Callable[[Event], Any]]] = {name.removeprefix("on_"): [] for name in METHODS}
        for callback in given if isinstance(given, list | tuple) else [given]:
            for method, listener in _methods(callback).items():
                self._listeners[method.removeprefix("on_")].append(listener)

    def wants(self, kind: str) -> bool:
        return bool(self._listeners[kind])

    def notify(self, event: Event) -> None:
        for listener in self._listeners[event.kind]:
            listener(event)
        self.stopped |= event.stopping


def _methods(callback: Any) -> dict[str, Callable[[Event], Any]]:
    if isinstance(callback, type):
        raise UserError(f"A callback is an instance: write {callback.__name__}(), not {callback.__name__}.")
    methods = {name: getattr(callback, name) for name in dir(callback) if name.startswith("on_")}
    methods = {name: method for name, method in methods.items() if callable(method)}
    for name in methods.keys() - METHODS:
        raise UserError(f"The callback {name_of(callback)} has {name}, which is never called. {suggest(name, METHODS)}")
    if not methods and not callable(callback):
        raise UserError(f"A callback is a function or has one of {', '.join(METHODS)}, and {callback!r} is neither.")
    return methods or dict.fromkeys(METHODS, callback)
