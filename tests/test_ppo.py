"""MAPPO."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.entry import eval_policy
from lzero_marl.learner.objectives.ppo import from_the_latest_round
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.targets.returns import advantages_of
from parallel import Cues, mean_return


def trained(task, updates=120, out="run", **settings):
    return train(tiny.config([task], "ma_ppo", updates, policy__collect__n_sample=96, **settings), out=out)


def score(task):
    (scores,) = eval_policy("run@latest", tasks=[task], episodes=40, settings={"policy.eval.temperature": 0})[
        "tasks"
    ].values()
    return scores["return_mean"]


def test_advantages_stop_at_each_episodes_end():
    rewards, values = np.array([1.0, 2, 0, 4, 0]), np.array([1.0, 2, 10, 3, 0])
    advantages = advantages_of(rewards, values, np.array([1, 1, 0, 1, 0], bool), discount=0.5, gae_lambda=0.5)
    assert advantages.tolist() == [1 + 0.25 * 5, 5, 0, 1, 0]


def test_it_draws_each_step_of_the_latest_round_once():
    rounds = [tiny.record(np.zeros((4, 2, 1, 1)), np.zeros((4, 1)), train_iter=np.full(4, n)) for n in (0, 0, 8, 8)]
    rows, weights = from_the_latest_round(tiny.replay(*rounds, length=14), 12, None)
    assert sorted(rows) == [0, 1, *range(16, 22), *range(24, 28)] and (weights == 1).all()  # it has wrapped around


@pytest.mark.learns
@pytest.mark.parametrize(
    ("task", "settings", "best"),
    [
        ("tiny:delay:2", {}, 1),
        ("tiny:aim:2", {}, 1),
        ("tiny:stay:1", {}, 1),  # which only bootstrapping past the time-out prefers to 2
        ("tiny:differ:2", {"policy__model__shared": False}, 1),
    ],
)
def test_it_learns(task, settings, best):
    trained(task, **settings)
    assert score(task) == pytest.approx(best, abs=0.05)


@pytest.mark.learns
@pytest.mark.long
def test_it_remembers_and_takes_actions_of_several_parts():
    until_learned = {"env__stop_value": 1, "env__n_evaluator_episode": 32, "policy__eval__temperature": 0}
    trained("tiny:recall:1", 1200, policy__eval__eval_freq=80, policy__learn__entropy_weight=0.2, **until_learned)
    assert score("tiny:recall:1") > 0.95
    make = partial(Cues, action=spaces.MultiDiscrete([3, 3]))
    trained(make, 200, "parts")
    assert mean_return(Agent.load("parts@latest", settings={"policy.eval.temperature": 0}), make()) > 2  # random: 4/9


def test_a_round_begins_on_policy_and_a_run_resumes_exactly():
    settings = {"run__log_iters": 1, "env__global_state": True}
    for out, updates in (("run", 24), ("parts", 11), ("parts", 24)):
        trained("tiny:hidden:2", updates, out, **settings)
    whole, parts = (torch.load(f"{out}/ckpt/ckpt_latest.pth.tar")["model"] for out in ("run", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)
    rows = read_metrics(trained("tiny:both:2", 17, "both", run__log_iters=1) / "metrics.jsonl")
    clipped = [row["clipped_share"] for row in rows if row["kind"] == "train"]
    assert clipped[0] == clipped[8] == clipped[16] == 0


def test_it_takes_no_dataset():
    with pytest.raises(UserError, match="ma_ppo cannot be combined with stages"):
        trained("tiny:delay:2", stages=["offline"])
