"""The foraging tasks, against lbforaging's own registered environments."""

import gymnasium
import lbforaging  # noqa: F401
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl import UserError
from lzero_marl.tasks import find_task
from lzero_marl.utils.actions import random_actions


@pytest.mark.parametrize(
    "name",
    [
        "Foraging-5x5-3p-2f-v3",
        "Foraging-6x6-4p-3f-v3",
        "Foraging-15x15-3p-4f-v3",
        "Foraging-2s-8x8-2p-3f-coop-v3",
        "Foraging-5x5-2p-1f-coop-v3",
        "Foraging-2s-7x7-4p-4f-v3",
    ],
)
def test_episodes_masks_and_features_are_lbforagings(name):
    task, rng, endings = find_task(name), np.random.default_rng(0), set()
    simulator = task.simulator()
    for seed in range(25):
        env = gymnasium.make(name, disable_env_checker=True).unwrapped
        ours, (theirs, _), done = simulator.reset(seed), env.reset(seed=seed), False
        spawned, eaten, last = env.field.sum(), 0, env.rows - 1
        while not done:
            assert_array_equal(ours, theirs)
            legal = task.observe(task.flatten(ours)).legal
            for allowed, player in zip(legal, env.players, strict=True):
                valid = np.isin(range(6), [action.value for action in env._valid_actions[player]])
                unseen_edge = [False, False, player.position[0] == last, False, player.position[1] == last, False]
                assert_array_equal(allowed, valid | (task.partly_observed & np.array(unseen_edge)))
            actions, before = random_actions(legal, rng), env.field.copy()
            step = simulator.step(actions)
            ours, (theirs, rewards, done, _, _) = step.observations, env.step(actions.tolist())
            assert step.phi @ task.weights == pytest.approx(sum(rewards))
            west = (before - env.field)[:, 2 * np.arange(env.cols) < env.cols].sum() / spawned
            assert step.phi[0] == pytest.approx(sum(rewards) if task.partly_observed else west)
            assert (step.terminated, step.truncated) == (done and not env.field.any(), done and env.field.any())
            eaten += step.phi
        endings.add(step.terminated)
        assert (eaten <= step.info["available"] + 1e-9).all() and step.info["available"].sum() == pytest.approx(1)
    assert endings == {True, False} or "3f" in name or "4f" in name


@pytest.mark.parametrize("name", ["Foraging-5x5-3p-3f-coop-v3", "Foraging-6x6-2p-4f-v3"])
def test_a_crowded_map_starts_as_lbforagings_does(name):
    simulator, env = find_task(name).simulator(), gymnasium.make(name, disable_env_checker=True).unwrapped
    for seed in range(30):
        for player in env.players:
            player.position = None
        assert_array_equal(simulator.reset(seed), env.reset(seed=seed)[0])
        assert sum(simulator.foods.values()) == env._food_spawned


def test_entities_of_one_observation():
    seen = find_task("Foraging-7x7-2p-2f-v3").observe(np.float32([[2, 4, 3, -1, -1, 0, 2, 3, 1, 5, 0, 2]]))
    assert seen.present.tolist() == [[True, True, True, False]]
    assert seen.legal.tolist() == [[True, True, True, True, False, True]]
    assert_allclose(seen.entities[0, 0, :14], [1, 0, 0, 0, 0, 0, 0, 0, 0, 0.5, 0, 0, -1 / 3, 0], atol=1e-6)
    assert_allclose(seen.entities[0, 1, :14], [0, 1, 0, 1, -1, 1, -1, 2, 0, 1, 0, 0, 0, 0], atol=1e-6)
    assert_allclose(seen.entities[0, 2, :14], [0, 0, 1, 0, 1 / 3, 0, 1, 1 / 3, 1, 1.5, 0, 1, 0, 0], atol=1e-6)
    assert not seen.entities[0, 3].any()


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("lbforaging:Foraging-15x15-3p-5f-v2", (3, 24, False, False)),
        ("Foraging-2s-8x8-2p-2f-coop-v2", (2, 12, True, True)),
        ("Foraging-8x8-2p-2f-2s-coop-v3", (2, 12, True, True)),
        ("Foraging-6x20-12p-9f-coop-v3", (12, 63, True, False)),
    ],
)
def test_ids(name, facts):
    task = find_task(name)
    assert (*task.flatten(task.simulator().reset(0)).shape, task.coop, task.partly_observed) == facts
    assert task.features == (("reward",) if task.partly_observed else ("west", "east"))


@pytest.mark.parametrize(
    "name", ["Foraging-8x8-2p-v3", "Foraging-8x8-2p-2f-v1", "Foraging-2x2-2p-1f-v3", "Foraging-3x3-9p-1f-v3", "Pong"]
)
def test_bad_ids(name):
    with pytest.raises(UserError, match=name):
        find_task(name)
