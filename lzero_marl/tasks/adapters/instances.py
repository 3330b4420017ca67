"""Making and closing the user's environments, also those of which only one can be open."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.masks import layers
from lzero_marl.utils.commands import at_the_end
from lzero_marl.utils.hangs import CLOSE_SECONDS, within

Make = Callable[[], Any]


def made(name: str, make: Make) -> Any:
    try:
        return make()
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"Calling {name}() raised {type(error).__name__}: {error}") from error


def close(env: Any) -> None:
    if hasattr(env, "close"):
        env.close()


class Sole:
    """The one environment that is open in this process, of those that allow no copy. All who play it take turns.

    Some cannot be opened again once they are closed, so it stays open until the command ends.
    """

    def __init__(self) -> None:
        self.player: Any = None  # whose episode it is in
        self.users_own: set[Make] = set()  # functions that give one instance, which is not ours to close
        self._latest: dict[Make, Any] = {}  # what each function has made, also once it is closed
        self._open: Make | None = None
        self._is_kept = False

    def env(self, name: str, make: Make) -> Any:
        if make != self._open:
            self.close()
            try:
                self._latest[make] = made(name, make)
            except UserError:
                if make not in self._latest:  # else closing made no room for another, and the one there is must serve
                    raise
            self._open = make
        return self._latest[make]

    def keep(self) -> None:
        """Open until the running command ends, if there is one."""
        self._is_kept = self._is_kept or at_the_end(self._let_go)

    def leave(self) -> None:
        if not self._is_kept:
            self.close()

    def forget(self, make: Make) -> None:
        """It allows copies after all."""
        self.close()
        self._latest.pop(make, None)

    def close(self) -> None:
        make, self._open, self.player = self._open, None, None
        if make is not None and make not in self.users_own:
            close(self._latest[make])
            if any(hasattr(layer, "__del__") for layer in layers(self._latest[make])):  # which may be what frees it
                del self._latest[make]
                gc.collect()

    def _let_go(self) -> None:
        self._is_kept = False
        with suppress(TimeoutError):
            within(CLOSE_SECONDS, self.close)


SOLE = Sole()
