"""The ways of learning features, and of finding a new task's w."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import tiny
from lzero_marl import UserError, train
from lzero_marl.entry import adapt, collect, eval_policy
from lzero_marl.learner.objectives.features import rarity
from lzero_marl.learner.objectives.hilbert import goal_values
from lzero_marl.model import checkpoint
from lzero_marl.model.task_encoder import TaskEncoder
from lzero_marl.runs import find_checkpoint
from lzero_marl.runs.metrics import read_metrics

APPLES, PEARS, MIX = "tiny:fruit:1@apples=1", "tiny:fruit:2@pears=1", "tiny:fruit:1@apples=-1@pears=2"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for task in (APPLES, PEARS):
        collect("random", task, "random", 100, out=root)
    return root


def trained(root, out, stages, updates, **features):
    config = tiny.config([APPLES, PEARS], "sf_muzero", updates, stages=stages, policy__features=features)
    settings = {"data": {"root": str(root), "quality": "random"}, "env.n_evaluator_episode": 0}
    return train(config, out=out, settings=settings | {"offline.bootstrap": "search"})


def saved(run):
    return checkpoint.load(find_checkpoint(run))


def adapted(run, fit):
    """The return under the new reward, and the share of it that the fitted w explains."""
    new = adapt(run, MIX, episodes=30, out=fit, settings={"adapt.fit": fit})
    scores = eval_policy(new, episodes=20, settings={"policy.eval.temperature": 0})
    return scores["tasks"][MIX]["return_mean"], read_metrics(new / "metrics.jsonl")[0]["explained"]


@pytest.mark.learns
@pytest.mark.long
def test_difference_features_serve_a_reward_that_they_never_saw(root):
    features = {"kind": "difference", "weigh_rare_actions": True, "task_encoder": True}
    run = trained(root, "run", ["pretrain", "offline"], 400, **features)
    score, explained = adapted(run, "least_squares")
    assert score == 2 and explained > 0.95  # the other two actions give -1 and 0.7
    assert adapted(run, "task_encoder")[1] > 0.4


@pytest.mark.learns
@pytest.mark.long
def test_hilbert_features_serve_a_reward_that_they_never_saw(root):
    score, explained = adapted(trained(root, "run", ["pretrain", "offline"], 400, kind="hilbert"), "least_squares")
    assert score == 2 and explained > 0.4  # under 0.4 if the endings are not told apart


def test_rewards_and_stops_change_no_hilbert_feature(root):
    shutil.copytree(root, "other")
    for part in Path("other").rglob("*.h5"):
        with h5py.File(part, "r+") as file:
            file["reward"][:], file["features"][:] = -3 * file["reward"][:], -3 * file["features"][:]
    first = saved(trained(root, "first", ["pretrain"], 16, kind="hilbert"))
    trained("other", "second", ["pretrain"], 8, kind="hilbert")
    second = saved(trained("other", "second", ["pretrain"], 16, kind="hilbert"))
    for name, weights in first.state["model"].items():
        assert name == "features.w" or not name.startswith("features.") or weights.equal(second.state["model"][name])
    assert np.abs(first.spec.task_vectors).max() > 0
    np.testing.assert_allclose(second.spec.task_vectors, -3 * np.array(first.spec.task_vectors), rtol=1e-3)


def test_a_goal_is_worth_minus_its_distance():
    states = torch.tensor([[[0, 0], [3, 0], [3, 4]], [[3, 5], [3, 6], [9, 9.0]]])[:, :, None]
    assert goal_values(states, torch.tensor([0, 0]))[..., 0].round(decimals=3).tolist() == [[-5, -4], [-1, -2]]


def test_every_action_counts_the_same():
    torch.testing.assert_close(rarity(torch.tensor([2, 0, 2, 2])), torch.tensor([2 / 3, 2, 2 / 3, 2 / 3]))


def test_the_task_encoder_ignores_order_and_padding_and_follows_the_units():
    torch.manual_seed(0)
    encoder, present = TaskEncoder(6, 4), torch.rand(7, 3) < 0.7
    entities, phi, rewards, order = torch.randn(7, 3, 6), torch.randn(7, 4), torch.randn(2, 7), torch.randperm(7)
    padded = torch.cat([entities, entities + 9], 1)[order], torch.cat([present, present & False], 1)[order]
    torch.testing.assert_close(
        encoder(*padded, 2 * phi[order], 10 * rewards[:, order]), 5 * encoder(entities, present, phi, rewards)
    )


def test_features_that_are_not_there_are_refused(root):
    run = trained(root, "run", ["pretrain", "offline"], 8)
    with pytest.raises(UserError, match="no task encoder"):
        adapt(run, MIX, episodes=2, out="new", settings={"adapt.fit": "task_encoder"})
    settings = {"policy.features.kind": "hilbert", "data": {"root": str(root), "quality": "random"}}
    with pytest.raises(UserError, match="feature_kind 'transition', but this run needs 'hilbert'"):
        train(tiny.config([APPLES], "sf_muzero", 8, stages=["pretrain"]), out="more", init=run, settings=settings)
