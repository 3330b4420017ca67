"""Several players in one episode. Axes: V environments, N agents."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Actor, Decision, Player
from lzero_marl.buffer import Record
from lzero_marl.tasks import Seen, VectorEnv
from lzero_marl.utils.seeds import stream


class Lineup:
    """`team` plays every agent but those in `others`, who are given by number. Where one of those has several
    players, the episode's seed picks one, so agents with the same list get the same player."""

    def __init__(self, env: VectorEnv, team: Any, others: Mapping[int, Sequence[Player]]) -> None:
        self._env, self._team, self._others = env, team, others
        self._guests = list(dict.fromkeys(player for pool in others.values() for player in pool))
        self._owners = np.full((env.count, env.task.num_agents), -1)  # a guest's place, or -1 for the team

    def reset(self, envs: np.ndarray) -> None:
        for player in (self._team, *self._guests):
            player.reset(envs)
        for env in envs.tolist():
            lot = stream("selection", int(self._env.seeds[env]), 1).random()
            for number, pool in self._others.items():
                self._owners[env, number] = self._guests.index(pool[int(lot * len(pool))])

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        return self._team.view(envs, seen)

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator, **how: Any) -> Decision:
        """The team's decision, with the others' actions."""
        decision = self._team.act(envs, only(seen, self._owners[envs] < 0), rng, **how)
        actions, exact = decision.columns.actions.copy(), decision.exact
        for guest, own in self._at_play(envs):
            theirs = guest.act(envs, only(seen, own), rng)
            actions[own] = theirs.columns.actions[own]
            if theirs.exact is not None:
                exact = theirs.exact if exact is None else np.where(own, theirs.exact, exact)
        return decision._replace(columns=decision.columns.plus(actions=actions), exact=exact)

    def follow(self, envs: np.ndarray, seen: Seen, actions: np.ndarray) -> Decision:
        """As `Actor.follow`."""
        for guest, own in self._at_play(envs):
            if isinstance(guest, Actor):
                guest.follow(envs, only(seen, own), actions)
        return self._team.follow(envs, only(seen, self._owners[envs] < 0), actions)

    def _at_play(self, envs: np.ndarray) -> Iterator[tuple[Player, np.ndarray]]:
        """Each guest that has agents there, and which they are [V, N]."""
        for place, guest in enumerate(self._guests):
            if (own := self._owners[envs] == place).any():
                yield guest, own


def only(seen: Seen, agents: np.ndarray) -> Seen:
    """With all but these [V, N] out of play."""
    return seen._replace(in_play=seen.in_play & agents, acting=seen.acting & agents)
