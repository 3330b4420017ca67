"""From the agents' rewards and infos to their reward features. Axes: N agents, D features."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.adapters.spaces import as_array

REST = "rest"  # the feature for what the named ones leave of a scalar reward
PLAIN_NUMBERS = (float, int, np.floating, np.integer)


class Rewards:
    """`size` is that of an agent's reward: 1, or the length of its vector."""

    def __init__(self, name: str, agents: Sequence[str], size: int, options: EnvConfig) -> None:
        self.name, self.size, self.teams = name, size, _teams(name, agents, options)
        named, self._shaping_key = tuple(options.features), options.shaping
        if size > 1 and named and len(named) != size:
            raise UserError(f"env.features names {len(named)} ({', '.join(named)}), but a reward of {name} has {size}.")
        self.info_keys = named if size == 1 else ()
        if size > 1:
            self.features = named or tuple(f"reward_{i}" for i in range(size))
        else:
            self.features = (*named, REST) if named else ("reward",)
        if len(set(self.features)) < len(self.features):
            raise UserError(f"env.features must be different names, and '{REST}' is that of what they leave.")

    def of_agents(self, agents: Sequence[Any], rewards: Mapping[Any, Any], infos: Mapping[Any, Any]) -> np.ndarray:
        """[N, D]."""
        handed = [rewards.get(agent, 0.0) for agent in agents]
        if len(self.features) == 1 and all(isinstance(reward, PLAIN_NUMBERS) for reward in handed):
            return np.array(handed, np.float64)[:, None]
        return np.array([self.of_agent(agent, rewards.get(agent), infos.get(agent) or {}) for agent in agents])

    def of_agent(self, agent: Any, reward: Any, info: Mapping[str, Any], batch: tuple[int, ...] = ()) -> np.ndarray:
        """[*batch, D]. An agent that was handed nothing has None, or a plain 0."""
        reward = np.zeros(batch) if reward is None else as_array(reward).astype(np.float64)
        reward = reward.reshape(*batch, -1)
        if (size := reward.shape[-1]) != self.size:
            if reward.any() or size > 1:
                raise UserError(f"A reward of {agent} in {self.name} has {size} numbers, and not {self.size}.")
            return np.zeros((*batch, self.size))
        if not self.info_keys:
            return reward
        parts = np.stack([_number("env.features", agent, info, key, batch) for key in self.info_keys], -1)
        rest = reward - parts.sum(-1, keepdims=True)
        is_rounding = abs(rest) < 1e-6 * abs(parts).sum(-1, keepdims=True)
        return np.concatenate([parts, np.where(is_rounding, 0.0, rest)], -1)

    def shaping(self, agent: Any, info: Mapping[str, Any], batch: tuple[int, ...] = ()) -> np.ndarray:
        """[*batch]: what `env.shaping` adds to the agent's reward."""
        bonus = _number("env.shaping", agent, info, self._shaping_key or "", batch)
        if not (abs(bonus) < 1e30).all():
            raise UserError(f"env.shaping: '{self._shaping_key}' in the info of {agent} is NaN or infinite.")
        return bonus


def _number(setting: str, agent: Any, info: Mapping[str, Any], key: str, batch: tuple[int, ...]) -> np.ndarray:
    """0 if the info lacks the key."""
    array = as_array(value := info.get(key, np.zeros(batch)))
    if array.size != math.prod(batch) or array.dtype.kind not in "fiub":
        raise UserError(f"{setting}: '{key}' in the info of {agent} must be one number, not {value!r}.")
    return array.reshape(batch).astype(np.float64)


def _teams(name: str, agents: Sequence[str], options: EnvConfig) -> dict[str, list[int]]:
    if not options.teams:
        alone = {agent: [number] for number, agent in enumerate(agents)}
        return alone if options.rewards == "own" else {"team": list(range(len(agents)))}
    listed = [agent for members in options.teams.values() for agent in members]
    if missing := [agent for agent in agents if agent not in listed]:
        strangers = [agent for agent in listed if agent not in agents]
        hint = f" It has no agent '{strangers[0]}'. {suggest(strangers[0], missing)}" if strangers else ""
        raise UserError(f"env.teams must name every agent of {name}, and lacks {', '.join(missing)}.{hint}")
    # A variant with a smaller team may lack some who are named.
    teams = {team: [agents.index(a) for a in members if a in agents] for team, members in options.teams.items()}
    return {team: members for team, members in teams.items() if members}
