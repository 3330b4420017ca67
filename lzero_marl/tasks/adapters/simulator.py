"""Runs another library's environment as a team of fixed size, some of whom may be out of play."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.drawing import frame_of
from lzero_marl.tasks.adapters.games import Game
from lzero_marl.tasks.adapters.rewards import Rewards
from lzero_marl.tasks.adapters.spaces import mask_in
from lzero_marl.tasks.base import Simulator, Transition


class Rules(Protocol):
    """What it needs of its `OwnTask`."""

    name: str
    observation_size: int
    rewards: Rewards

    def row(self, agent: Any, observation: Any, mask: Any, waiting: bool = False) -> np.ndarray: ...

    def reward_shares(self, acted: np.ndarray, common: bool = False) -> np.ndarray: ...

    def native_actions(self, agents: Any, actions: Any) -> dict[Any, Any]: ...


class OwnSimulator(Simulator):
    def __init__(self, task: Rules, game: Game) -> None:
        self.task, self.game = task, game
        self._numbers = {agent: number for number, agent in enumerate(game.possible_agents)}

    def reset(self, seed: int) -> np.ndarray:
        self.game.seed_generators(seed)
        observations, infos = self.game.reset(seed)
        return self._rows(observations, infos, self.game.agents)

    def native_actions(self, actions: np.ndarray) -> dict[Any, Any]:
        acting = self.game.acting
        return self.task.native_actions(acting, [actions[self._numbers[agent]] for agent in acting])

    def step(self, actions: np.ndarray) -> Transition:
        before, everyone = self.game.agents, self.game.possible_agents
        self.outcome = outcome = self.game.step(self.native_actions(actions))
        timed_out = [a for a in before if outcome.truncations.get(a) and not outcome.terminations.get(a)]
        playing = [a for a in self.game.agents if not outcome.terminations.get(a) and a not in timed_out]
        terminated = not playing and not timed_out
        truncated = not terminated and not playing
        shown = playing or [agent for agent in timed_out if agent in outcome.observations]

        paid = [self.task.rewards.of_agent(a, outcome.rewards.get(a), outcome.infos.get(a) or {}) for a in everyone]
        acted, leaving, cut = set(before), set(before) - set(playing), set(timed_out)
        info: dict[str, Any] = {
            "own_phi": np.array(paid),
            "shares": self.task.reward_shares(np.array([a in acted for a in everyone]), self.game.common_reward),
            "terminations": [agent in leaving and agent not in cut for agent in everyone],
            "truncations": [agent in cut for agent in everyone],
        }
        rows = self._rows(outcome.observations, outcome.infos, shown)
        return Transition(rows, np.dot(info["shares"], info["own_phi"]), terminated, truncated, info)

    def training_state(self) -> np.ndarray | None:
        state = self.game.global_state()
        return None if state is None else np.asarray(state, np.float32).ravel()

    def render(self) -> np.ndarray | None:
        return frame_of(self.game)

    def close(self) -> None:
        self.game.close()

    def _rows(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], agents: list[Any]) -> np.ndarray:
        rows, acting = np.zeros((len(self._numbers), self.task.observation_size), np.float32), self.game.acting
        for agent in agents:
            if agent not in self._numbers or agent not in observations:
                problem = "has no observation" if agent in self._numbers else "is not among its possible_agents"
                raise UserError(f"The agent {agent!r} of {self.task.name} is in play, but {problem}.")
            waiting = self.game.api == "turns" and agent not in acting
            rows[self._numbers[agent]] = self.task.row(agent, observations[agent], mask_in(infos.get(agent)), waiting)
        return rows
