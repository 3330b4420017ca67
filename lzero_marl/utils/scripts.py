"""A hand-written policy, as a player."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lzero_marl.errors import UserError

PREFIX = "script:"


@dataclass(frozen=True)
class Script:
    """`function(agent, observation)` gives that agent's action. All three are in the environment's own form."""

    function: Callable[[Any, Any], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise UserError(f"A Script takes a function of (agent, observation), not {self.function!r:.80}.")


def is_script(player: Any) -> bool:
    """A `Script`, or its name. With only one colon, that would be a function in a module called `script`."""
    is_named = isinstance(player, str) and player.startswith(PREFIX) and player.count(":") > 1
    return is_named or isinstance(player, Script)


def function_name(name: str) -> str:
    """`module:function` of a script's name. Any other name stays as it is."""
    return name.removeprefix(PREFIX) if is_script(name) else name
