"""The learned models. Axes: B agents, E entities, F entity columns, A actions, D features, K unrolled steps."""

from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.joint import JointPlanner
from lzero_marl.model.planner import Planner
from lzero_marl.model.team import TeamModel
from lzero_marl.model.values import Reflex, ValueModel
from lzero_marl.observation import Spec

Actor = Planner | Reflex

__all__ = ["Actor", "Backbone", "Planner", "TeamModel", "actor_for", "model_for"]


def model_for(spec: Spec, config: PolicyConfig) -> Backbone:
    return TeamModel(spec, config) if config.plans else ValueModel(spec, config)


def actor_for(model: Backbone, config: PolicyConfig, threads: int = 1) -> Actor:
    if isinstance(model, ValueModel):
        return Reflex(model, config)
    assert isinstance(model, TeamModel)
    return (JointPlanner if config.search.coordinated else Planner)(model, config, threads)
