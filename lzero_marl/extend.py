"""What it takes to change the algorithm, or to add tasks. docs/extending.md explains each."""

from lzero_marl.agent.greedy import GreedyPolicy
from lzero_marl.agent.joint import JointPlanner
from lzero_marl.agent.planner import Planner
from lzero_marl.learner.algorithm import ALGORITHMS, Algorithm
from lzero_marl.learner.callbacks import Callback, Event
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.model import TeamModel, ValueModel
from lzero_marl.model.encoder import EntityEncoder
from lzero_marl.model.heads import Dynamics, Prediction
from lzero_marl.model.values import Mixer
from lzero_marl.tasks import Family, Observation, Simulator, Task, Transition, find_task, register

__all__ = [
    "ALGORITHMS",
    "Algorithm",
    "Callback",
    "Dynamics",
    "EntityEncoder",
    "Event",
    "Family",
    "GreedyPolicy",
    "JointPlanner",
    "Loss",
    "Mixer",
    "Objective",
    "Observation",
    "Planner",
    "Prediction",
    "Simulator",
    "Task",
    "TeamModel",
    "Transition",
    "ValueModel",
    "Values",
    "find_task",
    "register",
]
