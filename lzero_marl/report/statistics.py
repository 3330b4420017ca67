"""The statistics of Agarwal et al. (2021), "Deep RL at the Edge of the Statistical Precipice".

They equal rliable's, which needs the same seeds on every task. Here a table is a list with an array of scores for each
task, of any length. Each statistic works along the last axis, so that it takes all the bootstrap's resamples at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 5000
Table = Sequence[np.ndarray]


class Estimate(NamedTuple):
    value: Any
    low: Any = None  # the 95% interval; None where one seed is all there is
    high: Any = None


def mean(table: Table) -> np.ndarray:
    return np.mean([scores.mean(-1) for scores in table], 0)


def interquartile_mean(table: Table) -> np.ndarray:
    """The mean of all scores, less the lowest and the highest quarter, rounded down."""
    scores = np.sort(np.concatenate(table, -1), -1)
    cut = scores.shape[-1] // 4
    return scores[..., cut : scores.shape[-1] - cut].mean(-1)


def profile(table: Table, thresholds: np.ndarray) -> np.ndarray:
    """The share of a task's runs that score above each threshold, averaged over tasks."""
    return np.mean([(scores[..., None] > thresholds).mean(-2) for scores in table], 0)


def improvement(ours: Table, theirs: Table) -> np.ndarray:
    """The chance that a run of ours beats one of theirs on a task drawn at random. A tie counts half."""
    signs = (np.sign(x[..., :, None] - y[..., None, :]) for x, y in zip(ours, theirs, strict=True))
    return np.mean([(sign.mean((-2, -1)) + 1) / 2 for sign in signs], 0)


def estimate(statistic: Callable[..., np.ndarray], *tables: Table) -> Estimate:
    """With a percentile interval from a stratified bootstrap: each task's runs are resampled among themselves."""
    value, rng = statistic(*tables), np.random.default_rng(0)
    if any(max(map(len, table)) < 2 for table in tables):
        return Estimate(value)
    resamples = ([rng.choice(scores, (RESAMPLES, len(scores))) for scores in table] for table in tables)
    return Estimate(value, *np.percentile(statistic(*resamples), [2.5, 97.5], axis=0))
