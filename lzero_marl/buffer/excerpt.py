"""The part of a replay that one batch's targets read, small enough to send to another process."""

import numpy as np

from lzero_marl.buffer.replay import Batch, Replay
from lzero_marl.errors import UserError


class Excerpt(Replay):
    """For each drawn row, the steps from `before` it to `after` it. `rewrites` notes what belongs in the whole."""

    def __init__(self, batch: Batch, before: int, after: int) -> None:
        whole, offsets = batch.buffer, np.arange(-before, after + 1)
        firsts, agents = np.divmod(batch.rows, whole.agents)
        reached = whole._reach(firsts, offsets)
        super().__init__(whole.config, reached.size, whole.agents, np.random.default_rng(0))
        self.shaping_share = whole.shaping_share
        self._origins, self._span = ((firsts[:, None] + reached) % whole.length).ravel(), (before, after)
        self._columns = whole._columns.take(self._origins).plus(age=(reached - reached[:, :1]).ravel())
        self._written, self.rewrites = self.length, list[tuple[str, np.ndarray, np.ndarray]]()
        self.rows = (np.arange(len(firsts)) * len(offsets) + before) * self.agents + agents  # the batch's, in here

    def rewrite(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        steps, agents = np.divmod(rows, self.agents)
        self.rewrites.append((name, self._origins[steps] * self.agents + agents, values))

    def _reach(self, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        reached, length = super()._reach(steps, offsets), sum(self._span) + 1
        if ((steps[:, None] + reached) // length != steps[:, None] // length).any():
            raise UserError("With run.reanalysers, targets can read only the batch's own windows, of td_steps steps.")
        return reached
