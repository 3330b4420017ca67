"""A grid with a goal on each side. The nearest is the poorest, so a learner that settles early stays poor."""

import numpy as np

from lzero_marl.tasks import Family, Observation, Simulator, Task, Transition
from zoo.grid import draw_grid

SIDE, START = 17, (8, 4)  # cells are (row, column)
GOALS = {(8, 0): 0.1, (0, 8): 0.2, (16, 8): 0.5, (8, 16): 1.0}
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class FourWayTask(Task):
    """One agent, which sees its own row and column. A goal pays and ends the episode, and the best one wins."""

    name = family = "fourway"
    draws_globally = False
    action_names = ("north", "south", "west", "east")
    num_agents = num_entities = 1
    observation_size, entity_size = 2, 2 + 2 * SIDE  # each coordinate is also one-hot
    time_limit = 40

    def observe(self, observations: np.ndarray) -> Observation:
        after = observations[:, None] + MOVES
        one_hot = (observations[..., None] == np.arange(SIDE)).reshape(len(observations), -1)
        rows = np.hstack([2 * observations / (SIDE - 1) - 1, one_hot], dtype=np.float32)[:, None]
        return Observation(rows, np.ones((len(rows), 1), bool), ((after >= 0) & (after < SIDE)).all(2))

    def simulator(self) -> "FourWay":
        return FourWay()


class FourWay(Simulator):
    def reset(self, seed: int) -> np.ndarray:
        self.place, self.steps = np.array([START]), 0
        return self.place

    def step(self, actions: np.ndarray) -> Transition:
        self.place, self.steps = (self.place + MOVES[actions]).clip(0, SIDE - 1), self.steps + 1
        reward = GOALS.get(tuple(self.place[0]), 0.0)
        late = not reward and self.steps >= FourWayTask.time_limit
        info = {"won": reward == max(GOALS.values())} if reward or late else {}
        return Transition(self.place, np.array([reward]), reward > 0, late, info)

    def render(self) -> np.ndarray:
        goals = [(row, column, f"{worth:g}") for (row, column), worth in GOALS.items()]
        (row, column), plain = self.place[0], np.zeros((SIDE, SIDE), bool)
        return draw_grid(plain, goals, [(row, column, "")], f"fourway   step {self.steps}")


def find(name: str) -> FourWayTask | None:
    return FourWayTask() if name == "fourway" else None


FAMILY = Family(find, "fourway")
