"""A ring of steps. Each agent's segment lies in consecutive rows and ends with its final observation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.buffer.weights import WeightedRows
from lzero_marl.config import BufferConfig
from lzero_marl.errors import UserError

MIN_ERROR = 0.01  # of the value scale: a step that is predicted well is still drawn now and then


class Segment(NamedTuple):
    """T steps of a team of N: a whole episode, or a piece of a long one."""

    entities: np.ndarray  # [N, T + 1, E, F]
    present: np.ndarray  # [N, T + 1, E]
    legal: np.ndarray  # [N, T + 1, A]
    actions: np.ndarray  # [N, T]
    policy: np.ndarray  # [N, T, A]
    phi: np.ndarray  # [T, D], the team's
    z: np.ndarray  # [D]
    terminated: bool  # false after a time-out or a cut
    train_iter: int
    magnitudes: tuple[float, float]  # its largest reward and return


class Window(NamedTuple):
    """T steps from each of B rows. Past the segment's end the final observation repeats, and phi is zero."""

    rows: np.ndarray  # [B, T + 1]
    entities: np.ndarray  # [B, T + 1, E, F]
    present: np.ndarray  # [B, T + 1, E]
    legal: np.ndarray  # [B, T + 1, A]
    actions: np.ndarray  # [B, T + 1]
    policy: np.ndarray  # [B, T + 1, A]
    phi: np.ndarray  # [B, T + 1, D]
    z: np.ndarray  # [B, D]
    steps: np.ndarray  # [B] steps left in the segment
    terminated: np.ndarray  # [B]
    train_iter: np.ndarray  # [B] when it was played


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

    def __init__(self, config: BufferConfig, rng: np.random.Generator) -> None:
        self.config, self.rng = config, rng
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
        N, T = segment.actions.shape
        if self.config.capacity < T + 1:
            raise UserError(f"A segment of {T} steps does not fit a buffer of capacity {self.config.capacity}.")
        team = {
            "phi": np.concatenate([segment.phi, np.zeros_like(segment.phi[:1])]),
            "steps": np.arange(T, -1, -1, dtype=np.int32),
            "z": np.tile(segment.z, (T + 1, 1)),
            "terminated": np.full(T + 1, segment.terminated),
            "train_iter": np.full(T + 1, segment.train_iter),
        }
        rewards = np.concatenate([[0], segment.phi.any(1).cumsum()])
        rewarded = rewards[np.minimum(np.arange(T + 1) + self.config.reward_window, T)] > rewards
        for n in range(N):
            values = team | {name: getattr(segment, name)[n] for name in ("entities", "present", "legal")}
            values["actions"] = np.append(segment.actions[n], 0)
            values["policy"] = np.concatenate([segment.policy[n], np.zeros_like(segment.policy[n, :1])])
            rows = (self._written + np.arange(T + 1)) % self.config.capacity
            self._steps += T - int(np.count_nonzero(self._priority.weights[rows]))
            self._write(rows, values)
            # A new step counts as wholly mispredicted, and a final observation is never drawn.
            self._priority.set(rows, team["steps"] > 0)
            self._rewarded.set(rows, rewarded)
            self._written += T + 1
        self.magnitudes = max(self.magnitudes[0], segment.magnitudes[0]), max(self.magnitudes[1], segment.magnitudes[1])

    def draw(self, count: int) -> Batch:
        rewarded = self._rewarded.total()
        near = round(count * self.config.reward_fraction) if rewarded else 0
        rows = np.concatenate([self._priority.draw(count - near, self.rng), self._rewarded.draw(near, self.rng)])
        chance = (count - near) * self._priority.weights[rows] / self._priority.total()
        chance += near * self._rewarded.weights[rows] / max(rewarded, 1)
        weights = chance**-self.config.importance_exponent
        return Batch(self, rows, (weights / weights.mean()).astype(np.float32))

    def window(self, rows: np.ndarray, steps: int) -> Window:
        columns = self._columns
        spans = (rows[:, None] + np.minimum(np.arange(steps + 1), columns["steps"][rows, None])) % self.config.capacity
        once = ("z", "steps", "terminated", "train_iter")
        return Window(spans, **{name: data.take(rows if name in once else spans, 0) for name, data in columns.items()})

    def set_errors(self, rows: np.ndarray, errors: np.ndarray) -> None:
        self._priority.set(rows, (errors + MIN_ERROR) ** self.config.priority_exponent)

    def set_policy(self, rows: np.ndarray, policy: np.ndarray) -> None:
        self._columns["policy"][rows] = policy

    def state_dict(self) -> dict[str, Any]:
        used = min(self._written, self.config.capacity)
        return {
            "columns": {name: data[:used] for name, data in self._columns.items()},
            "priority": self._priority.weights[:used],
            "rewarded": self._rewarded.weights[:used],
            "written": self._written,
            "magnitudes": self.magnitudes,
            "rng": self.rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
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
