"""Sums of rewards. A scalar reward is the case of one feature."""

import numpy as np


def successor_targets(
    phi_t: np.ndarray,
    psi_t: np.ndarray,
    steps: np.ndarray,
    terminated: np.ndarray,
    discount: float,
    td_lambda: float = 1.0,
    horizon: np.ndarray | None = None,
) -> np.ndarray:
    """The lambda-return from each step of a window: phi [B, T, D], psi [B, T + 1, D] -> [B, T + 1, D].

    The episode has `steps` [B] more steps, after which psi is zero if it `terminated` [B] and the given estimate if it
    timed out. A return bootstraps at the window's end, or after `horizon` [B] steps if that is sooner.
    """
    T = phi_t.shape[1]
    inside = (np.arange(T + 1) < steps[:, None])[..., None]
    psi_t = np.where(inside | ~terminated[:, None, None], psi_t, np.float32(0))
    one_step = phi_t + discount * (1 - td_lambda) * psi_t[:, 1:]
    returns = psi_t.copy()
    for n in range(T):  # each pass looks one step further
        grows = inside[:, :-1] if horizon is None else inside[:, :-1] & (n < horizon)[:, None, None]
        np.copyto(returns[:, :-1], one_step + discount * td_lambda * returns[:, 1:], where=grows)
    return returns


def value_prefix(phi_t: np.ndarray) -> np.ndarray:
    """EfficientZero's target: the undiscounted sum so far. [B, T, D] -> [B, T, D]."""
    return phi_t.cumsum(1)


def discounted_sums(phi_t: np.ndarray, discount: float) -> np.ndarray:
    """The return from each step to the last. [T, D] -> [T, D]."""
    sums = phi_t.astype(np.float64)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += discount * sums[t + 1]
    return sums


def largest_magnitudes(phi_t: np.ndarray, discount: float) -> tuple[float, float]:
    """The largest reward and the largest return of an episode [T, D]: the units that the heads learn in.

    They come from observed rewards alone, since a scale taken from bootstrapped values would feed back on itself.
    """
    return float(np.abs(phi_t).sum(1).max()), float(np.abs(discounted_sums(phi_t, discount)).sum(1).max())
