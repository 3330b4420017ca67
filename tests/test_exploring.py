"""Random actions that favour those which are seldom legal."""

import numpy as np
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl import train
from lzero_marl.agent.exploring import HOLDS, RareActionsFirst, held_exploration
from lzero_marl.utils.actions import random_actions


def test_an_action_is_drawn_in_inverse_proportion_to_how_often_it_was_legal():
    legal = np.ones((40_000, 4), bool)
    legal[10_000:, 1], legal[:, 3] = False, False
    actions = RareActionsFirst()(legal, np.random.default_rng(0), 1)
    assert_allclose(np.bincount(actions[:10_000], minlength=4) / 10_000, [1 / 6, 4 / 6, 1 / 6, 0], atol=0.015)
    assert_allclose(np.bincount(actions[10_000:], minlength=4) / 30_000, [1 / 2, 0, 1 / 2, 0], atol=0.015)


def test_without_a_mask_the_draw_is_the_uniform_one():
    legal = np.ones((50, 6), bool)
    ours, uniform = (draw(legal, np.random.default_rng(1), 2) for draw in (RareActionsFirst(), random_actions))
    assert_array_equal(ours, uniform)


def test_tasks_with_more_and_fewer_actions_share_the_counts():
    explore = RareActionsFirst()
    for rows, columns in [(1, 2), (3, 4), (5, 3)]:
        assert explore(np.ones((rows, columns), bool), np.random.default_rng(0), 1).max() < columns
    assert explore.times_legal == [9, 9, 8, 3]


def test_training_opens_a_rare_door_more_often_and_resumes_exactly():
    def trained(out, rare_first, updates=80):
        config = tiny.config(["tiny:door"], policy__collect={"warmup_episodes": 999, "rare_actions_first": rare_first})
        return torch.load(train(config, out=out, max_train_iter=updates) / "ckpt/ckpt_latest.pth.tar")

    def share_opened(state):
        columns = state["training"]["buffer"]["columns"]
        return (columns["actions"][columns["steps"] == 2] == 2).float().mean()

    whole = trained("whole", True)
    assert_allclose([share_opened(whole), share_opened(trained("uniform", False))], [1 / 2, 1 / 3], atol=0.07)
    trained("stopped", True, updates=16)
    resumed = trained("stopped", True)
    assert resumed["training"]["collector"]["times_legal"] == whole["training"]["collector"]["times_legal"]
    assert all(torch.equal(resumed["model"][name], weights) for name, weights in whole["model"].items())


def test_a_held_action_lasts_its_stretch_and_agents_explore_as_often_as_epsilon_says():
    number, played = HOLDS.index(4), [np.array([t, t]) for t in range(9)]
    explores, held = zip(*(held_exploration(0.5, number, 3, played[:t], 2) for t in range(9)), strict=True)
    assert np.array(held)[:, 0].tolist() == [-1, 0, 1, 2, -1, 4, 5, 6, -1]
    assert all((explores[t] == explores[t - t % 4]).all() for t in range(9))
    assert_allclose(np.mean([held_exploration(0.3, number, seed, [], 10)[0] for seed in range(500)]), 0.3, atol=0.02)
