"""A ring of records' rows, from which windows are drawn. Axes: B drawn rows, T steps, N agents, D features.

A drawn row is one agent at one step, and its number is `step * N + agent`.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lzero_marl.buffer.record import BY_AGENT, OF_A_WINDOW, Record, team_rewards
from lzero_marl.buffer.weights import WeightedRows
from lzero_marl.config import BufferConfig
from lzero_marl.errors import UserError
from lzero_marl.targets import unit_reward
from lzero_marl.utils.contracts import check_outputs, name_of

MIN_ERROR = 1e-4  # of the value scale
FIRST_UPDATES = 16  # are added to a step's `train_iter`, so that the first steps count too


@dataclass(eq=False)
class Batch:
    """Drawn rows. They are read when used, which must be before the next push."""

    buffer: "Replay"
    rows: np.ndarray  # [B]
    weights: np.ndarray  # [B] importance weights, whose expected mean is 1

    def __iter__(self) -> Iterator[dict[str, int]]:
        """DI-engine's learner asks each item for its place in the buffer."""
        return ({"replay_buffer_idx": row} for row in self.rows.tolist())


class Replay:
    """Prioritised replay of `length` steps, in which later steps count for more.

    It keeps whichever columns it is given, padded to the widest. The oldest step is overwritten first.
    """

    def __init__(
        self, config: BufferConfig, length: int, agents: int, rng: np.random.Generator, sampler: "Sampler | None" = None
    ) -> None:
        self.config, self.length, self.agents, self.rng, self.sampler = config, length, agents, rng, sampler
        self.shaping_share = 1.0  # of the column `shaping`, in the rewards that are read
        self.clear()

    def clear(self) -> None:
        self._columns, self._rewritten = Record(), set[str]()
        # How much each row counts in a loss, and that times its error.
        self._recency, self._priority = (WeightedRows(self.length * self.agents) for _ in range(2))
        self._written = self._drawable = 0

    def count(self) -> int:
        """Rows that can be drawn."""
        return self._drawable

    def add(self, record: Record) -> None:
        record = record.take(slice(-self.length, None))
        steps = (self._written + np.arange(len(record.steps))) % self.length
        self._put(steps, record)
        rows, recency = self._rows_of(steps).ravel(), self._recency_of(steps).ravel()
        self._drawable += int(np.count_nonzero(recency) - np.count_nonzero(self._recency.weights[rows]))
        self._recency.set(rows, recency)
        self._priority.set(rows, recency)  # a new step counts as wholly mispredicted
        self._written += len(steps)

    def draw(self, count: int) -> Batch:
        """`count` rows, chosen by the sampler."""
        if self.sampler is None:
            return Batch(self, *self.prioritised(count))
        outputs = self.sampler(self, count)
        check_outputs("sampler", self.sampler, outputs, rows=(count,), weights=(count,))
        rows, weights = (np.asarray(output) for output in outputs)
        inside = rows.dtype.kind in "iu" and 0 <= rows.min() <= rows.max() < self.length * self.agents
        if not inside or not self._priority.weights[rows].all() or weights.min() < 0 or not weights.any():
            raise UserError(
                f"The sampler ({name_of(self.sampler)}) must return rows from `buffer.drawable()`, and weights that "
                "are not negative and not all zero."
            )
        return Batch(self, rows.astype(np.int64), weights.astype(np.float32))

    def prioritised(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows, half of them by value error (Schaul et al. 2016), and the importance weights that undo that.

        The other half keeps every weight below 2 (Hesterberg 1995), and this half keeps a rare, large error from
        giving a gradient that would be clipped.
        """
        by_error = count // 2
        rows = np.concatenate([self._recency.draw(count - by_error, self.rng), self._priority.draw(by_error, self.rng)])
        recency, priority = (each.weights[rows] / each.total() for each in (self._recency, self._priority))
        overdrawn = 1 + by_error / count * (priority / recency - 1)
        return rows, (overdrawn**-self.config.importance_exponent).astype(np.float32)

    def drawable(self) -> np.ndarray:
        """The rows that a window can start from, oldest first."""
        rows = np.flatnonzero(self._recency.weights[: self._written * self.agents])
        return np.roll(rows, -int(np.searchsorted(rows, self._written % self.length * self.agents)))

    def latest_round(self) -> np.ndarray:
        """The rows [steps, N] that were added since the last update before the newest of them, oldest first."""
        played_at = self.stored(["train_iter"]).train_iter
        count = np.count_nonzero(played_at == played_at[-1])
        return self._rows_of((self._written - count + np.arange(count)) % self.length)

    def can_start(self, rows: np.ndarray) -> np.ndarray:
        """Whether each is among those that are `drawable`."""
        return self._recency.weights[rows] > 0

    def stored(self, names: Collection[str], most: int | None = None, latest: int | None = None) -> Record:
        """These columns, oldest step first: of every step or the `latest`, or of `most` that are spread over them."""
        used = min(self._written, self.length, latest or self.length)
        count = min(used, most or used)
        steps = (self._written - used + np.arange(count) * used // count) % self.length
        stored = self._columns.only(names).take(steps)
        return stored.plus(rewards=self._rewards(steps)) if "rewards" in stored else stored

    def window(self, rows: np.ndarray, steps: int, stride: int = 1) -> Record:
        """Each row's agent over the next `steps` steps, as columns [B, T + 1, ...], with its team's reward as `phi`.

        Past the episode's end its final observation repeats, and phi is zero.
        """
        offsets = np.arange(0, steps + 1, stride)
        window = self._read(rows, offsets, self._columns)
        firsts, shared = np.unique(rows // self.agents, return_inverse=True)  # teammates have one sum
        spans = (firsts[:, None] + np.minimum(offsets, self._columns.steps[firsts, None])) % self.length
        by_team = team_rewards(self._rewards(spans), self._columns.shares[spans], self._columns.team[spans])
        return window.plus(phi=by_team[shared, :, window.team[:, 0]].astype(np.float32))

    def history(self, rows: np.ndarray, before: int, after: int, names: Collection[str]) -> Record:
        """These columns of the steps around each row. `real` is false outside what is kept of its episode."""
        return self._read(rows, np.arange(-before, after + 1), names)

    def later(self, rows: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The same agents' rows so many steps on, or else their final observations."""
        ahead = np.minimum(steps, self._columns.steps[rows // self.agents])
        return (rows + ahead * self.agents) % (self.length * self.agents)

    def teammates(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows [B, N] of each one's team at that step, and which places [B, N] hold an active agent."""
        steps, agents = np.divmod(rows, self.agents)
        team = self._columns.team[steps]
        real = (team == team[np.arange(len(rows)), agents, None]) & self._columns.active[steps]
        sizes = real.sum(1, keepdims=True)
        places = np.argsort(~real, 1, kind="stable")[:, : sizes.max()]
        return steps[:, None] * self.agents + places, np.arange(sizes.max()) < sizes

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        self._priority.set(rows, self._recency.weights[rows] * (errors + MIN_ERROR) ** self.config.priority_exponent)

    def rewrite(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        """Gives a column of the agents' fresher values."""
        self._rewritten.add(name)
        self._columns[name][np.divmod(rows, self.agents)] = values

    def state_dict(self, whole: bool = True) -> dict[str, Any]:
        """Unless it is `whole`, only what training has changed: that loads into a replay of the same data."""
        used = min(self._written, self.length)
        return {
            "columns": self._columns.only(self._columns if whole else sorted(self._rewritten)).take(slice(used)),
            "priority": self._priority.weights[: used * self.agents].reshape(used, self.agents),
            "written": self._written,
            "shaping_share": self.shaping_share,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """It grows if it must, so that nothing is lost."""
        columns, steps = Record(state["columns"]), np.arange(len(state["priority"]))
        if "steps" in columns:
            self.length = max(self.length, len(steps))
            self.clear()
        elif state["written"] != self._written:
            raise UserError("The data is not what this run started with. Restore it, or choose another --out.")
        else:
            self._rewritten = set(columns)
        self._put(steps, columns)
        rows, priority = self._rows_of(steps), np.asarray(state["priority"])
        self._recency.set(rows.ravel(), self._recency_of(steps).ravel())
        self._priority.set(rows[:, : priority.shape[1]].ravel(), priority.ravel())
        self._written, self._drawable = state["written"], int(np.count_nonzero(self._recency.weights))
        self.rng.bit_generator.state, self.shaping_share = state["rng"], state.get("shaping_share", 1.0)

    def _rewards(self, steps: np.ndarray) -> np.ndarray:
        """[..., N, D], with what is left of any shaping."""
        rewards = self._columns.rewards[steps]
        if "shaping" not in self._columns:
            return rewards
        z, bonus = self._columns.z[steps], self._columns.shaping[steps] * np.float32(self.shaping_share)
        return rewards + bonus[..., None] * unit_reward(z)[..., None, :]

    def _recency_of(self, steps: np.ndarray) -> np.ndarray:
        """[steps, N], and 0 where no window can start."""
        if not len(steps):
            return np.zeros((0, self.agents))
        recency = (self._columns.train_iter[steps] / FIRST_UPDATES + 1) ** self.config.recency_exponent
        if "emphasis" in self._columns:
            recency = recency * self._columns.emphasis[steps]
        return self._columns.active[steps] * (recency * (self._columns.steps[steps] > 0))[:, None]

    def _rows_of(self, steps: np.ndarray) -> np.ndarray:
        return steps[:, None] * self.agents + np.arange(self.agents)

    def _reach(self, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """[B, offsets]: the nearest to each offset that is inside what is kept of the step's episode."""
        older = (steps - self._written) % self.length if self._written > self.length else steps
        earliest = -np.minimum(self._columns.age[steps], older)[:, None] if offsets[0] < 0 else 0
        return np.maximum(np.minimum(offsets, self._columns.steps[steps, None]), earliest)

    def _read(self, rows: np.ndarray, offsets: np.ndarray, names: Collection[str]) -> Record:
        firsts, agents = np.divmod(rows, self.agents)
        reached = self._reach(firsts, offsets)
        steps = (firsts[:, None] + reached) % self.length
        read = Record(rows=steps * self.agents + agents[:, None], real=reached == offsets)
        for name, column in self._columns.only(names).items():
            if name in BY_AGENT:
                read[name] = column.reshape(-1, *column.shape[2:]).take(read.rows, 0)
            else:
                read[name] = column.take(firsts if name in OF_A_WINDOW else steps, 0)
        return read

    def _put(self, steps: np.ndarray, record: Record) -> None:
        for name, given in record.items():
            values, column = np.asarray(given), self._columns.get(name)
            shape = (self.agents, *values.shape[2:]) if name in BY_AGENT else values.shape[1:]
            if column is None or any(new > old for new, old in zip(shape, column.shape[1:], strict=True)):
                column = self._columns[name] = self._widened(column, shape, values.dtype)
            if column.shape[1:] != values.shape[1:]:
                column[steps] = 0
            column[(steps, *map(slice, values.shape[1:]))] = values

    def _widened(self, column: np.ndarray | None, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Only the steps in use are touched, so the rest take no memory yet."""
        if column is None:
            return np.zeros((self.length, *shape), dtype)
        wider, used = np.zeros((self.length, *np.maximum(shape, column.shape[1:])), dtype), column[: self._written]
        wider[tuple(map(slice, used.shape))] = used
        return wider


Sampler = Callable[[Replay, int], tuple[np.ndarray, np.ndarray]]  # gives rows [B] and their weights in the loss [B]
