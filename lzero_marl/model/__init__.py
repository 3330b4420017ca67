"""The networks, and their checkpoints.

Axes: B agents, E entities, F entity columns, A actions, D features, K unrolled steps. Checkpoints hold the modules'
attribute names, and the optimiser's state follows the order of their parameters, so neither may change.
"""

from lzero_marl.model.backbone import Backbone
from lzero_marl.model.team import TeamModel
from lzero_marl.model.values import ValueModel

__all__ = ["Backbone", "TeamModel", "ValueModel"]
