"""Multi-agent MuZero with successor features. Names load on first use, so that importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lzero_marl import entry, extend, mcts
    from lzero_marl.agent import Agent
    from lzero_marl.cli import train_script
    from lzero_marl.config.ding import make_configs
    from lzero_marl.entry import train
    from lzero_marl.errors import UserError
    from lzero_marl.utils.scripts import Script

__all__ = ["Agent", "Script", "UserError", "entry", "extend", "make_configs", "mcts", "train", "train_script"]
_HOMES = {
    "Agent": "agent",
    "Script": "utils.scripts",
    "UserError": "errors",
    "make_configs": "config.ding",
    "train": "entry",
    "train_script": "cli",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
