"""Coordinated search, the legality mask, Q's units and the diagnostics."""

import json

import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.agent import sampling
from lzero_marl.agent.loading import load_planner
from lzero_marl.cli import main
from lzero_marl.entry import diagnose, eval_policy
from lzero_marl.play.diagnostics import agreement
from lzero_marl.tasks import find_task

GREEDY = {"policy.eval.temperature": 0}


def score(task, **options):
    return eval_policy("run@latest", tasks=task, episodes=30, settings=GREEDY, **options)["tasks"][task]["return_mean"]


@pytest.mark.learns
@pytest.mark.parametrize("coordinated", [False, True])
@pytest.mark.long
def test_only_coordinated_search_leaves_the_safe_action(coordinated):
    game, best, safe = "climbing", 11, (5, 6, 7)
    settings = {"policy.search.coordinated": coordinated, "policy.collect.warmup_episodes": 800}
    train(tiny.config([f"tiny:{game}"], updates=600 if coordinated else 240), out="run", settings=settings)
    mean = score(f"tiny:{game}", simulations=32)
    if coordinated:
        assert mean > best - 0.5  # a draw may miss the optimum, once in hundreds
    else:
        assert mean in safe


@pytest.mark.learns
@pytest.mark.long
def test_coordinated_search_takes_any_team_size():
    train(
        tiny.config(["tiny:delay:1", "tiny:delay:3"], "sf_efficientzero", 400, policy__search__coordinated=True),
        out="run",
    )
    assert score("tiny:delay:2") > 0.9  # random: 1/3
    cues = np.arange(70) % 3  # 3^70 joint actions
    prior, search = (Agent.load("run@latest", "tiny:delay:70", simulations=n, settings=GREEDY) for n in (0, 8))
    assert np.mean(prior.act(np.eye(4)[cues]) == cues) > 0.9
    assert len(search.act(np.eye(4)[cues])) == 70  # so far from the trained sizes, Q cannot rank joint actions
    assert score("tiny:delay:5") > 0.9
    assert diagnose("run@latest", task="tiny:delay:2", positions=2)["reward_error"][1] < 0.1
    with pytest.raises(UserError, match=r"joint.*absent"):
        eval_policy("run", settings={"policy.search.coordinated": False})


@pytest.mark.parametrize("greedy", [False, True])
@pytest.mark.parametrize("parts", [1, 2])
def test_more_actions_drawn_than_are_legal_gives_each_legal_one_once(parts, greedy):
    legal = np.tile([False, True, False, True], (50, parts))
    logits = np.tile(np.array([1e30, 0, 9, 0.1], np.float32), (50, parts))
    drawn = sampling.draw(logits, legal, parts, 200, np.random.default_rng(0), greedy)
    for choices, weights in zip(drawn.choices, drawn.logits, strict=True):
        kept = sorted(choices[np.isfinite(weights)].tolist())
        assert kept == ([[1], [3]] if parts == 1 else [[1, 1], [1, 3], [3, 1], [3, 3]])


@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
def test_no_illegal_action_is_played_or_targeted(algorithm):
    settings = {"policy.search.algorithm": algorithm, "policy.collect.epsilon_start": 0.5}
    train(tiny.config(["tiny:masked"], updates=60), out="run", settings=settings)  # the game raises on one
    stored = torch.load("run/ckpt/ckpt_latest.pth.tar")["training"]["buffer"]["columns"]
    assert not stored["policy"][~stored["legal"]].any()
    assert stored["policy"][stored["steps"] > 0].sum(2).min() > 0.999


@pytest.mark.learns
def test_the_legality_mask_learns_what_is_illegal_below_the_root():
    train(tiny.config(["tiny:door:1"], updates=300), out="run")
    planner, _ = load_planner("run@latest", {})
    ones = np.ones((1, 1), np.float32)
    result = planner.plan(find_task("tiny:door:1").observe(np.eye(4)[:1]), ones, ones, np.random.default_rng(0))
    assert result.prior[0, 2] > 0.8 and result.tree["prior"][0, 1, 2] < 0.05


def test_q_counts_for_more_as_its_error_falls():
    train(tiny.config(["tiny:delay:1"], updates=100), out="run")
    planner, _ = load_planner("run@latest", {"policy.search.temperature": 0, "policy.search.num_simulations": 3})
    seen, ones, pulls = find_task("tiny:delay:1").observe(np.eye(4)[:1]), np.ones((1, 1), np.float32), []
    for error in (0.2, 0.1):
        planner.model.q_error = torch.tensor(error)
        planner.refresh()
        result = planner.plan(seen, ones, ones, np.random.default_rng(0))
        pulls.append(np.ptp(np.log(result.policy / result.prior)))
    gap = np.ptp(result.action_psi) / planner.model.scales()[1]
    assert pulls == pytest.approx([51 * 0.03 * gap / 0.2, 51 * 0.03 * gap / 0.1], rel=1e-2)


def test_agreement_weighs_each_pair_by_its_true_gap():
    truth = np.array([0.0, 1, 4])
    assert agreement([np.array([2, 1, 3])], [truth]) == 7 / 8
    assert agreement([np.zeros(3)], [truth]) == 0.5 and agreement([truth], [np.ones(3)]) is None


@pytest.mark.learns
@pytest.mark.long
def test_diagnostics_tell_a_trained_model_from_an_untrained_one(capsys):
    train(
        tiny.config(["tiny:delay:1"], "ma_efficientzero", 400, run__checkpoint_iters=8, policy__search__max_depth=3),
        out="run",
    )
    before, after = (diagnose(f"run@{name}", positions=30, rollouts=1) for name in (8, "latest"))
    assert after["predicted_return"] == pytest.approx(after["realised_return"], abs=0.1)
    assert max(after["value_error"][:4] + after["reward_error"][1:4]) < 0.2 < before["reward_error"][3]
    assert after["value_error"][4:] == [None] * 3  # no episode is that long
    assert after["ranking"] == {"positions": 30, "prior": 1, "q": 1, "policy": 1} and after["blocked"] is None
    capsys.readouterr()
    main(["diagnose", "run@latest", "--positions", "30", "--rollouts", "1", "--json"])
    assert json.loads(capsys.readouterr().out) == after
    main(["diagnose", "run", "--positions", "0"])
    assert "value error" in capsys.readouterr().out


def test_an_environment_that_does_not_repeat_is_not_ranked():
    train(tiny.config(["tiny:drift"], updates=8), out="run")
    assert diagnose("run", episodes=2, positions=3)["ranking"] == {
        "positions": 0,
        "prior": None,
        "q": None,
        "policy": None,
    }


def test_teammates_that_want_one_cell_are_blocked():
    game = find_task("cn-3").simulator()
    game.place(np.array([[1, 1], [1, 3], [3, 1]]), np.array([[8, 8], [8, 7], [7, 8]]))
    assert game.step(np.array([4, 3, 2])).info["blocked"] == 2
    game = find_task("Foraging-8x8-3p-1f-v3").simulator()
    game.place([(0, 0), (0, 2), (0, 5)], [1, 1, 1], {(4, 4): 1})
    assert game.step(np.array([4, 3, 3])).info["blocked"] == 2
