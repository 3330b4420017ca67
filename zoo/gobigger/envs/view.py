"""GoBigger's actions, and what a player makes of its own view."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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
ROWS = 2 + MOVES + sum(NEAREST.values())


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

    rows, border = np.zeros((ROWS, KINDS + VALUES), np.float32), np.array(world["border"])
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


def observations_of(world: Mapping[str, Any], players: Mapping[int, Any]) -> np.ndarray:
    """[players, O]."""
    return np.array([view_rows(world, i, view).ravel() for i, view in players.items()])


def moves_of(players: Sequence[Any], actions: list[int]) -> dict[Any, list[Any]]:
    """As the game's `step` takes them."""
    return {player: list(ACTIONS[action]) for player, action in zip(players, actions, strict=True)}
