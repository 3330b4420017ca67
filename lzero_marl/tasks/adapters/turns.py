"""PettingZoo's `AECEnv`. A step is one agent's move, for which the others wait."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.games import Game, Outcome, seeded_reset
from lzero_marl.tasks.adapters.spaces import as_array

UNPAID_EPISODES = 3  # in which `rewards` has paid, before it counts as a fault that `last()` never has


class Turns(Game):
    """`last()` is the contract, so an agent gets its reward and its ending when its turn comes.

    A waiting agent's view serves only to learn values. It is its own if the environment `shows_waiting`, and else the
    mover's, or None.
    """

    api = "turns"

    def __init__(self, name: str, env: Any, shows_waiting: bool) -> None:
        super().__init__(name, env)
        self._shows_waiting, self._has_paid, self._unpaid_episodes = shows_waiting, False, set[int]()
        self._gone: set[Any] = set()
        self._owed: Mapping[Any, Any] = {}
        self._seed = 0

    @property
    def agents(self) -> list[Any]:
        return [agent for agent in self.env.agents if agent not in self._gone]

    @property
    def acting(self) -> list[Any]:
        return [self.env.agent_selection] if self.agents else []

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        seeded_reset(self.env, seed)
        self._seed, self._gone = seed, set()
        start = self._until_a_move({})
        self._owed = start.rewards
        return start.observations, start.infos

    def step(self, actions: dict[Any, Any]) -> Outcome:
        self.env.step(actions[self.env.agent_selection])
        promised = not self._has_paid and _any_reward(getattr(self.env, "rewards", None))
        outcome, self._owed = self._until_a_move(self._owed), {}
        self._has_paid = self._has_paid or _any_reward(outcome.rewards)
        self._unpaid_episodes |= {self._seed} if promised else set()
        if not self._has_paid and not self.agents and len(self._unpaid_episodes) >= UNPAID_EPISODES:
            raise UserError(
                f"{self.name} puts rewards in `rewards`, but last() never gives one. Call _accumulate_rewards() in "
                "step(), and leave an agent that is done in `agents` until its step(None)."
            )
        return outcome

    def _until_a_move(self, owed: Mapping[Any, Any]) -> Outcome:
        """Takes those who are done out of play, until it is the turn of one who is not."""
        env, rewards, infos = self.env, dict(owed), dict[Any, Any]()
        observations: dict[Any, Any] = {}
        ended, cut = (
            dict(getattr(env, name, {})) if not env.agents else {} for name in ("terminations", "truncations")
        )
        for _ in range(2 * len(self.possible_agents) + 1):
            if not self.agents:
                return Outcome(observations, rewards, ended, cut, infos)
            if (agent := env.agent_selection) not in self._gone:
                observations[agent], reward, ended[agent], cut[agent], infos[agent] = env.last()
                rewards[agent] = rewards.get(agent, 0.0) + as_array(reward)
                if not (ended[agent] or cut[agent]):
                    return Outcome(self._waiting(agent, observations[agent]) | observations, rewards, ended, cut, infos)
                self._gone.add(agent)
            env.step(None)
        raise UserError(f"{self.name} keeps giving the turn to an agent that is done. Call _was_dead_step() for it.")

    def _waiting(self, mover: Any, movers_view: Any) -> dict[Any, Any]:
        views = {}
        for agent in (agent for agent in self.agents if agent != mover):
            views[agent] = self.env.observe(agent) if self._shows_waiting else None
            if views[agent] is None and self.env.observation_space(agent) == self.env.observation_space(mover):
                views[agent] = movers_view
        return views


def _any_reward(rewards: Any) -> bool:
    return isinstance(rewards, Mapping) and any(np.any(as_array(reward)) for reward in rewards.values())
