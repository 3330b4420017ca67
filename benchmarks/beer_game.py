"""The Beer Game (Sterman 1989), with a base-stock rule and a poor rule to start from."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

BASE_STOCK = {"retailer": 19, "wholesaler": 19, "distributor": 19, "factory": 18}  # each orders from the next
WEEKS, MEAN_DEMAND, LARGEST_ORDER = 60, 4, 12
HOLDING_COST, BACKLOG_COST = 0.5, 1.0  # of a case for a week


@dataclass
class Stage:
    stock: int = MEAN_DEMAND
    owed: int = 0  # to its customer
    asked: int = MEAN_DEMAND  # by its customer, this week
    posted: int = MEAN_DEMAND  # its own last order, which its supplier reads next week
    lorries: deque[int] = field(default_factory=lambda: deque([MEAN_DEMAND] * 2))  # on the way, nearest first

    def serve(self, asked: int) -> int:
        """Unloads a lorry, and sends what it can. Returns how much that was."""
        self.stock, self.owed, self.asked = self.stock + self.lorries.popleft(), self.owed + asked, asked
        sent = min(self.stock, self.owed)
        self.stock, self.owed = self.stock - sent, self.owed - sent
        return sent


class BeerGame(ParallelEnv):
    """Each stage sees its stock, what it owes, what it awaits and what it was asked for, and orders 0 to 12 cases."""

    def __init__(self) -> None:
        self.metadata, self.render_mode = {"name": "beer_game"}, None
        self.possible_agents, self._rng = list(BASE_STOCK), np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Box:
        return spaces.Box(0, np.inf, (4,))

    def action_space(self, agent: str) -> spaces.Discrete:
        return spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.agents, self.stages, self.week = list(BASE_STOCK), {name: Stage() for name in BASE_STOCK}, 0
        return self._observations(), {name: {} for name in self.stages}

    def step(self, actions: dict[str, int]) -> tuple[dict[str, Any], ...]:
        stages = list(self.stages.values())
        *orders, brewed = [int(self._rng.poisson(MEAN_DEMAND)), *(stage.posted for stage in stages)]
        sent = [stage.serve(order) for stage, order in zip(stages, orders, strict=True)]
        for (name, stage), load in zip(self.stages.items(), [*sent[1:], brewed], strict=True):
            stage.lorries.append(load)
            stage.posted = int(actions[name])
        rewards = {name: -HOLDING_COST * own.stock - BACKLOG_COST * own.owed for name, own in self.stages.items()}
        self.week += 1
        self.agents = [] if self.week == WEEKS else self.agents
        endings = dict.fromkeys(self.stages, False), dict.fromkeys(self.stages, self.week == WEEKS)
        return self._observations(), rewards, *endings, {name: {} for name in self.stages}

    def _observations(self) -> dict[str, np.ndarray]:
        _, *unsent = *(stage.owed for stage in self.stages.values()), 0  # what each one's supplier owes it
        return {
            name: np.array([stage.stock, stage.owed, stage.posted + sum(stage.lorries) + late, stage.asked], np.float32)
            for (name, stage), late in zip(self.stages.items(), unsent, strict=True)
        }


def base_stock(agent: str, observation: np.ndarray) -> int:
    """Orders up to a fixed level of what it has or awaits, less what it owes."""
    stock, owed, awaited, _ = observation
    return int(np.clip(BASE_STOCK[agent] - (stock + awaited - owed), 0, LARGEST_ORDER))


def too_much(agent: str, observation: np.ndarray) -> int:
    """Always orders half as much again as the mean demand."""
    return MEAN_DEMAND * 3 // 2
