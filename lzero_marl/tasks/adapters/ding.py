"""DI-engine's `BaseEnv`: one agent, or a team in the form of its SMAC and PettingZoo environments."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.games import Game, Gym, Outcome, seeded_reset
from lzero_marl.tasks.adapters.masks import layers
from lzero_marl.tasks.adapters.spaces import MASK, as_gymnasium


class Ding(Gym):
    def __init__(self, name: str, env: Any) -> None:
        Game.__init__(self, name, env)
        first = seeded_reset(env, 0)  # many have no spaces until then
        if not isinstance(first, Mapping) or "agent_state" not in first:
            seen, played = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
            if _scales_actions(env) and isinstance(played, spaces.Box):
                played = spaces.Box(-1, 1, played.shape, np.float32)
            self._declare("ding", [(seen, played)])
        elif MASK in first:
            count, choices = np.shape(first[MASK])
            seen = spaces.Dict(agent_state=spaces.Box(-np.inf, np.inf, np.shape(first["agent_state"])[1:]))
            self._declare("ding_team", [(seen, spaces.Discrete(choices))] * count)
        else:
            raise UserError(f"The observation of {name} has 'agent_state', so it needs an '{MASK}' too.")

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        first, self._playing = seeded_reset(self.env, seed), self.possible_agents
        self._inner_step = _listened_to(self.env)
        return self._by_agent(first, None)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        outcome = super().step(actions)
        if self._inner_step and self._inner_step.timed_out and not self.agents:
            return outcome._replace(terminations={}, truncations=dict.fromkeys(self.possible_agents, True))
        return outcome

    def global_state(self) -> Any:
        return self._state

    def _by_agent(self, observation: Any, info: Any) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        self._state = observation.get("global_state") if isinstance(observation, Mapping) else None
        return super()._by_agent(observation, info)


class _InnerStep:
    """The `step` of a Gymnasium environment inside, whose two endings DI-engine merges into one `done`."""

    def __init__(self, env: gymnasium.Env) -> None:
        self._step, self.timed_out = env.step, False

    def __call__(self, action: Any) -> Any:
        result = self._step(action)
        self.timed_out = len(result) == 5 and bool(np.all(result[3]) and not np.all(result[2]))
        return result


def _listened_to(env: Any) -> _InnerStep | None:
    inner: Any = next((layer for layer in layers(env) if isinstance(layer, gymnasium.Env) and layer is not env), None)
    if inner is not None and not isinstance(inner.step, _InnerStep):
        inner.step = _InnerStep(inner)
    return None if inner is None else inner.step


def _scales_actions(env: Any) -> bool:
    """With `act_scale` it takes actions in [-1, 1], whatever its action space says."""
    held = vars(env)
    configs = [held[name] for name in ("_cfg", "cfg") if isinstance(held.get(name), Mapping)]
    return any(held.get(name) for name in ("_act_scale", "_use_act_scale")) or any(c.get("act_scale") for c in configs)
