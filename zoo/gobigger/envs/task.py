"""GoBigger ids, actions, and what a player makes of its own view."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError, require_extra
from lzero_marl.observation import Observation
from lzero_marl.tasks import Family, Simulator, Task

DIRECTIONS = np.stack([f(np.arange(12) * np.pi / 6) for f in (np.cos, np.sin)], 1)
SPEEDS = (1.0, 0.5)
# As the game takes them. Without a direction a player keeps its course.
ACTIONS: list[list[Any]] = [[0.0, 0.0, 0], [None, None, 1], [None, None, 2]]
ACTIONS += [[*(speed * direction).tolist(), 0] for speed in SPEEDS for direction in DIRECTIONS]
MOVES = len(SPEEDS) * len(DIRECTIONS)
NEAREST = {"own": 3, "other": 6, "thorn": 2, "food": 3}  # rows kept of each kind of ball
SELF, TEAMS, OWN, ALLY, ENEMY, THORN, FOOD, MOVE = range(8)  # the one-hot kind that starts a row
KINDS, VALUES = 8, 10
EAT_RATIO, START_SCORE, NEAR = 1.3, 13_000, 6.0  # NEAR is the unit of distance


class GoBiggerTask(Task):
    """A native observation is `[global_state, player_states]`. After its kind, an entity row has:

    - self: log score, share of it in the largest ball, count of balls, velocity, place, can eject, can split, food seen
    - teams: time, the team's log score, its lead, and the player's share
    - a ball: offset, gap and nearness from the largest own ball, log score against that ball's, whether it can eat
      that ball or be eaten by it, velocity, radius
    - a move: direction, speed, agreement with the velocity, nearness of the wall, and how much food, prey, threat,
      thorn and ally lie that way. Each of the 24 moves is aimed at its own row, which the encoder does not read.

    The reward features are `gain` and `loss`, the steps in which the score rises and falls.
    """

    family = "gobigger"
    action_names = ("stop", "eject", "split")
    aimed_actions = MOVES
    features, weights = ("gain", "loss"), (1.0, 1.0)
    num_entities, entity_size = 2 + MOVES + sum(NEAREST.values()), KINDS + VALUES
    observation_size = num_entities * entity_size
    partly_observed = True
    time_limit = 450
    frames_per_second = 20

    def __init__(self, name: str, team_size: int, self_play: bool, bot_level: int) -> None:
        self.name, self.team_size, self.self_play, self.bot_level = name, team_size, self_play, bot_level
        self.num_agents = team_size * (1 + self_play)
        self.evaluated_as = name.replace(":self", "") if self_play else ""

    def aimed_name(self, target: int) -> str:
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
            return list(players), np.array([view_rows(world, i, view).ravel() for i, view in players.items()])
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{self.name} takes what the game returns, [global_state, player_states], with the states of the "
                "players to act for."
            ) from None

    def answer(self, observations: Any, agents: Sequence[Hashable], actions: list[int]) -> dict[Hashable, list[Any]]:
        return {agent: list(ACTIONS[action]) for agent, action in zip(agents, actions, strict=True)}

    def check_engine(self) -> None:
        require_extra("gobigger", self.name, "gobigger")

    def simulator(self) -> Simulator:
        self.check_engine()
        from zoo.gobigger.envs.simulator import GoBiggerSimulator

        return GoBiggerSimulator(self)


def view_rows(world: Mapping[str, Any], player: int, view: Mapping[str, Any]) -> np.ndarray:
    """One player's entity rows, from its own view and the public leaderboard."""
    seen = view["overlap"]
    clones = np.array(seen["clone"], np.float64)
    edible = [[*ball[:4], 0, 0] for ball in seen["food"] + seen["spore"]]
    # Each ball is: x, y, radius, score, velocity.
    balls = np.array([*clones[:, :6], *(ball[:6] for ball in seen["thorns"]), *edible])
    own = clones[:, 8] == player
    kinds = np.where(own, OWN, np.where(clones[:, 9] == view["team_name"], ALLY, ENEMY))
    kinds = np.concatenate([kinds, np.repeat([THORN, FOOD], [len(seen["thorns"]), len(edible)])])
    lead = balls[np.argmax(clones[:, 3] * own)]
    offset = balls[:, :2] - lead[:2]
    distance = np.hypot(offset[:, 0], offset[:, 1])
    gap = np.maximum(distance - np.maximum(balls[:, 2], lead[2]), 0)  # a ball is eaten once its centre is covered
    near, ratio = np.exp(-gap / NEAR), balls[:, 3] / lead[3]
    threat, prey = (kinds == ENEMY) & (ratio > EAT_RATIO), (kinds == ENEMY) & (ratio < 1 / EAT_RATIO)
    sizes = [gap / NEAR / 2, near, np.log(ratio) / 2, ratio > EAT_RATIO, ratio < 1 / EAT_RATIO]
    values = np.column_stack([offset / NEAR / 2, *sizes, balls[:, 4:] / 10, balls[:, 2] / NEAR])

    rows, border = np.zeros((GoBiggerTask.num_entities, KINDS + VALUES), np.float32), np.array(world["border"])
    score, foods = view["score"], near * (kinds == FOOD) * np.minimum(balls[:, 3] / 100, 5)
    state = [
        np.log(score / START_SCORE) / 2,
        lead[3] / score,
        own.sum() / 8,
        *lead[4:] / 10,
        *(2 * lead[:2] / border - 1),
    ]
    rows[0, SELF], rows[0, KINDS:] = 1, [*state, view["can_eject"], view["can_split"], foods.sum() / 20]
    board = dict(world["leaderboard"])
    team, clock = board.pop(view["team_name"]), world["last_frame_count"] / world["total_frame"]
    standing = [clock, np.log(team / START_SCORE) / 2, np.log(team / max(board.values())) / 2, score / team]
    rows[1 + MOVES, TEAMS], rows[1 + MOVES, KINDS : KINDS + 4] = 1, standing

    cones = np.maximum(DIRECTIONS @ (offset / np.maximum(distance, 1e-6)[:, None]).T, 0)  # [directions, balls]
    worth = np.column_stack([prey * np.sqrt(ratio), threat, (kinds == THORN) & (ratio < 1 / EAT_RATIO), kinds == ALLY])
    walls = (np.where(DIRECTIONS > 0, border - lead[:2], lead[:2]) / np.maximum(np.abs(DIRECTIONS), 1e-6)).min(1)
    ahead = [
        DIRECTIONS @ lead[4:] / 10,
        np.exp(-walls / NEAR),
        np.log1p(cones**8 @ foods),
        np.log1p(2 * cones**2 @ (worth * near[:, None])),
    ]
    for i, speed in enumerate(SPEEDS):
        moves = rows[1 + i * len(DIRECTIONS) :][: len(DIRECTIONS)]
        moves[:, MOVE], moves[:, KINDS:] = 1, np.column_stack([DIRECTIONS, np.full(len(DIRECTIONS), speed), *ahead])

    order, start = np.argsort(gap, kind="stable"), 2 + MOVES
    groups = {
        "own": kinds == OWN,
        "other": (kinds == ALLY) | (kinds == ENEMY),
        "thorn": kinds == THORN,
        "food": kinds == FOOD,
    }
    for name, count in NEAREST.items():
        chosen = order[groups[name][order]][:count]
        places = start + np.arange(len(chosen))
        rows[places, kinds[chosen]], rows[places, KINDS:] = 1, values[chosen]
        start += count
    return rows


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
