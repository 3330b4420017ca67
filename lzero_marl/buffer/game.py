"""A ring of steps. Each agent's segment lies in consecutive rows and ends with its final observation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.buffer.weights import WeightedRows
from lzero_marl.config import BufferConfig
from lzero_marl.errors import UserError
from lzero_marl.utils.contracts import check_outputs, name_of

MIN_ERROR = 0.01  # of the value scale: a step that is predicted well is still drawn now and then
BY_AGENT = ("entities", "present", "legal", "actions", "policy", "recalled", "previous")  # of a segment's columns
REWRITTEN = {"policy", "recalled"}  # the columns that training changes


class Segment(NamedTuple):
    """R rows of a team of N: episodes, or a piece of a long one, each followed by its final observation.

    For coordinated search N is 1, and that one holds the whole team's observations and actions.
    """

    entities: np.ndarray  # [R, N, E, F]
    present: np.ndarray  # [R, N, E]
    legal: np.ndarray  # [R, N, A]
    actions: np.ndarray  # [R, N]
    policy: np.ndarray  # [R, N, A]; zero where there is no target yet
    phi: np.ndarray  # [R, D], the team's; or each agent's, [R, N, D]
    rewarded: np.ndarray  # [R] whether the step had a reward
    steps: np.ndarray  # [R] steps left; 0 at a final observation
    terminated: np.ndarray  # [R] false before a time-out or a cut
    z: np.ndarray  # [D], or [R, D] for the windows that start at each row
    train_iter: int
    magnitudes: tuple[float, float]  # its largest reward and return
    active: np.ndarray | None = None  # [R, N] false where an agent is out of play; such a row is never drawn
    teams: Sequence[Sequence[int]] = ()  # the agents who share a reward; with none, all do
    kinds: np.ndarray | None = None  # [N], with unshared weights
    state: np.ndarray | None = None  # [R, S], if training uses the global state
    recalled: np.ndarray | None = None  # [R, N, H] a recurrent memory, before it reads each row
    previous: np.ndarray | None = None  # [R, N] with it, the action that led to each row


class Window(NamedTuple):
    """T steps from each of B rows. Past the segment's end the final observation repeats, and phi is zero."""

    rows: np.ndarray  # [B, T + 1]
    entities: np.ndarray  # [B, T + 1, E, F]
    present: np.ndarray  # [B, T + 1, E]
    legal: np.ndarray  # [B, T + 1, A]
    actions: np.ndarray  # [B, T + 1]
    policy: np.ndarray  # [B, T + 1, A]
    phi: np.ndarray  # [B, T + 1, D]
    active: np.ndarray  # [B, T + 1]
    z: np.ndarray  # [B, D]
    steps: np.ndarray  # [B] steps left in the segment
    terminated: np.ndarray  # [B]
    train_iter: np.ndarray  # [B] when it was played
    kinds: np.ndarray | None = None  # [B, T + 1], with unshared weights
    state: np.ndarray | None = None  # [B, T + 1, S], if training uses the global state


class History(NamedTuple):
    """L steps around each of B rows, for a recurrent memory to read again (Kapturowski et al. 2019)."""

    rows: np.ndarray  # [B, L]
    real: np.ndarray  # [B, L] false before the first row of its segment that is left, and after the last
    start: np.ndarray  # [B, H] the stored state, before the first real row
    entities: np.ndarray  # [B, L, E, F]
    present: np.ndarray  # [B, L, E]
    previous: np.ndarray  # [B, L]
    active: np.ndarray  # [B, L]


@dataclass(eq=False)
class Batch:
    """Drawn rows. They are read when used, which must be before the next push."""

    buffer: "GameBuffer"
    rows: np.ndarray  # [B]
    weights: np.ndarray  # [B] importance weights, with a mean of 1

    def __iter__(self) -> Iterator[dict[str, int]]:
        """DI-engine's learner asks each item for its place in the buffer."""
        return ({"replay_buffer_idx": row} for row in self.rows.tolist())


