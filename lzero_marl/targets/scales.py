"""Robust units for observations, rewards and values, from the data. Axes: R rows, F columns, D features."""

from typing import NamedTuple

import numpy as np

from lzero_marl.targets.returns import largest_magnitudes

TAIL = 0.01  # share of a column's values, at each end, that does not count towards its units
RARE = 4.0  # a column that is seldom set gets a scale of its largest deviation over this
GRID_VALUES = 512  # a column with more different values than this is continuous
FREAKS = 3  # a reward that has been seen no more often than this sets no unit
FREAK_LIMIT = 4.0  # and it counts as at most this many times the largest that has been seen more often


class Rewards(NamedTuple):
    """Each team's episodes, laid end to end."""

    phi: np.ndarray  # [R, D]
    steps: np.ndarray  # [R], counting down to 0 in each episode
    terminated: np.ndarray  # [R]


def column_units(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the scale of each column: [R, F] -> [F], [F]."""
    rows = rows.astype(np.float64)
    low, high = np.quantile(rows, [TAIL, 1 - TAIL], axis=0)
    rows = np.where(low < high, rows.clip(low, high), rows)  # a rare flag is no outlier
    centre = rows.mean(0)
    scale = np.maximum(rows.std(0), abs(rows - centre).max(0) / RARE)
    return centre, np.where(np.ptp(rows, axis=0) > 0, scale, 1.0)


def is_continuous(rows: np.ndarray) -> bool:
    """Whether any column of [R, F] takes more values than a grid's coordinates and distances do."""
    return bool((np.count_nonzero(np.diff(np.sort(rows, 0), axis=0), 0) >= GRID_VALUES).any())


def reward_limits(rewards: Rewards, widen: float = FREAK_LIMIT) -> np.ndarray:
    """[2, D]: the usual reward, less and plus `widen` times its largest gap from one that is no freak."""
    phi = rewards.phi[rewards.steps > 0].astype(np.float64)
    usual = np.median(phi, 0)
    gaps = np.sort(abs(phi - usual).max(1))
    gaps = gaps[gaps > 0]
    reach = gaps[max(len(gaps) - 1 - FREAKS, 0)] if len(gaps) else np.finfo(np.float32).max / 16
    return np.stack([usual - widen * reach, usual + widen * reach])


def unusual_steps(phi: np.ndarray) -> np.ndarray:
    """Which steps of one episode [R, ...] pay other than its median, as a goal does among steps that each cost 1."""
    paid = phi[:-1].reshape(len(phi) - 1, -1)
    return np.append((paid != np.quantile(paid, 0.5, axis=0, method="lower")).any(1), False)


def mean_value(rewards: Rewards, discount: float) -> np.ndarray:
    """[D]: the one value for all states that leaves no mean TD error."""
    acted = rewards.steps > 0
    ending = (rewards.terminated & (rewards.steps == 1)).sum() / acted.sum()
    fading = 1 - discount * (1 - ending)
    return (
        rewards.phi[acted].clip(*reward_limits(rewards, 1)).mean(0) / fading
        if fading
        else np.zeros(rewards.phi.shape[1])
    )


def centred_rewards(phi: np.ndarray, centre: np.ndarray, discount: float) -> np.ndarray:
    """The rewards whose values are less by `centre`, in every state, an absorbing one included.

    This is shaping by a constant potential (Ng et al. 1999), so it changes no action's advantage.
    """
    return (phi - (1 - discount) * centre).astype(np.float32)


def centred_magnitudes(rewards: Rewards, centre: np.ndarray, discount: float) -> tuple[float, float]:
    """The largest centred reward and return, freaks aside. Both are 0 while every step has been the same."""
    acted, ended = rewards.steps > 0, (rewards.steps == 0) & rewards.terminated
    if not ended.any() and not np.ptp(rewards.phi[acted], axis=0).any():
        return 0.0, 0.0
    phi = centred_rewards(rewards.phi.clip(*reward_limits(rewards, 1)), centre, discount) * acted[:, None]
    absorbed = ended.any() * float(np.abs(centre).sum()) * (1 - discount)
    _, value = largest_magnitudes(phi - centre * ended[:, None], rewards.steps, discount)
    return max(float(np.abs(phi).sum(1).max()), absorbed), value
