"""Drawing rows in proportion to weights that change."""

import numpy as np

BLOCK = 64


class WeightedRows:
    """Weights with a sum per block, so that a draw costs the same however full the buffer is.

    A block's sum is recomputed from its weights, never adjusted, so it cannot drift and a resumed run draws the same.
    """

    def __init__(self, capacity: int) -> None:
        self._blocks = np.zeros((-(-capacity // BLOCK), BLOCK))
        self._sums = np.zeros(len(self._blocks))
        self.weights = self._blocks.reshape(-1)
        self._used = 1  # blocks, up to the last that was ever set

    def set(self, rows: np.ndarray, weights: np.ndarray) -> None:
        self.weights[rows] = weights
        self._used = max(self._used, int(rows.max(initial=0)) // BLOCK + 1)
        touched = rows // BLOCK if len(rows) < self._used else slice(self._used)
        self._sums[touched] = self._blocks[touched].sum(1)

    def total(self) -> float:
        return float(self._sums[: self._used].sum())

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        ends = self._sums[: self._used].cumsum()
        # Points lie in (0, total], so a row of no weight is never the first to reach one.
        block = np.searchsorted(ends, (1 - rng.random(count)) * ends[-1])
        within = self._blocks[block].cumsum(1)
        return block * BLOCK + (within >= (1 - rng.random((count, 1))) * within[:, -1:]).argmax(1)
