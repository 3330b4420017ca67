"""The random actions of epsilon-greedy play."""

from collections.abc import Callable, Sequence

import numpy as np

from lzero_marl.utils.actions import NO_ACTION, best_choices, join

Explore = Callable[[np.ndarray, np.random.Generator, int], np.ndarray]  # legal [B, A], noise and parts -> actions [B]
HOLDS = (1, 2, 1, 4, 1, 2, 1, 8, 1, 16, 4)  # steps for which a random action is kept, by episode in turn


def held_exploration(
    epsilon: float, number: int, seed: int, played: Sequence[np.ndarray], agents: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's chance of exploring, and the action that it then repeats, after what an episode has `played`.

    A walk of single random steps stays near its start, so in some episodes each lasts longer (Dabney et al. 2021).
    Whether an agent explores in a stretch follows from the episode's seed, so that there is no state to save.
    """
    hold, nothing = HOLDS[number % len(HOLDS)], np.full(agents, NO_ACTION)
    if hold == 1:
        return np.full(agents, epsilon), nothing
    stretch, within = divmod(len(played), hold)
    return np.random.default_rng([seed, stretch]).random(agents) < epsilon, played[-1] if within else nothing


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
