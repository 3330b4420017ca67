"""The real RWARE environment."""

from typing import Any

import gymnasium
import numpy as np

from lzero_marl.tasks import Simulator, Transition
from zoo.grid import draw_grid

ARROWS = "^v<>"


class WarehouseSimulator(Simulator):
    def __init__(self, name: str) -> None:
        self.name = name
        self.env: Any = gymnasium.make(f"rware:{name}", disable_env_checker=True).unwrapped

    def reset(self, seed: int) -> tuple[np.ndarray, ...]:
        return self.env.reset(seed=seed)[0]

    def step(self, actions: np.ndarray) -> Transition:
        observations, rewards, done, _, _ = self.env.step(actions.tolist())
        # It reports its time limit as a termination.
        return Transition(observations, np.array([np.sum(rewards)]), False, bool(done), {})

    def render(self) -> np.ndarray:
        """Shelves are tinted, requested ones are discs, and an arrow is doubled on a robot with a load."""
        env = self.env
        shelves = np.zeros(env.grid_size, bool)
        shelves[[shelf.y for shelf in env.shelfs], [shelf.x for shelf in env.shelfs]] = True
        discs = [(shelf.y, shelf.x, "") for shelf in env.request_queue] + [(y, x, "G") for x, y in env.goals]
        robots = [(a.y, a.x, ARROWS[a.dir.value] * (2 if a.carrying_shelf else 1)) for a in env.agents]
        return draw_grid(shelves, discs, robots, f"{self.name}   step {env._cur_steps}")
