"""Level-Based Foraging in plain Python, with its rewards split by where the food lay.

From a seed and actions it plays the episode that lbforaging's v3 ids do, as the tests check, in a fraction of the time.
"""

import copy
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from lzero_marl.tasks import Simulator, Transition
from lzero_marl.utils.sandbox import Sandbox
from zoo.grid import draw_grid

Cell = tuple[int, int]  # row and column
SIGHT = 2  # cells, on a partly observed map
MOVES = {1: (-1, 0), 2: (1, 0), 3: (0, -1), 4: (0, 1)}  # by action
LOAD = 5
HIGHEST_LEVEL, HELPERS = 2, 3  # of a player; and so many of the weakest can lift any food
ATTEMPTS = 1000  # at placing a player, and at placing all the food
UNSEEN = (-1, -1, 0)


class ForagingSimulator(Simulator):
    def __init__(
        self, label: str, size: tuple[int, int], players: int, foods: int, coop: bool, partly_observed: bool, limit: int
    ) -> None:
        self.label, self.size, self.partly_observed, self.limit = label, size, partly_observed, limit
        self._players, self._most_foods, self._coop = players, foods, coop

    def reset(self, seed: int) -> np.ndarray:
        rng = np.random.default_rng(seed)
        places, levels = self._drawn_players(rng)
        return self.place(places, levels, self._drawn_foods(rng, places, levels))

    def place(self, places: list[Cell], levels: list[int], foods: dict[Cell, int]) -> np.ndarray:
        """Starts an episode with these players, and food of these levels."""
        self.places, self.levels, self.foods, self.steps = places, levels, dict(sorted(foods.items())), 0
        self._spawned = self._by_feature(foods)
        return self._observations()

    def step(self, actions: np.ndarray) -> Transition:
        chosen, self.steps = actions.tolist(), self.steps + 1
        info: dict[str, Any] = {"blocked": self._move(chosen)}
        total = max(sum(self._spawned), 1)
        phi = np.array(self._by_feature(self._load(chosen))) / total
        cleared, timed_out = not self.foods, bool(self.foods) and self.steps >= self.limit
        if cleared or timed_out:
            info["available"] = np.array(self._spawned) / total
        return Transition(self._observations(), phi, cleared, timed_out, info)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        return [copy.copy(self) for _ in seeds]  # a step replaces what it changes, and draws nothing

    def adopt(self, env: Any) -> None:
        """Takes the state of lbforaging's own environment."""
        game = env.unwrapped
        foods = {(row, column): int(game.field[row, column]) for row, column in np.argwhere(game.field).tolist()}
        places = [(int(player.position[0]), int(player.position[1])) for player in game.players]
        self.place(places, [int(player.level) for player in game.players], foods)
        self.steps = game.current_step
        self._spawned[0] += int(game._food_spawned) - sum(self._spawned)  # a reward is a share of that

    def training_state(self) -> np.ndarray:
        """(row, column, level) of each food and then of each player, on the whole map."""
        foods, players = self._pieces()
        return np.array([*foods, *[UNSEEN] * (self._most_foods - len(foods)), *players], np.float32).ravel()

    def render(self) -> np.ndarray:
        """Pieces show their levels, and the east half is tinted."""
        east = 2 * np.indices(self.size)[1] >= self.size[1]
        foods, players = ([(row, column, str(level)) for row, column, level in each] for each in self._pieces())
        return draw_grid(east, foods, players, f"{self.label}   step {self.steps}")

    def _drawn_players(self, rng: np.random.Generator) -> tuple[list[Cell], list[int]]:
        places, levels = list[Cell](), list[int]()
        rng.permutation(self._players)  # lbforaging shuffles the ranges of levels, which are all alike here
        while len(places) < self._players:
            cell = int(rng.integers(self.size[0])), int(rng.integers(self.size[1]))
            if cell not in places:
                places.append(cell)
                levels.append(int(rng.integers(1, HIGHEST_LEVEL + 1)))
        return places, levels

    def _drawn_foods(self, rng: np.random.Generator, places: list[Cell], levels: list[int]) -> dict[Cell, int]:
        """A food lies off the edge, on no player, and more than two moves from any other."""
        (rows, columns), foods, highest = self.size, dict[Cell, int](), sum(sorted(levels)[:HELPERS])
        free = set(product(range(1, rows - 1), range(1, columns - 1))).difference(places)
        rng.permutation(self._most_foods)
        for _ in range(ATTEMPTS):
            if not free or len(foods) == self._most_foods:
                break
            cell = int(rng.integers(1, rows - 1)), int(rng.integers(1, columns - 1))
            if cell in free:
                foods[cell] = highest if self._coop or highest == 1 else int(rng.integers(1, highest + 1))
                free = {other for other in free if _distance(cell, other) > 2}
        return foods

    def _move(self, actions: list[int]) -> int:
        """Players who aim at one cell all stay where they are. Returns how many could not move."""
        aims = []
        for (row, column), action in zip(self.places, actions, strict=True):
            down, right = MOVES.get(action, (0, 0))
            aim = row + down, column + right
            is_open = 0 <= aim[0] < self.size[0] and 0 <= aim[1] < self.size[1] and aim not in self.foods
            aims.append(aim if is_open else (row, column))
        before = self.places
        if len(set(aims)) < len(aims):
            crowd = Counter(aims)
            aims = [aim if crowd[aim] == 1 else place for aim, place in zip(aims, before, strict=True)]
        self.places = aims
        return sum(action in MOVES and old == new for action, old, new in zip(actions, before, aims, strict=True))

    def _load(self, actions: list[int]) -> dict[Cell, int]:
        """Takes away each food whose level is matched by those of the players who load beside it, and returns those."""
        if LOAD not in actions:
            return {}
        loaders = [each for each, action in zip(self._pieces()[1], actions, strict=True) if action == LOAD]
        eaten = {
            cell: level
            for cell, level in self.foods.items()
            if sum(strength for row, column, strength in loaders if _distance(cell, (row, column)) == 1) >= level
        }
        self.foods = {cell: level for cell, level in self.foods.items() if cell not in eaten}
        return eaten

    def _pieces(self) -> tuple[list[tuple[int, int, int]], list[tuple[int, int, int]]]:
        """The foods and the players, as (row, column, level)."""
        players = [(*place, level) for place, level in zip(self.places, self.levels, strict=True)]
        return [(*cell, level) for cell, level in self.foods.items()], players

    def _observations(self) -> np.ndarray:
        (foods, players), views = self._pieces(), list[tuple[int, int, int]]()
        for number, player in enumerate(players):
            near, team = foods, [player, *players[:number], *players[number + 1 :]]
            if self.partly_observed:
                near, team = _in_window(player, near, team)
            views += [*near, *[UNSEEN] * (self._most_foods - len(near)), *team, *[UNSEEN] * (len(players) - len(team))]
        return np.array(views, np.float32).reshape(len(players), -1)

    def _by_feature(self, foods: dict[Cell, int]) -> list[int]:
        """Their levels, summed for each reward feature."""
        total = sum(foods.values())
        if self.partly_observed:
            return [total]
        west = sum(level for (_, column), level in foods.items() if 2 * column < self.size[1])
        return [west, total - west]


def _distance(one: Cell, other: Cell) -> int:
    return abs(one[0] - other[0]) + abs(one[1] - other[1])


def _in_window(viewer: tuple[int, int, int], foods: list[Any], players: list[Any]) -> tuple[list[Any], list[Any]]:
    """Those that it sees, counted from the window's corner. At the north and west edges, players show from further."""
    top, left = max(viewer[0] - SIGHT, 0), max(viewer[1] - SIGHT, 0)

    def within(pieces: list[Any], bottom: int, right: int) -> list[Any]:
        inside = [piece for piece in pieces if top <= piece[0] <= bottom and left <= piece[1] <= right]
        return [(row - top, column - left, level) for row, column, level in inside]

    return within(foods, viewer[0] + SIGHT, viewer[1] + SIGHT), within(players, top + 2 * SIGHT, left + 2 * SIGHT)
