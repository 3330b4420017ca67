"""Tasks and their simulators, finding them by id, and how they map onto a model's inputs."""

from lzero_marl.tasks.base import Observation, Simulator, Task, Transition
from lzero_marl.tasks.registry import Family, find_task, register
from lzero_marl.tasks.spec import Spec
from lzero_marl.tasks.task_set import TaskSet
from lzero_marl.tasks.vector import Seen, TimeStep, VectorEnv

__all__ = [
    "Family",
    "Observation",
    "Seen",
    "Simulator",
    "Spec",
    "Task",
    "TaskSet",
    "TimeStep",
    "Transition",
    "VectorEnv",
    "find_task",
    "register",
]
