"""The model-free baselines with a replay that favours the steps before a reward, as `policy.algorithm`."""

import numpy as np

from lzero_marl.buffer import Replay
from lzero_marl.config import PolicyConfig
from lzero_marl.extend import ALGORITHMS

STEPS_AHEAD, CANDIDATES_PER_ROW = 8, 16


def before_rewards(buffer: Replay, count: int, config: PolicyConfig) -> tuple[np.ndarray, np.ndarray]:
    """A replay sampler that draws half of a batch in proportion to the reward of the next few steps.

    Nothing corrects for that, so a lucky step is overrated, and the stock sampler does not do it. But where rewards are
    rare and never negative, it often makes Q-learning and cloning stronger.
    """
    candidates, _ = buffer.prioritised(count * CANDIDATES_PER_ROW)
    window = buffer.window(candidates, STEPS_AHEAD)
    rewards = np.einsum("btd,bd->b", window.phi[:, :STEPS_AHEAD], window.z, dtype=np.float64).clip(min=0)
    rows = buffer.rng.choice(candidates, count, replace=False)
    if rewards.any():
        rows[: count // 2] = buffer.rng.choice(candidates, count // 2, p=rewards / rewards.sum())
    return rows, np.ones(count, np.float32)


Q = ALGORITHMS["ma_q"].variant("optimistic_q", sampler=before_rewards)
SF_Q = ALGORITHMS["sf_q"].variant("optimistic_sf_q", sampler=before_rewards)
CLONING = ALGORITHMS["ma_bc"].variant("optimistic_cloning", sampler=before_rewards)
