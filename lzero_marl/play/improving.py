"""Improves a script with no training, by rollouts in copies of the environment (Bertsekas 2021).

Axes: A actions, R rollouts.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.agent.actor import Decision
from lzero_marl.buffer import Record
from lzero_marl.buffer.record import team_numbers
from lzero_marl.play.scripted import ScriptPlayer
from lzero_marl.tasks import Seen, VectorEnv
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.tasks.fork_checks import check_forks
from lzero_marl.utils.actions import join, marks, split
from lzero_marl.utils.sandbox import Sandbox

DEEPEST = 24  # steps of a rollout
LEAST_ROLLOUTS = 8  # half to find a change, and two pairs to test it
STANDARD_ERRORS = 1.0  # by which a change must beat the script


class Changes(NamedTuple):
    """In each, one agent departs from the script in one part of its action."""

    places: np.ndarray  # among the environments that decide
    agents: np.ndarray
    columns: np.ndarray  # of A; -1 for the script's own action

    def of(self, rows: np.ndarray) -> "Changes":
        return Changes(*(each[rows] for each in self))

    def undone(self) -> "Changes":
        return self._replace(columns=np.full_like(self.columns, -1))


class ImprovedScript(ScriptPlayer):
    """It is centralised. Each decision takes at most `steps` simulator steps, and `w` weighs the reward's features."""

    def __init__(
        self, name: str, function: Callable[[Any, Any], Any], env: VectorEnv, steps: int, w: np.ndarray
    ) -> None:
        super().__init__(name, function, env)
        if isinstance(env, ListEnv):
            check_forks(env.task)
        self.simulator_steps, self._w = 0, w
        self._teams = team_numbers(env.task.teams.values(), env.task.num_agents)
        self._depth = min(max(min(math.isqrt(steps), steps // LEAST_ROLLOUTS), 1), DEEPEST)
        self._pairs = steps // self._depth // 4  # half of the rollouts

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        everyone = self._env.task.look(seen.obs)._replace(legal=seen.legal)  # with opponents and partners in play
        usual = super().act(envs, everyone._replace(acting=everyone.acting & seen.acting.any(1, keepdims=True)), rng)
        changes = self._drawn(seen, usual.columns.actions, rng)
        if len(changes.places):
            changes = self._gainful(envs, usual, changes, rng)
        decision = self._with(usual, np.arange(len(envs)), changes.places, changes)
        if decision.exact is not None:
            decision.exact[~seen.acting] = None
        return decision

    def _gainful(self, envs: np.ndarray, usual: Decision, tried: Changes, rng: np.random.Generator) -> Changes:
        """At most one for each environment. The best is tested again under new chance, since it may only be lucky."""
        with Sandbox(int(rng.integers(2**31))) as sandbox:
            seeds = rng.integers(2**31, size=len(envs))[tried.places]
            returns = self._returns(envs, usual, tried, seeds, sandbox, rng)
            best = tried.of(_best_of_each(tried.places, returns))
            again = best.of(np.arange(len(best.places)).repeat(self._pairs))
            both = Changes(*map(np.concatenate, zip(again, again.undone(), strict=True)))
            seeds = np.tile(rng.integers(2**31, size=len(again.places)), 2)
            changed, unchanged = self._returns(envs, usual, both, seeds, sandbox, rng).reshape(2, -1, self._pairs)
        gains = changed - unchanged
        is_better = gains.mean(1) > STANDARD_ERRORS * gains.std(1, ddof=1) / math.sqrt(self._pairs)
        return best.of(is_better)

    def _drawn(self, seen: Seen, actions: np.ndarray, rng: np.random.Generator) -> Changes:
        """For each environment, as many as half of its rollouts, of one team's deciding agents."""
        is_open = (seen.legal > marks(actions, seen.legal.shape[2], self._env.task.action_parts)) & seen.acting[
            ..., None
        ]
        drawn = []
        for place, own in enumerate(is_open if self._pairs > 1 else ()):
            options = rng.permutation(np.argwhere(own))
            teams = self._teams[options[:, 0]]
            drawn += [(place, *option) for option in options[teams == teams[:1]][: 2 * self._pairs]]
        return Changes(*np.array(drawn, int).reshape(-1, 3).T)

    def _with(self, usual: Decision, places: np.ndarray, rows: np.ndarray, changes: Changes) -> Decision:
        """The script's decision at those `places`, with a change in each of those `rows` of them."""
        task, is_made = self._env.task, changes.columns >= 0
        rows, agents = rows[is_made], changes.agents[is_made]
        choices = split(usual.columns.actions[places], task.num_actions, task.action_parts)
        part, choice = np.divmod(changes.columns[is_made], task.num_actions // task.action_parts)
        choices[rows, agents, part] = choice
        if (exact := None if usual.exact is None else usual.exact[places]) is not None:
            exact[rows, agents] = None
        return Decision(Record(actions=join(choices, task.num_actions)), exact=exact)

    def _returns(
        self,
        envs: np.ndarray,
        usual: Decision,
        changes: Changes,
        seeds: np.ndarray,
        sandbox: Sandbox,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """[R]: what the changed agent's team earns, if the script plays on after each change."""
        origins, live = envs[changes.places], np.arange(len(seeds))
        worlds = self._env.forks(origins, seeds, sandbox)
        worlds.seeds[:], worlds.steps[:] = self._env.seeds[origins], self._env.steps[origins]
        script = ScriptPlayer(f"{self._name}, in a copy of the environment,", self._function, worlds)
        decision, returns = self._with(usual, changes.places, live, changes), np.zeros(len(live))
        is_teammate = self._teams[changes.agents, None] == self._teams
        for depth in range(1, self._depth + 1):
            if decision.exact is not None:
                worlds.insist(live, decision.exact)
            step = worlds.step(live, decision.columns.actions)
            self.simulator_steps += len(live)
            returns[live] += (step.rewards @ self._w * step.shares * is_teammate[live]).sum(1)
            live = live[~step.ended]
            if depth == self._depth or not len(live):
                break
            decision = script.act(live, step.seen.of(~step.ended), rng)
        return returns


def _best_of_each(places: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """The row with the highest return, for each different place."""
    order = np.argsort(-returns, kind="stable")
    return order[np.unique(places[order], return_index=True)[1]]
