"""GoBigger's ids and tasks."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Family, Observation, Simulator, Task
from zoo.gobigger.envs.view import DIRECTIONS, KINDS, MOVE, MOVES, ROWS, VALUES, moves_of, observations_of


class GoBiggerTask(Task):
    """A native observation is `[global_state, player_states]`. After its kind, an entity row has:

    - self: log score, share of it in the largest ball, count of balls, velocity, place, can eject, can split, food seen
    - teams: time, the team's log score, its lead, and the player's share
    - a ball: offset, gap and nearness from the largest own ball, log score against that ball's, whether it can eat
      that ball or be eaten by it, velocity, radius
    - a move: direction, speed, agreement with the velocity, nearness of the wall, and how much food, prey, threat,
      thorn and ally lie that way. Each of the 24 moves targets its own row, which the encoder does not read.

    The reward features are `gain` and `loss`, the steps in which the score rises and falls.
    """

    family = "gobigger"
    action_names = ("stop", "eject", "split")
    targeted_actions = MOVES
    features, weights = ("gain", "loss"), (1.0, 1.0)
    num_entities, entity_size = ROWS, KINDS + VALUES
    observation_size = num_entities * entity_size
    partly_observed = True
    horizon = 20  # a swim to the next bite
    needs_memory = False  # an agent sees what is near, and that decides what to do
    time_limit = 450
    frames_per_second = 20

    def __init__(self, name: str, team_size: int, self_play: bool, bot_level: int) -> None:
        self.name, self.team_size, self.self_play, self.bot_level = name, team_size, self_play, bot_level
        self.num_agents = team_size * (1 + self_play)
        self.evaluated_as = name.replace(":self", "") if self_play else ""

    @property
    def teams(self) -> dict[str, list[int]]:
        sides = np.arange(self.num_agents).reshape(-1, self.team_size)
        return {str(side): players.tolist() for side, players in enumerate(sides)}

    def target_name(self, target: int) -> str:
        speed, direction = divmod(target, len(DIRECTIONS))
        return f"{('run', 'walk')[speed]} {360 * direction // len(DIRECTIONS)}°"

    def observe(self, observations: np.ndarray) -> Observation:
        rows = observations.reshape(-1, self.num_entities, self.entity_size)
        legal = np.ones((len(rows), self.num_actions), bool)
        legal[:, 1:3] = rows[:, 0, KINDS + 7 : KINDS + 9] > 0
        return Observation(rows, rows[..., :MOVE].any(2), legal)

    def read(self, observations: Any, masks: Any = None) -> tuple[list[Hashable], np.ndarray]:
        try:
            world, players = observations
            return list(players), observations_of(world, players)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{self.name} takes what the game returns, [global_state, player_states], with the states of the "
                "players to act for."
            ) from None

    def answer(self, observations: Any, agents: Sequence[Hashable], actions: list[int]) -> dict[Hashable, list[Any]]:
        return moves_of(agents, actions)

    def check_engine(self) -> None:
        require_extra("gobigger", self.name, "gobigger")

    def simulator(self) -> Simulator:
        self.check_engine()
        from zoo.gobigger.envs.simulator import GoBiggerSimulator

        return GoBiggerSimulator(self.team_size, self.self_play, self.bot_level)


def find(name: str) -> GoBiggerTask | None:
    if not name.startswith("gobigger:"):
        return None
    match = re.fullmatch(r"gobigger:t2p([23])(:self)?(?::bot([123]))?", name)
    if match is None:
        raise UserError(
            f"Unknown task '{name}'. GoBigger ids are gobigger:t2p2 and gobigger:t2p3, then optionally :self to train "
            "by self-play, and :bot1, :bot2 or :bot3 for the opponents' level."
        )
    return GoBiggerTask(name, int(match[1]), bool(match[2]), int(match[3] or 1))


FAMILY = Family(find, "gobigger:t2p2")