class GameBuffer:
    """Prioritised replay, with a share of each batch from the steps before a reward.

    The oldest row is overwritten first and windows only look forward, so what is left of a segment stays whole.
    """

    def __init__(self, config: BufferConfig, rng: np.random.Generator, sampler: "Sampler | None" = None) -> None:
        self.config, self.rng, self.sampler = config, rng, sampler
        self.clear()

    def clear(self) -> None:
        self.magnitudes = (0.0, 0.0)
        self._columns: dict[str, np.ndarray] = {}
        self._priority, self._rewarded = WeightedRows(self.config.capacity), WeightedRows(self.config.capacity)
        self._written = self._steps = 0

    def count(self) -> int:
        """Steps that can be drawn."""
        return self._steps

    def add(self, segment: Segment) -> None:
        R, N = segment.actions.shape[:2]
        if self.config.capacity < R:
            raise UserError(f"A segment of {R} rows does not fit a buffer of capacity {self.config.capacity}.")
        team = {name: getattr(segment, name) for name in ("steps", "terminated")}
        team["z"] = np.broadcast_to(segment.z, (R, segment.z.shape[-1]))
        team["train_iter"] = np.full(R, segment.train_iter, np.int32)
        if segment.state is not None:
            team["state"] = segment.state
        if segment.recalled is not None:
            team["age"] = steps_taken(segment.steps)
        rewards = np.concatenate([[0], segment.rewarded.cumsum()])
        rewarded = rewards[np.arange(R) + np.minimum(segment.steps, self.config.reward_window)] > rewards[:-1]
        members = [(n, place, len(mates)) for mates in segment.teams or [range(N)] for place, n in enumerate(mates)]
        for n, place, size in members:
            own = {name: getattr(segment, name)[:, n] for name in BY_AGENT if getattr(segment, name) is not None}
            if segment.kinds is not None:
                own["kinds"] = segment.kinds[n].repeat(R)
            rows = (self._written + np.arange(R)) % self.config.capacity
            active = np.ones(R, bool) if segment.active is None else segment.active[:, n]
            own |= {"phi": segment.phi[:, n] if segment.phi.ndim == 3 else segment.phi, "active": active}
            drawable = active & (segment.steps > 0)
            self._steps += int(np.count_nonzero(drawable) - np.count_nonzero(self._priority.weights[rows]))
            self._write(rows, team | own | {"team": np.tile(np.array([place, size, R], np.int32), (R, 1))})
            # A new step counts as wholly mispredicted, and a final observation is never drawn.
            self._priority.set(rows, drawable)
            self._rewarded.set(rows, rewarded & active)
            self._written += R
        self.magnitudes = max(self.magnitudes[0], segment.magnitudes[0]), max(self.magnitudes[1], segment.magnitudes[1])

    def draw(self, count: int) -> Batch:
        """`count` rows, chosen by the sampler."""
        if self.sampler is None:
            return Batch(self, *self.prioritised(count))
        outputs = self.sampler(self, count)
        check_outputs("sampler", self.sampler, outputs, rows=(count,), weights=(count,))
        rows, weights = (np.asarray(output) for output in outputs)
        inside = rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < self.config.capacity
        if not inside or not self._priority.weights[rows].all() or weights.min() < 0 or not weights.any():
            raise UserError(
                f"The sampler ({name_of(self.sampler)}) must return rows from `buffer.drawable()`, and weights that "
                "are not negative and not all zero."
            )
        return Batch(self, rows.astype(np.int64), weights.astype(np.float32))

    def prioritised(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows by value error (Schaul et al. 2016) and from before rewards, and their importance weights."""
        rewarded = self._rewarded.total()
        near = round(count * self.config.reward_fraction) if rewarded else 0
        rows = np.concatenate([self._priority.draw(count - near, self.rng), self._rewarded.draw(near, self.rng)])
        chance = (count - near) * self._priority.weights[rows] / self._priority.total()
        chance += near * self._rewarded.weights[rows] / max(rewarded, 1)
        weights = chance**-self.config.importance_exponent
        return rows, (weights / weights.mean()).astype(np.float32)

    def drawable(self) -> np.ndarray:
        """The rows that a window can start from, oldest first."""
        rows = np.flatnonzero(self._priority.weights)
        return np.roll(rows, -int(np.searchsorted(rows, self._written % self.config.capacity)))

    def columns(self, names: Sequence[str], most: int | None = None) -> list[np.ndarray]:
        """These columns, oldest row first: of every row, or of `most` that are spread evenly."""
        used = min(self._written, self.config.capacity)
        count = min(used, most or used)
        rows = (self._written - used + np.arange(count) * used // count) % self.config.capacity
        return [self._columns[name][rows] for name in names]

    def window(self, rows: np.ndarray, steps: int, stride: int = 1) -> Window:
        columns, offsets = self._columns, np.arange(0, steps + 1, stride)
        spans = (rows[:, None] + np.minimum(offsets, columns["steps"][rows, None])) % self.config.capacity
        once = ("z", "steps", "terminated", "train_iter")
        values = {
            name: columns[name].take(rows if name in once else spans, 0) for name in Window._fields & columns.keys()
        }
        return Window(spans, **values | {"actions": values["actions"].astype(np.int64)})

    def history(self, rows: np.ndarray, before: int, after: int) -> History:
        columns, offsets, capacity = self._columns, np.arange(-before, after + 1), self.config.capacity
        older = (rows - self._written) % capacity if self._written > capacity else rows  # rows not yet overwritten
        reached = offsets.clip(-np.minimum(columns["age"][rows], older)[:, None], columns["steps"][rows, None])
        spans = (rows[:, None] + reached) % capacity
        read = (columns[name].take(spans, 0) for name in History._fields[3:])
        return History(spans, reached == offsets, columns["recalled"][spans[:, 0]], *read)

    def later(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The same agents' rows so many steps on, or else their final observations."""
        return (rows + np.minimum(steps, self._columns["steps"][rows])) % self.config.capacity

    def teammates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows [B, N] of the same team steps, which of them are real [B, N], and which teams are whole [B].

        In the oldest segment the first agents may be overwritten already. Such a team is its one row, and not whole.
        """
        (agent, size, stride), capacity = self._columns["team"][rows].T.astype(np.int64), self.config.capacity
        whole = (self._written - 1 - rows) % capacity + agent * stride < capacity
        others = np.arange(size.max())
        real = np.where(whole[:, None], others < size[:, None], others == agent[:, None])
        return (rows[:, None] + (others - agent[:, None]) * stride[:, None]) % capacity, real, whole

    def in_play(self, rows: np.ndarray) -> np.ndarray:
        return self._columns["active"][rows]

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        self._priority.set(rows, (errors + MIN_ERROR) ** self.config.priority_exponent)

    def set_policy(self, rows: np.ndarray, policy: np.ndarray) -> None:
        self._columns["policy"][rows] = policy

    def set_recalled(self, rows: np.ndarray, recalled: np.ndarray) -> None:
        self._columns["recalled"][rows] = recalled

    def state_dict(self, rows: bool = True) -> dict[str, Any]:
        """Without `rows`, only what training changes: that loads into a buffer filled with the same data."""
        used = min(self._written, self.config.capacity)
        return {
            "columns": {name: data[:used] for name, data in self._columns.items() if rows or name in REWRITTEN},
            "priority": self._priority.weights[:used],
            "rewarded": self._rewarded.weights[:used],
            "written": self._written,
            "magnitudes": self.magnitudes,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not set(state["columns"]) <= REWRITTEN or not state["columns"]:
            self.clear()
        # Learned features are computed again from the data, and another CPU rounds them differently.
        elif state["written"] != self._written or not np.allclose(state["magnitudes"], self.magnitudes, 1e-4, 0):
            raise UserError("The data is not what this run started with. Restore it, or choose another --out.")
        rows = np.arange(len(state["priority"]))
        self._write(rows, {name: np.asarray(data) for name, data in state["columns"].items()})
        self._priority.set(rows, np.asarray(state["priority"]))
        self._rewarded.set(rows, np.asarray(state["rewarded"]))
        self._written, self._steps = state["written"], int(np.count_nonzero(self._priority.weights))
        self.magnitudes = tuple(state["magnitudes"])
        self.rng.bit_generator.state = state["rng"]

    def _write(self, rows: np.ndarray, values: dict[str, np.ndarray]) -> None:
        for name, data in values.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self.config.capacity, *data.shape[1:]), data.dtype)
            self._columns[name][rows] = data


def steps_taken(steps: np.ndarray) -> np.ndarray:
    """[R]: how many rows of its episode come before each, from the steps that are left."""
    starts = np.flatnonzero(np.roll(steps, 1) == 0)
    return steps[starts].repeat(steps[starts] + 1) - steps


Sampler = Callable[[GameBuffer, int], tuple[np.ndarray, np.ndarray]]  # gives rows [B] and their weights in the loss [B]
