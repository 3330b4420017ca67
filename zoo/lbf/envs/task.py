"""Level-Based Foraging ids, and what an agent makes of its own observation."""

import re

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks import Family, Observation, Simulator, Task
from lzero_marl.tasks.base import Recorded
from zoo.lbf.envs.simulator import ForagingSimulator

_ID = re.compile(
    r"(?:lbforaging:)?Foraging(?P<near>-2s)?-(?P<rows>\d+)x(?P<columns>\d+)-(?P<players>\d+)p-(?P<foods>\d+)f"
    r"(?P<flags>(?:-2s|-coop|-2s-coop|-coop-2s)?)-v[23]"
)
_EXAMPLE = "Foraging-8x8-2p-2f-coop-v3"
_MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)  # north, south, west, east
CELLS = 3.0  # distances are in units of this many cells on every map, so that they transfer between maps


class ForagingTask(Task):
    """A native observation is (row, column, level) of each food, of the agent, then of the others.

    An entity row is: is self, is ally, is food; row and column offset from the agent, their signs, the distance and
    whether it is 1; the level; and, unless sight is limited, whether food lies in the west or the east half, and the
    agent's own place on the map. The reward features are `west`, for food with 2 * column < width, and `east`.
    """

    family = "lbf"
    draws_globally = False
    action_names = ("stay", "north", "south", "west", "east", "load")
    entity_size = 14
    time_limit = 50
    horizon = 20  # a walk to the next food

    def __init__(self, name: str, size: tuple[int, int], players: int, foods: int, coop: bool, near: bool) -> None:
        self.name, self.size, self.foods, self.coop, self.partly_observed = name, size, foods, coop, near
        self.num_agents, self.num_entities, self.observation_size = players, players + foods, 3 * (players + foods)
        if not near:
            self.features, self.weights = ("west", "east"), (1.0, 1.0)
        self._order = np.roll(np.arange(self.num_entities), -foods)  # self, allies, food
        self._kinds = np.eye(3, dtype=np.float32).repeat([1, players - 1, foods], 0)
        self._last_cell = np.array(size, np.float32) - 1

    def observe(self, observations: np.ndarray) -> Observation:
        things = observations.reshape(len(observations), -1, 3)[:, self._order]
        place, level, food = things[..., :2], things[..., 2], slice(self.num_agents, None)
        present, offset = level > 0, place - place[:, :1]
        distance = np.abs(offset[..., 0]) + np.abs(offset[..., 1])
        rows = np.zeros((*level.shape, self.entity_size), np.float32)
        rows[..., :3] = self._kinds
        rows[..., 3:5] = offset / CELLS
        rows[..., 5:7] = np.sign(offset)
        rows[..., 7] = distance / CELLS
        rows[..., 8] = distance == 1
        rows[..., 9] = level / 2
        if not self.partly_observed:
            rows[:, food, 10] = 2 * place[:, food, 1] < self.size[1]
            rows[:, food, 11] = 1 - rows[:, food, 10]
            rows[:, 0, 12:] = 2 * place[:, 0] / self._last_cell - 1
        rows *= present[..., None]

        # lbforaging's own rule for a valid action. A `-2s` window does not show the south and east edges.
        step = offset[:, None, food] == _MOVES[:, None]
        blocked = (step[..., 0] & step[..., 1] & present[:, None, food]).any(2)
        legal = np.ones((len(rows), 6), bool)
        legal[:, [1, 3]] = place[:, 0] > 0
        if not self.partly_observed:
            legal[:, [2, 4]] = place[:, 0] < self._last_cell
        legal[:, 1:5] &= ~blocked
        legal[:, 5] = blocked.any(1)
        return Observation(rows, present, legal)

    @property
    def world(self) -> str:
        sight, coop = "-2s" * self.partly_observed, "-coop" * self.coop
        return f"Foraging{sight}-{self.size[0]}x{self.size[1]}-{self.num_agents}p-{self.foods}f{coop}-v3"

    @property
    def other_folders(self) -> list[str]:
        """As the id is typed, and as it is for lbforaging 1."""
        return [self.name.removeprefix("lbforaging:"), self.world.removesuffix("v3") + "v2"]

    def state_of(self, observations: np.ndarray) -> np.ndarray:
        """As EPyMARL's wrapper has it."""
        return observations.reshape(len(observations), -1)

    def recorded_observations(self, obs: Recorded, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """OffPyMARL's own foraging adds the score as a last column."""
        flat, legal = super().recorded_observations(obs, legal)
        return flat[..., :-1] if flat.shape[2] == self.observation_size + 1 else flat, legal

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        return ~observations[:, 0, 2 : 3 * self.foods : 3].any(1) & (not self.partly_observed)

    def simulator(self) -> Simulator:
        label = self.world.removeprefix("Foraging-")
        return ForagingSimulator(
            label, self.size, self.num_agents, self.foods, self.coop, self.partly_observed, self.time_limit
        )


def find(name: str) -> ForagingTask | None:
    """lbforaging registers only v3 ids with up to 4 foods, so the id is parsed. A v2 id gets the v3 rules."""
    if not name.removeprefix("lbforaging:").lower().startswith("foraging"):
        return None
    match = _ID.fullmatch(name)
    if match is None:
        raise UserError(f"Unknown task '{name}'. A foraging id looks like {_EXAMPLE}; -2s and -coop are optional.")
    rows, columns, players, foods = (int(match[part]) for part in ("rows", "columns", "players", "foods"))
    if not (min(rows, columns) >= 3 and max(rows, columns, players, foods) <= 100 and players >= 1 and foods >= 1):
        raise UserError(f"Task '{name}' is impossible: sides run from 3 to 100, and players and foods from 1 to 100.")
    if players >= rows * columns:
        raise UserError(f"Task '{name}' is impossible: its players leave no room for food.")
    near = bool(match["near"]) or "-2s" in match["flags"]
    return ForagingTask(name, (rows, columns), players, foods, "-coop" in match["flags"], near)


FAMILY = Family(find, _EXAMPLE)
