"""Runs another library's environment as a team of fixed size, some of whom may be out of play."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.drawing import frame_of
from lzero_marl.tasks.adapters.forking import forks_of
from lzero_marl.tasks.adapters.games import Game
from lzero_marl.tasks.adapters.instances import SOLE, close
from lzero_marl.tasks.adapters.masks import mask_in, mask_inside
from lzero_marl.tasks.adapters.metrics import metrics_in
from lzero_marl.tasks.adapters.rewards import Rewards
from lzero_marl.tasks.adapters.spaces import flattened
from lzero_marl.tasks.base import Simulator, Transition
from lzero_marl.tasks.vector import Views
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.sandbox import Sandbox


class Rules(Protocol):
    """What it needs of its `OwnTask`."""

    name: str
    observation_size: int
    rewards: Rewards
    layout: dict[str, Any]
    options: EnvConfig

    def row(self, agent: Any, observation: Any, mask: Any, waiting: bool = False) -> np.ndarray: ...

    def reward_shares(self, acted: np.ndarray, common: bool = False) -> np.ndarray: ...

    def native_actions(self, agents: Any, actions: Any) -> dict[Any, Any]: ...


class OwnSimulator(Simulator):
    def __init__(self, task: Rules, game: Game) -> None:
        self.task, self.game = task, game
        self._numbers = {agent: number for number, agent in enumerate(game.possible_agents)}
        self._exact: dict[Any, Any] = {}
        self.is_fork = False

    @classmethod
    def around(cls, task: Rules, game: Game, observations: np.ndarray) -> Self:
        """For a game in the middle of an episode, whose agents see these [N, O]."""
        simulator = cls(task, game)
        simulator._latest = observations
        return simulator

    def reset(self, seed: int) -> np.ndarray:
        self.game.seed_generators(seed)
        observations, infos = self.game.reset(seed)
        self._shown, self._latest = observations, self._rows(observations, infos, self.game.agents)
        return self._latest

    def native_actions(self, actions: np.ndarray) -> dict[Any, Any]:
        acting, chosen = self.game.acting, actions.tolist()
        return self.task.native_actions(acting, [chosen[self._numbers[agent]] for agent in acting])

    def native_views(self) -> Views:
        return {self._numbers[agent]: (agent, seen) for agent, seen in self._shown.items() if agent in self._numbers}

    def insist(self, exact: Sequence[Any]) -> None:
        self._exact = {agent: exact[number] for agent, number in self._numbers.items() if exact[number] is not None}

    def step(self, actions: np.ndarray) -> Transition:
        before, everyone = self.game.agents, self.game.possible_agents
        self.outcome = outcome = self.game.step(self.native_actions(actions) | self._exact)
        self._shown, self._exact = outcome.observations, {}
        timed_out = [a for a in before if outcome.truncations.get(a) and not outcome.terminations.get(a)]
        playing = [a for a in self.game.agents if not outcome.terminations.get(a) and a not in timed_out]
        terminated = not playing and not timed_out
        truncated = not terminated and not playing

        acted, leaving, cut = set(before), set(before) - set(playing), set(timed_out)
        info: dict[str, Any] = {
            "own_phi": self.task.rewards.of_agents(everyone, outcome.rewards, outcome.infos),
            "shares": self.task.reward_shares(np.array([a in acted for a in everyone]), self.game.common_reward),
            "terminations": [agent in leaving and agent not in cut for agent in everyone],
            "truncations": [agent in cut for agent in everyone],
            "stats": metrics_in(outcome.infos, self.task.options.metrics),
        }
        if self.task.options.shaping:
            info["shaping"] = np.array([self.task.rewards.shaping(a, outcome.infos.get(a) or {}) for a in everyone])
        rows = self._rows(outcome.observations, outcome.infos, playing)
        self._add_final_views(rows, timed_out, is_over=not playing)
        self._latest = rows
        return Transition(rows, np.dot(info["shares"], info["own_phi"]), terminated, truncated, info)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        bare = OwnSimulator.around(self.task, self.game, self._latest)
        bare.is_fork = self.is_fork
        return forks_of(bare, seeds, sandbox)

    def training_state(self) -> np.ndarray | None:
        if (state := self.game.global_state()) is None:
            return None
        if (numbers := flattened(state)).dtype.kind not in "fiub":
            raise UserError(f"The global state of {self.task.name} must be numbers, not {state!r:.80}.")
        return numbers.astype(np.float32)

    def render(self) -> np.ndarray | None:
        return frame_of(self.game)

    def close(self) -> None:
        close(self.game.env)

    def _rows(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], agents: list[Any]) -> np.ndarray:
        rows, acting = np.zeros((len(self._numbers), self.task.observation_size), np.float32), set(self.game.acting)
        masks = self._masks(observations, infos, [agent for agent in agents if agent in acting])
        for agent in agents:
            if agent not in self._numbers or agent not in observations:
                problem = "has no observation" if agent in self._numbers else "is not among its possible_agents"
                raise UserError(f"The agent {agent!r} of {self.task.name} is in play, but {problem}.")
            rows[self._numbers[agent]] = self.task.row(
                agent, observations[agent], masks.get(agent), agent not in acting
            )
        return rows

    def _masks(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], agents: list[Any]) -> Mapping[Any, Any]:
        """From the infos, or else from a method. `row` finds those in the observations."""
        masks = {agent: mask_in(infos.get(agent)) for agent in agents}
        _, method = self.game.mask_method
        if method and agents and all(masks[a] is None and mask_inside(observations.get(a)) is None for a in agents):
            return method(agents)
        return masks

    def _add_final_views(self, rows: np.ndarray, timed_out: list[Any], is_over: bool) -> None:
        """A team that has timed out bootstraps from these. While a rival plays on, they are marked out of play."""
        observations, infos, teams = self.outcome.observations, self.outcome.infos, self.task.rewards.teams.values()
        if not timed_out:
            return
        playing_on = {number for members in teams if rows[members, 0].any() for number in members}
        shown = [agent for agent in timed_out if self._numbers[agent] not in playing_on]
        given = [agent for agent in shown if observations.get(agent) is not None]
        masks = self._masks(observations, infos, [agent for agent in given if agent in self.game.acting])
        for agent in shown:
            number, mask = self._numbers[agent], masks.get(agent, mask_in(infos.get(agent)))
            rows[number] = self.task.row(agent, observations[agent], mask) if agent in given else self._latest[number]
            rows[number, 0] = is_over


class SoleSimulator(OwnSimulator):
    """Takes turns with others at the one environment that can be open, and then plays its episode again so far."""

    def __init__(self, task: Rules, env: Callable[[], Any], game_of: Callable[[Any], Game]) -> None:
        self._env, self._game_of, SOLE.player = env, game_of, None
        super().__init__(task, game_of(env()))

    def reset(self, seed: int) -> np.ndarray:
        if (env := self._env()) is not self.game.env:
            self.game = self._game_of(env)
        self._seed, self._actions, SOLE.player = seed, list[np.ndarray](), self
        return super().reset(seed)

    def step(self, actions: np.ndarray) -> Transition:
        exact, self._exact = self._exact, {}
        if SOLE.player is not self and not self._is_back_where_it_was():
            nothing = np.zeros(len(self.task.rewards.features))
            return Transition(self._latest, nothing, False, True, {"dropped": True, "interrupted": True})
        self._actions.append(actions)
        self._exact = exact
        return super().step(actions)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        if SOLE.player is not self:
            self._is_back_where_it_was()
        return super().forks(seeds, sandbox)

    def close(self) -> None:
        SOLE.leave()

    def _is_back_where_it_was(self) -> bool:
        if not self.task.layout["repeats"]:
            return False
        played, was = self._actions, self._latest
        with GlobalStreams().installed(self._seed):
            self.reset(self._seed)
            goes_on = not any(step.terminated or step.truncated for step in map(self.step, played))
        return goes_on and np.array_equal(self._latest, was)
