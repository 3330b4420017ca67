"""Robots that clear a beach. It has two kinds of things to pick up, and any number of robots."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SIDE, STEPS, EACH = 6, 10, 3  # of the beach, of an episode, and how many there are of each kind
KINDS = ("cans", "shells")
MOVES = np.array([[0, 0], [0, 1], [0, -1], [1, 0], [-1, 0]])
COLOURS = np.uint8([[60, 60, 60], [200, 40, 40], [40, 120, 200]])  # robots, cans, shells


class Beach(ParallelEnv):
    """A robot picks up what it steps on, and earns 1. Its info says which kind that was."""

    metadata, render_mode = {"name": "beach"}, "rgb_array"

    def __init__(self, robots: int = 2) -> None:
        self.possible_agents = [f"robot_{i}" for i in range(robots)]
        self.kinds = np.repeat([0, 1, 2], [robots, EACH, EACH])  # of everything on the beach, robots first

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(-SIDE, SIDE, (len(self.kinds), 6))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(len(MOVES))

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        cells = np.random.default_rng(seed).choice(SIDE * SIDE, len(self.kinds), replace=False)
        self.places, self.lying = np.stack(np.divmod(cells, SIDE), 1), np.ones(len(cells), bool)
        self.agents, self.steps = list(self.possible_agents), 0
        return self.look(), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        infos, self.steps = {}, self.steps + 1
        for i, agent in enumerate(self.agents):
            self.places[i] = np.clip(self.places[i] + MOVES[actions[agent]], 0, SIDE - 1)
            found = self.lying & (self.kinds > 0) & (self.places == self.places[i]).all(1)
            self.lying &= ~found
            infos[agent] = {name: int(found[self.kinds == kind].sum()) for kind, name in enumerate(KINDS, 1)}
        rewards = {agent: sum(info.values()) for agent, info in infos.items()}
        self.agents = self.agents if self.steps < STEPS else []
        return self.look(), rewards, dict.fromkeys(infos, False), dict.fromkeys(infos, not self.agents), infos

    def look(self) -> dict[str, np.ndarray]:
        """A row for each thing, the robot itself first: its offset, distance and kind. Zeros once it is gone."""
        views = {}
        for i, agent in enumerate(self.possible_agents):
            offsets = self.places - self.places[i]
            rows = np.column_stack([offsets, abs(offsets).sum(1), np.eye(3)[self.kinds]]) * self.lying[:, None]
            views[agent] = np.vstack([rows[i], np.delete(rows, i, 0)]).astype(np.float32)
        return views

    def render(self) -> np.ndarray:
        sand = np.full((SIDE, SIDE, 3), (240, 225, 180), np.uint8)
        sand[tuple(self.places[self.lying].T)] = COLOURS[self.kinds[self.lying]]
        return sand.repeat(40, 0).repeat(40, 1)


def entities(agent: str, observation: np.ndarray) -> np.ndarray:
    """An observation is a set of rows already, so one model serves any number of robots."""
    return observation
