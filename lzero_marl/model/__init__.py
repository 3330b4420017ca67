"""The learned model. Axes: B agents, E entities, F entity columns, A actions, D features, K unrolled steps."""

from lzero_marl.model.planner import Planner
from lzero_marl.model.team import TeamModel

__all__ = ["Planner", "TeamModel"]
