"""Recorded episodes, and the files that hold them."""

from lzero_marl.data.episodes import Episodes

__all__ = ["Episodes"]
