"""What names a player, as far as that can be checked with no environment and no model."""

import os
from collections.abc import Callable
from typing import Any

from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.runs.folders import find_checkpoint
from lzero_marl.utils import user_code
from lzero_marl.utils.scripts import PREFIX, Script, is_script

RANDOM = "random"
AnyPlayer = str | os.PathLike[str] | Script


def is_run(player: Any) -> bool:
    return player != RANDOM and not is_script(player)


def player_name(player: Any) -> str:
    """Of one that the user gave. A script's carries its function."""
    if not isinstance(player, str | os.PathLike | Script):
        hint = " Wrap a function in lzero_marl.Script." if callable(player) else ""
        raise UserError(f"A player is '{RANDOM}', a run or a script, not {player!r:.80}.{hint}")
    name = user_code.admit(player) if is_script(player) else os.fspath(player)  # type: ignore[arg-type]
    check_player(name)
    return name


def check_player(name: str) -> None:
    if is_script(name):
        script_function(name)
    elif name != RANDOM:
        if not os.path.exists(name) and (name.startswith(PREFIX) or user_code.is_name(name)):
            raise UserError(
                f"'{name}' is no run. A script is {PREFIX}FILE.py:FUNCTION, or lzero_marl.Script(function)."
            )
        find_checkpoint(name)


def check_players(config: Config, teacher: bool = False) -> None:
    """Its partners, and its `teacher`."""
    pools = [*config.env.partners.values(), *([config.run.imitate] if teacher and config.run.imitate else [])]
    for pool in pools:
        for name in [pool] if isinstance(pool, str) else pool:
            check_player(name)


def script_function(name: str) -> Callable[..., Any]:
    if not isinstance(name, user_code.Code):
        if not user_code.is_name(name):
            raise UserError(f"'{name}' is not of the form {PREFIX}MODULE:FUNCTION or {PREFIX}FILE.py:FUNCTION.")
        raise UserError(
            f"This run had {name} as a partner, and a checkpoint never imports code. Give it again: "
            "--partner AGENT=PLAYER on the command line, or partners= in Python."
        )
    return user_code.resolve_function(name, "A script")
