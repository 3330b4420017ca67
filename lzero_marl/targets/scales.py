"""Robust units for observations, rewards and values, from the data. Axes: R rows, F columns, D features."""

from typing import NamedTuple

import numpy as np

from lzero_marl.targets.returns import largest_magnitudes

TAIL = 0.01  # share of a column's values, at each end, that does not count towards its units
RARE = 4.0  # a column that is seldom set gets a scale of its largest deviation over this
NO_LIMIT = 1e37


class Rewards(NamedTuple):
    """Each team's episodes, laid end to end."""

    phi: np.ndarray  # [R, D]
    steps: np.ndarray  # [R], counting down to 0 in each episode
    terminated: np.ndarray  # [R]


def column_units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the scale of each column: [R, F] -> [F], [F]. One that never varies has a scale of 0."""
    rows = rows.astype(np.float64)
    low, high = np.quantile(rows, [TAIL, 1 - TAIL], axis=0)
    rows = np.where(low < high, rows.clip(low, high), rows)  # a rare flag is no outlier
    centre = rows.mean(0)
    scale = np.maximum(rows.std(0), abs(rows - centre).max(0) / RARE)
    return centre, np.where(np.ptp(rows, axis=0) > 0, scale, 0.0)


def usual_rewards(rewards: Rewards, largest: float = NO_LIMIT) -> Rewards:
    """With the outer 1% pulled in towards the median, though never within a few deviations of it.

    Units come from these, and no target does. The deviation counts none as more than `largest`.
    """
    acted = rewards.steps > 0
    median = np.median(rewards.phi[acted].astype(np.float64), 0)
    gaps = abs(rewards.phi[acted].clip(-largest, largest) - median).max(1)
    reach = max(np.quantile(gaps, 1 - TAIL, method="lower"), RARE * np.sqrt(np.square(gaps).mean()))
    return rewards._replace(phi=rewards.phi.clip(median - reach, median + reach) * acted[:, None])


def largest_counted(phi: np.ndarray) -> float:
    """The size up to which one of these rewards [R, D] is believed: that of all the others together."""
    sizes = abs(phi.astype(np.float64)).sum(1)
    return float(np.delete(sizes, sizes.argmax()).sum()) or NO_LIMIT


def mean_value(rewards: Rewards, discount: float) -> np.ndarray:
    """[D]: the one value for all states that leaves no mean TD error."""
    acted = rewards.steps > 0
    ending = (rewards.terminated & (rewards.steps == 1)).sum() / acted.sum()
    fading = 1 - discount * (1 - ending)
    return rewards.phi[acted].mean(0) / fading if fading else np.zeros(rewards.phi.shape[1])


def centred_rewards(phi: np.ndarray, centre: np.ndarray, discount: float) -> np.ndarray:
    """The rewards whose values are less by `centre`, in every state, an absorbing one included.

    This is shaping by a constant potential (Ng et al. 1999), so it changes no action's advantage.
    """
    return (phi - (1 - discount) * centre).astype(np.float32)


def centred_magnitudes(rewards: Rewards, centre: np.ndarray, discount: float) -> tuple[float, float]:
    """The largest centred reward and return. Both are 0 while every step has been the same."""
    acted, ended = rewards.steps > 0, (rewards.steps == 0) & rewards.terminated
    if not ended.any() and not np.ptp(rewards.phi[acted], axis=0).any():
        return 0.0, 0.0
    phi = centred_rewards(rewards.phi, centre, discount) * acted[:, None]
    absorbed = ended.any() * float(np.abs(centre).sum()) * (1 - discount)
    _, value = largest_magnitudes(phi - centre * ended[:, None], rewards.steps, discount)
    return max(float(np.abs(phi).sum(1).max()), absorbed), value
