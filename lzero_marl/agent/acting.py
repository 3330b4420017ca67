"""The half of an algorithm that acting needs, and acting for several teams at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lzero_marl.agent.exploring import Explore
from lzero_marl.agent.greedy import GreedyPolicy
from lzero_marl.agent.joint import JointPlanner
from lzero_marl.agent.planner import Planner
from lzero_marl.agent.unshared import UnsharedPlanner
from lzero_marl.config import PolicyConfig, PolicyType
from lzero_marl.errors import UserError
from lzero_marl.model import Backbone
from lzero_marl.model.stock import own_parts, stock_model
from lzero_marl.tasks import Observation, Spec, Task
from lzero_marl.utils.actions import all_legal, random_actions
from lzero_marl.utils.contracts import check_outputs, is_ours, name_of

Actor = Planner | GreedyPolicy


def stock_planner(model: Any, config: PolicyConfig, threads: int = 1) -> Actor:
    if not config.plans:
        return GreedyPolicy(model, config)
    if model.spec.kinds:
        return UnsharedPlanner(model, config, threads)
    return (JointPlanner if config.search.coordinated else Planner)(model, config, threads)


@dataclass(frozen=True)
class Acting:
    """`learner.algorithm.Algorithm` adds the half that training needs."""

    name: str
    type: PolicyType
    model: Callable[[Spec, PolicyConfig], Backbone] = stock_model
    planner: Callable[[Any, PolicyConfig, int], Actor] = stock_planner

    def actor(self, model: Backbone, config: PolicyConfig, threads: int = 1) -> Actor:
        actor = self.planner(model, config, threads)
        searcher = JointPlanner if config.search.coordinated else Planner
        wanted = searcher if config.plans else GreedyPolicy
        if not isinstance(actor, wanted):
            raise UserError(f"The planner ({name_of(self.planner)}) must be a {wanted.__name__} with this config.")
        return actor

    def needs(self, model: Backbone, config: PolicyConfig) -> dict[str, str]:
        """The user's code that this model cannot play without, by the part that it is."""
        needs = own_parts(model, config)
        if not needs and self.model is not stock_model:
            needs["model function"] = name_of(self.model)
        if self.planner is not stock_planner:
            needs["planner"] = name_of(self.planner)
        return needs


def decide(
    actor: Actor,
    seen: Observation,
    z: np.ndarray,
    w: np.ndarray,
    rng: np.random.Generator,
    evaluating: bool,
    sizes: Sequence[int] | None = None,
) -> Any:
    """`actor.plan`, checked if it is the user's."""
    result = actor.plan(seen, z, w, rng, evaluating, sizes)
    if not is_ours(actor):
        outputs = [getattr(result, name, None) for name in ("action", "policy")]
        check_outputs("planner", actor, outputs, action=(len(z),), policy=seen.legal.shape)
        parts, columns = actor.model.spec.action_parts, seen.legal.shape[1]
        exists = (
            result.action.dtype.kind in "iu"
            and 0 <= result.action.min() <= result.action.max() < (columns // parts) ** parts
        )
        if not exists or not all_legal(result.action, seen.legal, parts):
            raise UserError(f"The planner ({name_of(actor)}) chose an action that is not legal.")
    return result


def act(
    actor: Actor,
    tasks: Sequence[Task],
    seen: Observation,
    z: np.ndarray,
    w: np.ndarray,
    rng: np.random.Generator,
    *,
    epsilon: np.ndarray | float = 0.0,
    explore: Explore = random_actions,
    evaluating: bool = False,
    watch: Callable[[Any], None] | None = None,
) -> list[dict[str, np.ndarray]]:
    """Each team's `action` [N] and `policy` [N, A], from one search. z, w and epsilon are per team.

    `seen` has the agents of all the teams, in order. `watch` is shown the search.
    """
    sizes = [task.num_agents for task in tasks]
    result = decide(actor, seen, z.repeat(sizes, 0), w.repeat(sizes, 0), rng, evaluating, sizes)
    if watch is not None:
        watch(result)
    actions = result.action
    if np.any(epsilon):
        explores = rng.random(len(actions)) < np.broadcast_to(epsilon, len(sizes)).repeat(sizes)
        actions = np.where(explores, explore(seen.legal, rng, tasks[0].action_parts), actions)
    decisions, start = [], 0
    for task in tasks:
        team = slice(start, start := start + task.num_agents)
        decisions.append({"action": actions[team], "policy": result.policy[team, : task.num_actions]})
    return decisions
