"""Cooperative navigation on a grid, by the rules of the `cn-N` tasks in the ODIS datasets."""

import copy
import re
from collections.abc import Sequence

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks import Family, Observation, Simulator, Task, Transition
from lzero_marl.utils.sandbox import Sandbox
from zoo.grid import draw_grid

MOVES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])
REACH = 2
CELLS = 4.0  # distances are in units of this many cells on every map


def side_for(agents: int) -> int:
    """ODIS's maps, which go up to cn-12 and then have cn-15. Past that, they grow as the small ones do."""
    sides = (side for most, side in ((10, 15), (12, 18), (15, 20)) if 5 < agents <= most)
    return next(sides, 2 * agents + 2)


def distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """Chebyshev distances: [..., n, 2], [..., m, 2] -> [..., n, m]."""
    gaps = np.abs(these[..., :, None, :] - those[..., None, :, :])
    return np.maximum(gaps[..., 0], gaps[..., 1])


def paired(agents: np.ndarray, landmarks: np.ndarray) -> bool:
    """Whether every agent can have a landmark of its own within reach."""
    near, owners = distances(agents, landmarks) <= REACH, dict[int, int]()

    def assign(agent: int, tried: set[int]) -> bool:
        for landmark in np.flatnonzero(near[agent]).tolist():
            if landmark not in tried:
                tried.add(landmark)
                if landmark not in owners or assign(owners[landmark], tried):
                    owners[landmark] = agent
                    return True
        return False

    return bool(near.any(0).all()) and all(assign(agent, set()) for agent in range(len(agents)))


class NavigationTask(Task):
    """A native observation is (row + 1, column + 1) of the agent, of the others, then of the landmarks.

    An entity row is: is self, is ally, is landmark; row and column offset from the agent, their signs, the distance and
    whether that is within reach; and the offset and distance to its nearest counterpart, and whether that is within
    reach. An agent's counterparts are the landmarks, and a landmark's are the agent's allies.
    """

    family = "navigation"
    draws_globally = False
    common_reward = True
    action_names = ("stay", "north", "south", "west", "east")
    entity_size = 13

    def __init__(self, name: str, agents: int) -> None:
        self.name, self.num_agents, self.side = name, agents, side_for(agents)
        self.time_limit = 50 if agents <= 6 else 70 if agents <= 12 else 80
        self.num_entities, self.observation_size = 2 * agents, 4 * agents
        self._kinds = np.eye(3, dtype=np.float32).repeat([1, agents - 1, agents], 0)

    def observe(self, observations: np.ndarray) -> Observation:
        place, N = observations.reshape(len(observations), -1, 2), self.num_agents
        offset, between = place - place[:, :1], distances(place[:, :N], place[:, N:])
        nearest = np.concatenate([N + between.argmin(2), 1 + between[:, 1:].argmin(1)], 1)
        onward = place[np.arange(len(place))[:, None], nearest] - place
        rows = np.empty((*place.shape[:2], self.entity_size), np.float32)
        rows[..., :3] = self._kinds
        rows[..., 3:5] = np.sign(offset)
        for first, gap in ((5, offset), (9, onward)):
            distance = np.maximum(np.abs(gap[..., 0]), np.abs(gap[..., 1]))
            rows[..., first : first + 2] = gap / CELLS
            rows[..., first + 2] = distance / CELLS
            rows[..., first + 3] = distance <= REACH
        after = place[:, :1] + MOVES
        return Observation(rows, np.ones(place.shape[:2], bool), ((after >= 1) & (after <= self.side)).all(2))

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        return np.array([paired(*view.reshape(2, -1, 2)) for view in observations[:, 0]], bool)

    def simulator(self) -> "Navigation":
        return Navigation(self)


class Navigation(Simulator):
    def __init__(self, task: NavigationTask) -> None:
        self.task, N = task, task.num_agents
        self._views = np.array([[i, *range(i), *range(i + 1, 2 * N)] for i in range(N)])

    def reset(self, seed: int) -> np.ndarray:
        rng, N, free = np.random.default_rng(seed), self.task.num_agents, np.empty(0)
        cells = np.argwhere(np.ones((self.task.side, self.task.side))) + 1
        while len(free) < N:
            agents = cells[rng.choice(len(cells), N, replace=False)]
            free = cells[distances(cells, agents).min(1) > REACH]
        return self.place(agents, free[rng.choice(len(free), N, replace=False)])

    def place(self, agents: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Starts an episode from these cells, counted from 1."""
        self.agents, self.landmarks, self.steps = agents, landmarks, 0
        return self._observations()

    def step(self, actions: np.ndarray) -> Transition:
        aims = np.clip(self.agents + MOVES[actions], 1, self.task.side)
        alone = (distances(aims, aims) == 0).sum(1) == 1
        self.agents, self.steps = np.where(alone[:, None], aims, self.agents), self.steps + 1
        won = paired(self.agents, self.landmarks)
        late = not won and self.steps >= self.task.time_limit
        info = {"blocked": np.count_nonzero(actions[~alone])} | ({"won": won} if won or late else {})
        return Transition(self._observations(), np.array([float(won)]), won, late, info)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        return [copy.copy(self) for _ in seeds]  # a step replaces what it changes, and draws nothing

    def render(self) -> np.ndarray:
        cells = np.argwhere(np.ones((self.task.side, self.task.side))) + 1
        tinted = (distances(cells, self.landmarks).min(1) <= REACH).reshape(self.task.side, -1)
        discs = [(row - 1, column - 1, "") for row, column in self.landmarks]
        squares = [(row - 1, column - 1, "") for row, column in self.agents]
        return draw_grid(tinted, discs, squares, f"{self.task.name}   step {self.steps}")

    def _observations(self) -> np.ndarray:
        return np.concatenate([self.agents, self.landmarks], dtype=np.float32)[self._views].reshape(
            len(self._views), -1
        )


def find(name: str) -> NavigationTask | None:
    match = re.fullmatch(r"cn-(\d+)", name)
    if match and not 2 <= int(match[1]) <= 32:
        raise UserError(f"Task '{name}' is impossible: navigation takes 2 to 32 agents.")
    return NavigationTask(name, int(match[1])) if match else None


FAMILY = Family(find, "cn-4")
