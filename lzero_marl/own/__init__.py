"""The user's own PettingZoo environment as a task. It imports neither PettingZoo nor DI-engine."""

from lzero_marl.own.opening import described_task, open_tasks
from lzero_marl.own.task import OwnTask

__all__ = ["OwnTask", "described_task", "open_tasks"]
