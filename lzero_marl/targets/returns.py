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
    absorbing: np.ndarray | float = 0.0,
) -> np.ndarray:
    """The lambda-return (Sutton 1988) from each step of a window:
    phi [B, T, D], psi [B, T + 1, D] -> [B, T + 1, D].

    The episode has `steps` [B] more steps, after which psi is `absorbing` [D] if it `terminated` [B], and the given
    estimate if it timed out. A return bootstraps at the window's end, or after `horizon` [B] steps if sooner.
    """
    T = phi_t.shape[1]
    inside = (np.arange(T + 1) < steps[:, None])[..., None]
    psi_t = np.where(inside | ~terminated[:, None, None], psi_t, np.asarray(absorbing, np.float32))
    one_step = phi_t + discount * (1 - td_lambda) * psi_t[:, 1:]
    returns = psi_t.copy()
    for n in range(T):  # each pass looks one step further
        grows = inside[:, :-1] if horizon is None else inside[:, :-1] & (n < horizon)[:, None, None]
        np.copyto(returns[:, :-1], one_step + discount * td_lambda * returns[:, 1:], where=grows)
    return returns


def advantages_of(
    reward_t: np.ndarray, value_t: np.ndarray, acted_t: np.ndarray, discount: float, gae_lambda: float
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016) for episodes laid end to end: [R, ...] each -> [R, ...].

    An episode's last row is the one that is not `acted`. Its value is bootstrapped from, and its advantage is 0.
    """
    advantages = np.zeros_like(value_t)
    errors = reward_t[:-1] + discount * value_t[1:] - value_t[:-1]
    for t in reversed(range(len(errors))):
        advantages[t] = acted_t[t] * (errors[t] + discount * gae_lambda * advantages[t + 1])
    return advantages


def advantage_weights(advantage_t: np.ndarray, played_t: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """exp(advantage) [B, T] where a step was played, with a mean of 1 under the windows' `weights` [B].

    It is capped, so that no one step takes over a batch, and floored, so that a batch of bad steps does not vanish.
    """
    preference = np.exp(np.clip(advantage_t, -60, 3)) * played_t
    return preference / (preference * weights[:, None]).mean()


def value_prefix(phi_t: np.ndarray) -> np.ndarray:
    """EfficientZero's target: the undiscounted sum so far. [B, T, D] -> [B, T, D]."""
    return phi_t.cumsum(1)


def largest_magnitudes(phi_t: np.ndarray, steps_t: np.ndarray, discount: float) -> tuple[float, float]:
    """The largest reward and return in episodes laid end to end: the units that the heads learn in.

    phi is [R, D], and `steps_t` [R] counts down to 0 in each episode. Only observed rewards count, since a scale taken
    from bootstrapped values would feed back on itself.
    """
    sums, span = phi_t.astype(np.float64), 1
    while len(rows := np.flatnonzero(steps_t >= span)):  # each pass doubles how far the sums reach
        sums[rows] += discount**span * sums[rows + span]
        span *= 2
    return float(np.abs(phi_t).sum(1).max()), float(np.abs(sums).sum(1).max())


def fit_weights(phi: np.ndarray, reward: np.ndarray, prior: np.ndarray, ridge: float) -> np.ndarray:
    """The w for which phi [T, D] . w best gives the reward [T], pulled to `prior` by `ridge` times phi's energy."""
    phi = phi.astype(np.float64)
    gram = phi.T @ phi
    pull = (ridge * np.trace(gram) + 1e-30) * np.eye(len(prior))
    return prior + np.linalg.solve(gram + pull, phi.T @ (reward - phi @ prior))


def with_regrets(phi_t: np.ndarray, regret_t: np.ndarray, discount: float, td_lambda: float) -> np.ndarray:
    """phi [B, T, D], such that its lambda-returns are those of Q(lambda) with off-policy corrections
    (Harutyunyan et al. 2016). `regret_t` [B, T, D] is each state's value less that of the action taken there."""
    later = np.zeros_like(regret_t)
    later[:, :-1] = regret_t[:, 1:]
    return phi_t + np.float32(discount * td_lambda) * later


def unit_reward(z: np.ndarray) -> np.ndarray:
    """The smallest phi [..., D] that is worth 1 under the weights z [..., D]."""
    return z / np.maximum(np.square(z).sum(-1, keepdims=True), 1e-12)
