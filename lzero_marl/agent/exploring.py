"""The random actions of epsilon-greedy play."""

from collections.abc import Callable, Sequence

import numpy as np

from lzero_marl.utils.actions import best_choices, join

Explore = Callable[[np.ndarray, np.random.Generator, int], np.ndarray]  # legal [B, A], noise and parts -> actions [B]


class RareActionsFirst:
    """Draws a legal action in inverse proportion to how often it has been legal, so that each is tried about as often.

    An action that is seldom on offer, such as loading food or attacking, is otherwise hardly ever tried by several
    agents at once. Where every action is always legal, the draw is uniform.
    """

    def __init__(self, times_legal: Sequence[int] = ()) -> None:
        self.times_legal = list(times_legal)  # by action

    def __call__(self, legal: np.ndarray, rng: np.random.Generator, parts: int) -> np.ndarray:
        columns = legal.shape[1]
        counts = np.pad(np.array(self.times_legal, np.int64), (0, max(columns - len(self.times_legal), 0)))
        counts[:columns] += legal.sum(0)
        self.times_legal = counts.tolist()
        # The highest u ** (1 / weight) is a draw in proportion to the weights (Efraimidis and Spirakis 2006).
        keys = rng.random(legal.shape) ** (counts[:columns] / counts.max())
        return join(best_choices(np.where(legal, keys, -1), parts), columns)
