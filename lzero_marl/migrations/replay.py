"""The replay of formats 1 and 2: a ring of single agents' rows, with each one's piece of an episode end to end.

Its column `team` had each row's place in its team, the team's size, and the rows of the piece. Under coordinated
search one row held a whole team. Axes: R rows of a piece, N agents.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lzero_marl.buffer.record import BY_AGENT, Record, joined
from lzero_marl.migrations.rows import expanded

RENAMED = {"phi": "rewards", "state": "training_state"}
WEIGHTS = ("priority",)


def migrated_replay(stored: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if it held no steps of its own. An offline run's is then filled from its data, with new priorities."""
    if "team" not in stored["columns"]:
        return None
    rows = Record({RENAMED.get(name, name): np.asarray(column) for name, column in stored["columns"].items()})
    rows.update({name: np.asarray(stored[name]) for name in WEIGHTS})
    pieces = list(_pieces(rows, stored["written"]))[::-1]
    if not pieces:
        return None
    agents = max(piece.active.shape[1] for piece in pieces)
    columns = joined([_padded(piece, agents) for piece in pieces])
    columns["actions"] = columns.actions.astype(np.int64)
    if spec.get("log_columns"):
        columns["entities"] = expanded(columns.entities, spec["log_columns"])
    weights = {name: columns.pop(name) for name in WEIGHTS}
    return {"columns": columns, **weights, "written": len(columns.steps), "rng": stored["rng"]}


def _pieces(rows: Record, written: int) -> Iterator[Record]:
    """Each team's [R, N, ...], newest first. The oldest is left out if part of it was overwritten."""
    used, end = len(rows.steps), written
    while end > written - used:
        _, N, R = rows.team[(end - 1) % used].tolist()
        if (end := end - N * R) < written - used:
            return
        piece = rows.take((end + np.arange(R)[:, None] + R * np.arange(N)) % used)
        piece = Record({name: each if _is_by_agent(name) else each[:, 0] for name, each in piece.items()})
        piece = _apart(piece) if piece.entities.ndim == 5 else piece.plus(team=np.ones((R, N), np.int32))
        piece["shares"] = piece.team / piece.team.sum(1, keepdims=True)
        yield piece.plus(acting=piece.active) if "recalled" in piece else piece


def _apart(piece: Record) -> Record:
    """A coordinated team's one root, as its agents."""
    R, _, N = piece.actions.shape
    exists = piece.present[:, 0, :, 0]
    own = {name: piece[name][:, 0] for name in ("entities", "present", "actions")}
    own |= {name: piece[name].reshape(R, N, -1) for name in ("legal", "policy")}
    own |= {name: piece[name] * exists for name in (*WEIGHTS, "active")}
    return piece.plus(**own, rewards=piece.rewards.repeat(N, 1), team=exists.astype(np.int32))


def _padded(piece: Record, agents: int) -> Record:
    def padded(column: np.ndarray) -> np.ndarray:
        return np.pad(column, [(0, 0), (0, agents - column.shape[1]), *[(0, 0)] * (column.ndim - 2)])

    return Record({name: padded(column) if _is_by_agent(name) else column for name, column in piece.items()})


def _is_by_agent(name: str) -> bool:
    return name in BY_AGENT or name in WEIGHTS
