"""RWARE's ids, and what a robot makes of its own observation."""

import re

import numpy as np

from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Family, Observation, Simulator, Task

SIZES = {"tiny": (11, 10), "small": (20, 10), "medium": (20, 16), "large": (29, 16)}  # rows and columns
HEADINGS = np.array([[0, -1], [0, 1], [-1, 0], [1, 0]])  # (x, y) of up, down, left and right
CELLS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])  # in sight, in the order of an observation
CELLS_APART = 4.0  # distances are in units of this many cells on every map
FORWARD, TOGGLE = 1, 4


def turned(offsets: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """(x, y) offsets [B, n, 2] as (ahead, to the right) of robots that face `heading` [B, 2]."""
    right = np.stack([-heading[:, 1], heading[:, 0]], 1)
    return offsets @ np.stack([heading, right], 2)


class WarehouseTask(Task):
    """A native observation is the robot's x, y, load, heading and whether it is in an aisle, and then for each of the 9
    cells around it whether there is a robot, its heading, whether there is a shelf, and whether that is requested.

    Rows are in the robot's own frame, so what it learns facing one way holds facing any. The first is the robot:
    its load, whether that is requested, the aisle, its place and heading on the map, the way to the nearer delivery
    point, the shelf under it, and the wall, robot, shelf and request ahead. The others are the cells in sight that
    hold something: their offset, the robot and its heading, the shelf and the request.
    """

    family = "rware"
    draws_globally = False
    action_names = ("wait", "forward", "left", "right", "load or unload")
    observation_size, num_entities, entity_size = 71, 9, 27
    partly_observed = True
    needs_memory = False  # an agent sees what is near, and that decides what to do
    time_limit = 500
    frames_per_second = 12

    def __init__(self, name: str, size: str, robots: int) -> None:
        self.name, self.num_agents, self._last_cell = name, robots, np.array(SIZES[size][::-1]) - 1
        middle = SIZES[size][1] // 2
        self._goals = np.array([[middle - 1, self._last_cell[1]], [middle, self._last_cell[1]]])

    def observe(self, observations: np.ndarray) -> Observation:
        B, place, cells = len(observations), observations[:, :2], observations[:, 8:].reshape(-1, 9, 7)
        loaded, in_aisle, heading = observations[:, 2] > 0, observations[:, 7] > 0, observations[:, 3:7] @ HEADINGS
        robot, shelf, requested = cells[..., 0], cells[..., 5], cells[..., 6]
        offsets = turned(np.broadcast_to(CELLS, (B, 9, 2)), heading)
        ahead = cells[np.arange(B), (offsets == [1, 0]).all(2).argmax(1)][:, [0, 5, 6]]
        wall = ((place + heading < 0) | (place + heading > self._last_cell)).any(1)
        to_goals = self._goals - place[:, None]
        to_goal = turned(to_goals, heading)[np.arange(B), np.abs(to_goals).sum(2).argmin(1)]

        rows = np.zeros((B, self.num_entities, self.entity_size), np.float32)
        own = [np.ones(B), loaded, loaded * requested[:, 4], in_aisle, 2 * place / self._last_cell - 1, heading]
        own += [to_goal / CELLS_APART, np.sign(to_goal), shelf[:, 4] * ~loaded, requested[:, 4] * ~loaded, wall, ahead]
        rows[:, 0, :18] = np.column_stack(own)
        facing = turned(cells[..., 1:5] @ HEADINGS, heading) * robot[..., None]
        things = np.dstack([offsets, robot, facing, shelf, requested, offsets * requested[..., None]])
        rows[:, 1:, 18:] = np.delete(things, 4, 1)
        present = np.column_stack([np.ones(B, bool), np.delete(robot + shelf > 0, 4, 1)])

        legal = np.ones((B, 5), bool)  # less what the game is sure to ignore
        legal[:, FORWARD] = ~wall & ~(loaded & (ahead[:, 1] > 0) & (ahead[:, 0] == 0))
        legal[:, TOGGLE] = np.where(loaded, ~in_aisle, shelf[:, 4] > 0)
        return Observation(rows * present[..., None], present, legal)

    def check_engine(self) -> None:
        require_extra("rware", self.name, "rware")

    def simulator(self) -> Simulator:
        self.check_engine()
        from zoo.rware.envs.simulator import WarehouseSimulator

        return WarehouseSimulator(self.world)


def find(name: str) -> WarehouseTask | None:
    if not name.startswith("rware-"):
        return None
    match = re.fullmatch(rf"rware-({'|'.join(SIZES)})-([1-9]|1\d)ag(-easy|-hard)?-v2", name)
    if match is None:
        raise UserError(
            f"Unknown task '{name}'. An RWARE id looks like rware-tiny-2ag-v2, with a size of {', '.join(SIZES)}, 1 to "
            "19 robots, and optionally -easy or -hard before -v2."
        )
    return WarehouseTask(name, match[1], int(match[2]))


FAMILY = Family(find, "rware-tiny-2ag-v2")
