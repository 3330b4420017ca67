"""The game buffer."""

from lzero_marl.buffer.game import Batch, GameBuffer, Segment, Window

__all__ = ["Batch", "GameBuffer", "Segment", "Window"]
