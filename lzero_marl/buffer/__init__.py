"""The record that steps are kept in, and replay."""

from lzero_marl.buffer.record import Record
from lzero_marl.buffer.replay import Batch, Replay

__all__ = ["Batch", "Record", "Replay"]
