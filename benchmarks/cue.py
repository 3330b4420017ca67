"""A task that needs a memory: each of two agents must answer a cue that it saw 20 steps earlier."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

CUES, DELAY = 4, 20


class Cue(ParallelEnv):
    """An observation has the cue, at the first step alone; a flag, at the question; and two columns of noise."""

    metadata = {"name": "cue"}  # noqa: RUF012
    possible_agents = ("left", "right")

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, 1, (CUES + 3,))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(CUES)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self.agents, self.steps, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        self.cues = {agent: self.rng.integers(CUES) for agent in self.agents}
        return self._observations(), {}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        """The team's return is the share of right answers."""
        asked = self.steps == DELAY
        rewards = {agent: asked * (actions[agent] == cue) / len(self.cues) for agent, cue in self.cues.items()}
        self.agents, self.steps = [] if asked else self.agents, self.steps + 1
        return self._observations(), rewards, dict.fromkeys(self.cues, asked), dict.fromkeys(self.cues, False), {}

    def _observations(self) -> dict[str, np.ndarray]:
        return {
            agent: np.array(
                [*np.eye(CUES)[cue] * (self.steps == 0), self.steps == DELAY, *self.rng.random(2)], np.float32
            )
            for agent, cue in self.cues.items()
        }


class Crowd(Cue):
    """Ten times the agents, each of which sees as much as before."""

    possible_agents = tuple(f"agent_{number}" for number in range(20))
