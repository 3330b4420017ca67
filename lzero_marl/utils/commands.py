"""The span of one of the user's commands, such as `train`. A command that another calls is part of that one."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_running: ContextVar[tuple[ExitStack, dict[Any, Any]] | None] = ContextVar("command", default=None)


def command(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def run(*ordered: P.args, **named: P.kwargs) -> R:
        if _running.get() is not None:
            return function(*ordered, **named)
        with ExitStack() as ending:
            ending.callback(_running.reset, _running.set((ending, {})))
            return function(*ordered, **named)

    return run


def once(question: Any, about: Any, answer: Callable[[], R]) -> R:
    """A command answers a question about one object once."""
    if (running := _running.get()) is None:
        return answer()
    answers, key = running[1], (question, id(about))
    if key not in answers:
        answers[key] = about, answer()  # holding the object keeps its id its own
    return answers[key][1]


def at_the_end(action: Callable[[], Any]) -> bool:
    """Whether a command is running, which then does this as it ends."""
    if running := _running.get():
        running[0].callback(action)
    return running is not None
