"""The game buffer."""

from lzero_marl.buffer.game import Batch, GameBuffer, History, Segment, Window

__all__ = ["Batch", "GameBuffer", "History", "Segment", "Window"]
