"""How each library lays out a team's observations and actions. Ours are dicts by agent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.masks import mask_in, masks_by_agent
from lzero_marl.tasks.adapters.spaces import MASK


class ByAgent:
    """PettingZoo's and JaxMARL's dicts."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        """The observations and the masks by agent, for agents of these names. An info may stand for its mask."""
        if not isinstance(observations, Mapping):
            raise UserError(f"It takes a dict of observations by agent, not a {type(observations).__name__}.")
        if masks is None or (isinstance(masks, Mapping) and masks.keys() & observations.keys()):
            return observations, masks
        given = {str(agent): agent for agent in observations}
        found = masks_by_agent(masks, list(given), agents)
        return observations, {agent: found.get(name) for name, agent in given.items()}

    def join(self, actions: dict[Any, Any]) -> Any:
        """What `step` takes."""
        return actions


class Single(ByAgent):
    """Gymnasium's one agent."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        return {0: observations}, None if masks is None else {0: masks}

    def join(self, actions: dict[Any, Any]) -> Any:
        (action,) = actions.values()
        return action


class InOrder(ByAgent):
    """Gymnasium's tuple of agents, who share one info."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        masks = mask_in(masks) if isinstance(masks, Mapping) else masks
        return _each(agents, observations, "observation"), None if masks is None else _each(agents, masks, "mask")

    def join(self, actions: dict[Any, Any]) -> Any:
        return tuple(actions.values())


class Stacked(InOrder):
    """JaxMARL's games that have their agents in order, or along an axis."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        return by_agent(agents, observations, "observation"), None if masks is None else by_agent(agents, masks, "mask")


class DingSingle(Single):
    def join(self, actions: dict[Any, Any]) -> Any:
        action = super().join(actions)
        return action if isinstance(action, dict | tuple) else np.atleast_1d(action)


class DingTeam(ByAgent):
    """DI-engine's `agent_state` and `action_mask`, with a row for each agent. No agent is shown `global_state`."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        if not isinstance(observations, Mapping) or not {"agent_state", MASK} <= observations.keys():
            raise UserError(f"It takes a dict with 'agent_state' and '{MASK}'.")
        views = _each(agents, observations["agent_state"], "observation")
        legal = _each(agents, observations[MASK] if masks is None else masks, "mask")
        return {agent: {"agent_state": views[agent], MASK: legal[agent]} for agent in views}, None

    def join(self, actions: dict[Any, Any]) -> Any:
        return np.array(list(actions.values()))


FORMS: dict[str, ByAgent] = {
    "parallel": ByAgent(),
    "turns": ByAgent(),
    "jaxmarl": ByAgent(),
    "jaxmarl_in_order": Stacked(),
    "single": Single(),
    "tuple": InOrder(),
    "ding": DingSingle(),
    "ding_team": DingTeam(),
}


def by_agent(agents: Sequence[Any], values: Any, kind: str) -> dict[Any, Any]:
    """From a dict by agent, a tuple, or arrays that have an axis of agents, which may be in a dict of their own."""
    if isinstance(values, Mapping) and all(agent in values for agent in agents):
        return {agent: values[agent] for agent in agents}
    if isinstance(values, Mapping):
        parts = {key: by_agent(agents, part, kind) for key, part in values.items()}
        return {agent: {key: part[agent] for key, part in parts.items()} for agent in agents}
    shape = (len(values),) if isinstance(values, Sequence) else np.shape(values)
    if shape[:1] == (len(agents),):
        return {agent: values[number] for number, agent in enumerate(agents)}
    if shape.count(len(agents)) != 1:
        raise UserError(f"Each of its {len(agents)} agents needs its own {kind}, and they have one of shape {shape}.")
    return {agent: values.take(number, shape.index(len(agents))) for number, agent in enumerate(agents)}


def _each(agents: Sequence[Any], values: Any, kind: str) -> dict[Any, Any]:
    if not (isinstance(values, Sequence) or len(getattr(values, "shape", ())) > 0) or len(values) != len(agents):
        raise UserError(f"It takes one {kind} for each of its {len(agents)} agents, in order.")
    return dict(enumerate(values))
