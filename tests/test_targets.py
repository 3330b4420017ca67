import numpy as np
import pytest
from numpy.testing import assert_allclose

from lzero_marl.targets import advantage_weights, fit_weights, largest_magnitudes, successor_targets, value_prefix


@pytest.mark.parametrize(("terminated", "target"), [(False, 10), (True, 1)])
def test_a_time_out_bootstraps_and_a_termination_does_not(terminated, target):
    phi, psi = np.array([[[1.0], [0], [0]]]), np.array([[[7.0], [10], [10], [10]]])
    targets = successor_targets(phi, psi, np.array([1]), np.array([terminated]), 0.9)
    assert targets[0, 0, 0] == pytest.approx(target)
    assert terminated == (not targets[0, 1:].any())


def naive(phi, psi, steps, terminated, discount, td_lambda, horizon, t):
    if t >= steps and terminated:
        return 0 * psi[t]
    if t >= steps or t == len(phi) or horizon == 0:
        return psi[t]
    later = [naive(phi, psi, steps, terminated, discount, td_lambda, h, t + 1) for h in (0, horizon - 1)]
    return phi[t] + discount * ((1 - td_lambda) * later[0] + td_lambda * later[1])


@pytest.mark.parametrize("td_lambda", [0.0, 0.6, 1.0])
def test_against_a_naive_recursion_and_linear_in_w(td_lambda):
    rng = np.random.default_rng(0)
    phi, psi, w = rng.normal(size=(40, 5, 3)), rng.normal(size=(40, 6, 3)), rng.normal(size=(3, 1))
    steps, terminated, horizon = rng.integers(1, 9, 40), rng.random(40) < 0.5, rng.integers(1, 6, 40)
    targets = successor_targets(phi, psi, steps, terminated, 0.9, td_lambda, horizon)
    for b, t in np.ndindex(40, 6):
        assert_allclose(targets[b, t], naive(phi[b], psi[b], steps[b], terminated[b], 0.9, td_lambda, horizon[b], t))
    assert_allclose(targets @ w, successor_targets(phi @ w, psi @ w, steps, terminated, 0.9, td_lambda, horizon))


def test_value_prefix_and_magnitudes():
    assert value_prefix(np.array([[[1, 0], [2, 5], [-4, 0]]])).tolist() == [[[1, 0], [3, 5], [-1, 5]]]
    assert largest_magnitudes(np.array([[-2.0, 0], [-3, 1], [0, 0]]), np.array([2, 1, 0]), 0.5) == (4, 4)
    phi, steps = np.array([1.0, 1, 1, 1, 1, 0, 1.5, 0])[:, None], np.array([5, 4, 3, 2, 1, 0, 1, 0])
    assert largest_magnitudes(phi, steps, 0.5) == (1.5, 1.9375)


def test_advantage_weights():
    played, one = np.array([[True, True, False]]), np.ones(1, np.float32)
    assert_allclose(advantage_weights(np.log([[1, 2, 9]]), played, one), [[1, 2, 0]])
    for huge in (-1e6, 1e6):
        assert_allclose(advantage_weights(np.full((1, 3), huge, np.float32), played, one), [[1.5, 1.5, 0]], rtol=1e-6)


def test_fit_weights_recovers_what_the_data_shows_and_keeps_the_rest():
    phi = np.random.default_rng(0).normal(size=(50, 3)) * [1, 1, 0]
    assert_allclose(fit_weights(phi, phi @ [2, -1, 0], np.full(3, 0.5), 1e-9), [2, -1, 0.5], atol=1e-6)
    assert_allclose(fit_weights(np.ones((1, 1)), np.array([3.0]), np.ones(1), 1), [2])
