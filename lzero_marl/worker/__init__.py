"""DI-engine's workers for a team. Importing this registers them."""

from lzero_marl.worker.buffer import TeamBuffer
from lzero_marl.worker.collector import TeamCollector
from lzero_marl.worker.evaluator import TeamEvaluator
from lzero_marl.worker.hooks import SaveHook

__all__ = ["SaveHook", "TeamBuffer", "TeamCollector", "TeamEvaluator"]
