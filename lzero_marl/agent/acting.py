"""The half of an algorithm that acting needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lzero_marl.agent.greedy import GreedyPolicy
from lzero_marl.agent.joint import JointPlanner
from lzero_marl.agent.planner import Planner
from lzero_marl.agent.stochastic import StochasticPolicy
from lzero_marl.agent.unshared import UnsharedPlanner
from lzero_marl.config import PolicyConfig, PolicyType
from lzero_marl.config.policy import Family
from lzero_marl.errors import UserError
from lzero_marl.model import Backbone
from lzero_marl.model.stock import own_parts, stock_model
from lzero_marl.tasks import Observation, Spec
from lzero_marl.utils.actions import all_legal
from lzero_marl.utils.contracts import check_outputs, is_ours, name_of

AnyPlanner = Planner | GreedyPolicy | StochasticPolicy


def planner_class(config: PolicyConfig) -> type[AnyPlanner]:
    searcher = JointPlanner if config.search.coordinated else Planner
    classes: dict[Family, type[AnyPlanner]] = {
        "planning": searcher,
        "action_values": GreedyPolicy,
        "policy_gradient": StochasticPolicy,
    }
    return classes[config.family]


def stock_planner(model: Any, config: PolicyConfig, threads: int = 1) -> AnyPlanner:
    kind = UnsharedPlanner if config.plans and model.spec.kinds else planner_class(config)
    return kind(model, config, threads)


@dataclass(frozen=True)
class Acting:
    """`learner.algorithm.Algorithm` adds the half that training needs."""

    name: str
    type: PolicyType
    model: Callable[[Spec, PolicyConfig], Backbone] = stock_model
    planner: Callable[[Any, PolicyConfig, int], AnyPlanner] = stock_planner

    def planner_for(self, model: Backbone, config: PolicyConfig, threads: int = 1) -> AnyPlanner:
        planner = self.planner(model, config, threads)
        if not isinstance(planner, wanted := planner_class(config)):
            raise UserError(f"The planner ({name_of(self.planner)}) must be a {wanted.__name__} with this config.")
        return planner

    def needs(self, model: Backbone, config: PolicyConfig) -> dict[str, str]:
        """The user's code that this model cannot play without, by the part that it is."""
        needs = own_parts(model, config)
        if not needs and self.model is not stock_model:
            needs["model function"] = name_of(self.model)
        if self.planner is not stock_planner:
            needs["planner"] = name_of(self.planner)
        return needs


def checked_plan(
    planner: AnyPlanner,
    seen: Observation,
    z: np.ndarray,
    w: np.ndarray,
    rng: np.random.Generator,
    evaluating: bool,
    sizes: Sequence[int] | None = None,
) -> Any:
    """`planner.plan`, checked if it is the user's."""
    result = planner.plan(seen, z, w, rng, evaluating, sizes)
    if not is_ours(planner):
        outputs = [getattr(result, name, None) for name in ("action", "policy")]
        check_outputs("planner", planner, outputs, action=(len(z),), policy=seen.legal.shape)
        parts, columns = planner.model.spec.action_parts, seen.legal.shape[1]
        exists = (
            result.action.dtype.kind in "iu"
            and 0 <= result.action.min() <= result.action.max() < (columns // parts) ** parts
        )
        if not exists or not all_legal(result.action, seen.legal, parts):
            raise UserError(f"The planner ({name_of(planner)}) chose an action that is not legal.")
    return result
