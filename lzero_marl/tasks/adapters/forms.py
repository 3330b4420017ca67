"""How each library lays out a team's observations and actions. Ours are dicts by agent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import MASK, mask_in


class ByAgent:
    """PettingZoo's and JaxMARL's dicts."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        """The observations and the masks by agent. An info may stand for its mask."""
        if not isinstance(observations, Mapping):
            raise UserError(f"It takes a dict of observations by agent, not a {type(observations).__name__}.")
        if not isinstance(masks, Mapping | None):
            raise UserError("masks must be a dict by agent, of masks or of infos.")
        return observations, masks

    def join(self, actions: dict[Any, Any]) -> Any:
        """What `step` takes."""
        return actions


class Single(ByAgent):
    """Gymnasium's one agent."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        return {agents[0]: observations}, None if masks is None else {agents[0]: masks}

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


class DingSingle(Single):
    def join(self, actions: dict[Any, Any]) -> Any:
        return np.atleast_1d(super().join(actions))


class DingTeam(ByAgent):
    """DI-engine's `agent_state` and `action_mask`, with a row for each agent. No agent is shown `global_state`."""

    def split(self, agents: Sequence[Any], observations: Any, masks: Any) -> tuple[Mapping, Mapping | None]:
        if not isinstance(observations, Mapping) or not {"agent_state", MASK} <= observations.keys():
            raise UserError(f"It takes a dict with 'agent_state' and '{MASK}'.")
        views = _each(agents, observations["agent_state"], "observation")
        legal = _each(agents, observations[MASK] if masks is None else masks, "mask")
        return {agent: {"agent_state": views[agent], MASK: legal[agent]} for agent in agents}, None

    def join(self, actions: dict[Any, Any]) -> Any:
        return np.array(list(actions.values()))


FORMS: dict[str, ByAgent] = {
    "parallel": ByAgent(),
    "turns": ByAgent(),
    "jaxmarl": ByAgent(),
    "single": Single(),
    "tuple": InOrder(),
    "ding": DingSingle(),
    "ding_team": DingTeam(),
}


def _each(agents: Sequence[Any], values: Any, kind: str) -> dict[Any, Any]:
    if not isinstance(values, Sequence | np.ndarray) or len(values) != len(agents):
        raise UserError(f"It takes one {kind} for each of its {len(agents)} agents, in order.")
    return dict(zip(agents, values, strict=True))
