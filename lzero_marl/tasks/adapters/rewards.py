"""From the agents' rewards and infos to each team's reward features. Axes: N agents, D features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.adapters.games import Outcome

REST = "rest"  # the feature for what the named ones leave of a scalar reward


class Rewards:
    """`size` is that of an agent's reward: 1, or the length of its vector."""

    def __init__(self, name: str, agents: Sequence[str], size: int, options: EnvConfig) -> None:
        self.name, self.size, self.teams = name, size, _teams(name, agents, options)
        named = tuple(options.features)
        if size > 1 and named and len(named) != size:
            raise UserError(f"env.features names {len(named)} ({', '.join(named)}), but a reward of {name} has {size}.")
        self.info_keys = named if size == 1 else ()
        if size > 1:
            self.features = named or tuple(f"reward_{i}" for i in range(size))
        else:
            self.features = (*named, REST) if named else ("reward",)
        if len(set(self.features)) < len(self.features):
            raise UserError(f"env.features must be different names, and '{REST}' is that of what they leave.")

    def of_agents(self, outcome: Outcome, agents: Sequence[Any]) -> np.ndarray:
        """[N, D]."""
        return np.array([self._phi(agent, outcome.rewards.get(agent, 0.0), outcome.infos) for agent in agents])

    def of_teams(self, phi: np.ndarray, acted: np.ndarray, shared: bool) -> np.ndarray:
        """[teams, D]: the members' sum, or if the reward is `shared`, the mean over those who `acted` [N]."""
        if not shared:
            return np.array([phi[members].sum(0) for members in self.teams.values()])
        counted = [[n for n in members if acted[n]] or members for members in self.teams.values()]
        return np.array([phi[members].mean(0) for members in counted])

    def _phi(self, agent: Any, reward: Any, infos: Mapping[Any, Any]) -> np.ndarray:
        reward = np.asarray(reward, np.float64).ravel()
        if len(reward) != self.size:
            if reward.any() or len(reward) > 1:
                raise UserError(f"A reward of {agent} in {self.name} has {len(reward)} numbers, and not {self.size}.")
            return np.zeros(self.size)
        if not self.info_keys:
            return reward
        parts = np.array([self._number(agent, key, (infos.get(agent) or {}).get(key, 0.0)) for key in self.info_keys])
        rest = reward[0] - parts.sum()
        return np.append(parts, 0.0 if abs(rest) < 1e-6 * abs(parts).sum() else rest)  # rounding is no reward

    def _number(self, agent: Any, key: str, value: Any) -> float:
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "fiub":
            raise UserError(f"env.features: '{key}' in the info of {agent} must be one number, not {value!r}.")
        return float(array.item())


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
