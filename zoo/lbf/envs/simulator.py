"""The real lbforaging environment, with its rewards split by where the food lay."""

from itertools import count, product
from typing import Any

import numpy as np
from lbforaging.foraging.environment import Action, ForagingEnv

from lzero_marl.tasks import Simulator, Transition
from zoo.grid import draw_grid

SIGHT = 2  # cells, on a partly observed map
PATIENCE = 12  # looks at a cell for a food, between checks that there is one
MOVES = (Action.NORTH, -1, 0), (Action.SOUTH, 1, 0), (Action.WEST, 0, -1), (Action.EAST, 0, 1)


class NoRoom(Exception):
    """No cell can take another food."""


class QuickForagingEnv(ForagingEnv):
    """lbforaging's rules and observations. Its own ways to build a view and list the moves take most of a step."""

    def spawn_food(self, *args: Any, **kwargs: Any) -> None:
        """On a small map it would try 1,000 cells for a food that fits nowhere. No later draw depends on those."""
        self._looks = count(1)
        try:
            super().spawn_food(*args, **kwargs)
        except NoRoom:
            self._food_spawned = self.field.sum()
        finally:
            del self._looks

    def neighborhood(self, *args: Any, **kwargs: Any) -> Any:
        if hasattr(self, "_looks") and next(self._looks) % PATIENCE == 0 and not self._has_room():
            raise NoRoom
        return super().neighborhood(*args, **kwargs)

    def _has_room(self) -> bool:
        """A food lies off the edge, on no player, and more than two moves from any other."""
        foods, players = np.argwhere(self.field).tolist(), [player.position for player in self.players]
        return any(
            (row, column) not in players and all(abs(row - r) + abs(column - c) > 2 for r, c in foods)
            for row, column in product(range(1, self.rows - 1), range(1, self.cols - 1))
        )

    def _gen_valid_moves(self) -> None:
        foods = {(row, column) for row, column in np.argwhere(self.field).tolist()}
        (rows, columns), self._valid_actions = self.field.shape, {}
        for player in self.players:
            row, column = map(int, player.position)
            beside = [(action, (row + down, column + right)) for action, down, right in MOVES]
            free = [move for move, to in beside if 0 <= to[0] < rows and 0 <= to[1] < columns and to not in foods]
            loads = [Action.LOAD] if any(to in foods for _, to in beside) else []
            self._valid_actions[player] = [Action.NONE, *free, *loads]

    def _make_gym_obs(self) -> tuple[np.ndarray, ...]:
        if self.sight < max(self.field.shape):
            return super()._make_gym_obs()
        foods = [(row, column, self.field[row, column]) for row, column in zip(*self.field.nonzero(), strict=True)]
        foods += [(-1, -1, 0)] * (self.max_num_food - len(foods))
        players = [(*player.position, player.level) for player in self.players]
        views = [[*foods, player, *players[:i], *players[i + 1 :]] for i, player in enumerate(players)]
        return tuple(np.array(views, np.float32).reshape(len(players), -1))


class ForagingSimulator(Simulator):
    def __init__(
        self, label: str, size: tuple[int, int], players: int, foods: int, coop: bool, partly_observed: bool, limit: int
    ) -> None:
        self.label, self.size, self.partly_observed = label, size, partly_observed
        self.env = QuickForagingEnv(  # the arguments of lbforaging's own v3 ids
            players=players,
            min_player_level=1,
            max_player_level=2,
            min_food_level=1,
            max_food_level=None,
            field_size=size,
            max_num_food=foods,
            sight=SIGHT if partly_observed else max(size),
            max_episode_steps=limit,
            force_coop=coop,
        )

    def reset(self, seed: int) -> tuple[np.ndarray, ...]:
        for player in self.env.players:  # otherwise the last episode's positions change what this seed gives
            player.position = None
        observations, _ = self.env.reset(seed=seed)
        self._left = self._spawned = self._food()
        return observations

    def step(self, actions: np.ndarray) -> Transition:
        chosen, players = actions.tolist(), self.env.players
        movers = [(player, player.position) for player, action in zip(players, chosen, strict=True) if 1 <= action <= 4]
        observations, rewards, done, _, _ = self.env.step(chosen)
        info: dict[str, Any] = {"blocked": sum(player.position == before for player, before in movers)}
        phi = np.zeros(len(self._left))
        if reward := sum(rewards):
            eaten, self._left = self._left - self._food(), self._food()
            phi = reward * eaten / eaten.sum()
        if not done:
            return Transition(observations, phi, False, False, info)
        cleared = not self._left.any()  # lbforaging reports its time limit as a termination too
        info["available"] = self._spawned / max(self._spawned.sum(), 1)
        return Transition(observations, phi, cleared, not cleared, info)

    def training_state(self) -> np.ndarray:
        """(row, column, level) of each food and then of each player, on the whole map."""
        field = self.env.field
        foods = [(row, column, field[row, column]) for row, column in np.argwhere(field)]
        foods += [(-1, -1, 0)] * (self.env.max_num_food - len(foods))
        return np.array(
            [*foods, *((*player.position, player.level) for player in self.env.players)], np.float32
        ).ravel()

    def render(self) -> np.ndarray:
        """Pieces show their levels, and the east half is tinted."""
        field = self.env.field
        east = 2 * np.indices(field.shape)[1] >= field.shape[1]
        foods = [(row, column, str(field[row, column])) for row, column in np.argwhere(field)]
        players = [(player.position[0], player.position[1], str(player.level)) for player in self.env.players]
        return draw_grid(east, foods, players, f"{self.label}   step {self.env.current_step}")

    def _food(self) -> np.ndarray:
        """The levels of the food on the field, summed for each reward feature."""
        field, west = self.env.field, (self.size[1] + 1) // 2
        return np.array([field.sum()] if self.partly_observed else [field[:, :west].sum(), field[:, west:].sum()])
