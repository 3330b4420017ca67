"""Recorded episodes, and their files in the layout of ODIS and OffPyMARL."""

from lzero_marl.data.episodes import Episodes

__all__ = ["Episodes"]
