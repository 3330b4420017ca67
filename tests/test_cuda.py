"""Training and playing on a GPU. Without one, all of these are skipped."""

import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, train
from lzero_marl.entry import adapt, collect, diagnose, eval_policy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = {"policy.cuda": True}


def score(task, run="run@latest", **settings):
    settings["policy.eval.temperature"] = 0
    return eval_policy(run, tasks=task, episodes=60, settings=settings)["tasks"][task]["return_mean"]


def weights(run):
    return torch.load(f"{run}/ckpt/ckpt_latest.pth.tar")["model"]


@pytest.mark.parametrize(
    ("policy", "task", "settings"),
    [
        *((policy, "tiny:delay:2", {}) for policy in [*tiny.PLANNERS, "ma_q", "sf_q"]),
        ("ma_muzero", "tiny:recall:1", {}),
        ("ma_muzero", "tiny:aim:2", {}),
        ("ma_muzero", "tiny:delay:2", {"run.threads": 2}),
        ("ma_muzero", "tiny:delay:2", {"policy.search.fused": False}),
        ("ma_muzero", "tiny:delay:2", {"policy.search.coordinated": True}),
        ("ma_muzero", "tiny:delay:2", {"policy.model.shared": False}),
        ("ma_muzero", "tiny:delay:2", {"policy.learn": {"optimiser": "adamw", "novelty_weight": 0.1}}),
        ("ma_muzero", "tiny:delay:2", {"population.size": 2}),
    ],
)
def test_it_learns_and_then_plays_on_either_device(policy, task, settings):
    train(tiny.config([task], policy, 560 if "recall" in task else 300), out="run", settings=CUDA | settings)
    assert score(task, **CUDA) > 0.9  # random: 1/3 at most
    assert score(task) > 0.9


def test_the_critic_of_the_global_state_trains():
    train(tiny.config(["tiny:hidden:2"], updates=64), out="run", settings=CUDA | {"env.global_state": True})
    assert weights("run")["critic.value.weight"].any()


def test_both_devices_search_alike():
    train(tiny.config(["tiny:delay:2"], updates=64), out="run")
    values = []
    for settings in ({}, CUDA, CUDA | {"policy.search.fused": False}):
        agent = Agent.load("run@latest", settings=settings)
        agent.reset(0)
        agent.act(np.eye(4)[:2])
        values.append([action["value"] for action in agent.explain()[1]["actions"].values()])
    np.testing.assert_allclose(values[1:], [values[0]] * 2, atol=1e-4)


def test_a_resumed_run_ends_like_an_unbroken_one():
    for out, updates in (("whole", 64), ("parts", 32), ("parts", 64)):
        train(tiny.config(["tiny:recall:2"], updates=updates), out=out, settings=CUDA)
    torch.testing.assert_close(weights("parts"), weights("whole"), rtol=0, atol=0)


def test_a_run_moves_between_devices_and_its_files_need_no_gpu():
    for updates, settings in ((64, {}), (128, CUDA), (192, {}), (256, CUDA)):
        train(tiny.config(["tiny:delay:2"], updates=updates), out="run", settings=settings)
    assert {tensor.device.type for tensor in weights("run").values()} == {"cpu"}
    assert score("tiny:delay:2") > 0.9
    assert diagnose("run", episodes=4, positions=2, rollouts=2, settings=CUDA)


@pytest.mark.parametrize("kind", ["transition", "hilbert"])
def test_the_transfer_stages(kind):
    collect("random", "tiny:delay:2", "random", 400, out="data")
    stages = {"data": {"root": "data", "quality": "random", "episodes": 400}, "policy.features.kind": kind}
    config = tiny.config(["tiny:delay:2"], "sf_muzero", 200)
    train(config, out="run", stages="pretrain,offline,zero_shot,online", settings=CUDA | stages)
    adapt("run", task="tiny:delay:3", episodes=8, out="adapted", settings=CUDA)
    assert score("tiny:delay:2", "run", **CUDA) == pytest.approx(score("tiny:delay:2", "run"), abs=0.05)
    assert kind == "hilbert" or score("tiny:delay:2", "run") > 0.6  # Hilbert features cannot see this game's reward
