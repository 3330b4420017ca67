"""Batches of whole teams, returns corrected by the search, and the suite."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import tiny
from lzero_marl import Agent, train
from lzero_marl.agent.loading import load_planner
from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Batch
from lzero_marl.entry import eval_policy
from lzero_marl.learner.objectives.muzero import MUZERO
from lzero_marl.tasks import Observation
from test_losses import AGENTS, DISCOUNT, STEPS, VALUE_SCALE, Z, episode, heads_of, latent_of, models
from test_resume import state

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
LEARN = {"bootstrap": "search", "reanalyse_steps": 6, "correct_returns": True}


def test_team_targets_are_those_of_plain_loops():
    """The last agent is out of play from step 3 on, so the second window's team has two."""
    model, target, config = models("sf_muzero", learn=LEARN, search={"temperature": 0})
    active = np.ones((STEPS + 1, AGENTS), bool)
    active[3:, -1] = False
    played, planner = episode(True).plus(active=active), Planner(target, config)
    starts, weights = [1, 5], [0.5, 1.5]
    rows = np.array(starts) * AGENTS + [0, 1]  # the first agent's, and the second's
    batch = Batch(tiny.replay(played), rows, np.float32(weights))
    targets = MUZERO.targets(batch, planner, np.random.default_rng(0), 0)

    def searched(t):
        """The team's mean value, and that of the actions that it took."""
        if t >= STEPS:
            return 0, 0
        seen = Observation(*(column[t, active[t]] for column in played.only(Observation._fields).values()))
        z = np.tile(Z.numpy(), (len(seen.legal), 1))
        result = planner.plan(seen, z, z, np.random.default_rng(0))
        values = np.einsum("na,nad->nd", result.policy, result.action_psi)
        return values.mean(0), result.action_psi[np.arange(len(z)), played.actions[t, active[t]]].mean(0)

    def corrected_return(t, end):
        if t >= min(end, STEPS):
            return searched(t)[0] + np.zeros(2)
        value, taken = searched(t + 1)
        surprise = corrected_return(t + 1, end) - taken if t + 1 < end else 0
        return played.rewards[t, 0] + DISCOUNT * (value + config.learn.td_lambda * surprise)

    def target_of(start, k):
        """Below the root, it makes the Q before it equal that step's return."""
        if k == 0 or start + k >= STEPS:
            return corrected_return(start + k, start + 5)
        return (corrected_return(start + k - 1, start + 5) - played.rewards[start + k - 1, 0]) / DISCOUNT

    assert targets.team.tolist() == [0, 0, 0, 1, 1]
    step, value_loss = MUZERO.forward(model, targets, config), 0
    for row, start, weight in zip((0, 3), starts, weights, strict=True):
        agents = np.flatnonzero(active[start])
        latents = [latent_of(model, played, start, agent) for agent in agents]
        for k in range(4):
            wanted = torch.tensor(target_of(start, k), dtype=torch.float32) / VALUE_SCALE
            assert_allclose(targets.psi[row, k], wanted, atol=1e-4)
            predicted = sum(heads_of(model, latent)[1] for latent in latents) / len(agents)
            value_loss += weight / 8 * (predicted - wanted).square().sum()
            vectors = targets.actions[row : row + len(agents), min(k, 2)] @ model.actions.plain
            latents = [model.dynamics(latent, None, vector)[0] for latent, vector in zip(latents, vectors, strict=True)]
    assert MUZERO.evaluate(step)[1]["value_loss"] == pytest.approx(value_loss.item(), rel=1e-4)
    assert_allclose(step.values().wanted, targets.psi[[0, 3], 0])


@pytest.mark.learns
@pytest.mark.long
def test_a_team_learns_on_two_sizes_carries_to_a_third_and_resumes_exactly():
    config = tiny.config(["tiny:delay:1", "tiny:delay:3"], updates=320)
    train(config, out="run", callbacks=[lambda event: event.stop() if event.train_iter == 24 else None])
    train(config, out="run", settings={"run.threads": 2})
    scores = eval_policy("run@latest", tasks="tiny:delay:5", episodes=40, settings={"policy.eval.temperature": 0})
    assert scores["tasks"]["tiny:delay:5"]["return_mean"] > 0.9  # random: 1/3
    assert state("run")["model"] == state(train(config, out="whole"))["model"]


def test_a_lone_agent_plays_greedily_whatever_the_weight_of_q():
    agent = Agent.load(train(tiny.config(["tiny:delay:1"], updates=1, policy__search__value_scale=0.05), out="run"))
    assert len({agent.act([[1, 0, 0, 0]]) for _ in range(30)}) == 1


def test_the_prior_is_corrected_only_for_what_z_does_not_know():
    run = train(tiny.config(["tiny:fruit"], "sf_muzero", 40, env__n_evaluator_episode=0), out="run")
    planner, _ = load_planner(run, {})
    model, z = planner.model, np.array([[1, 0]], np.float32)
    estimate = planner.estimate(np.array([[[1, 1, 0, 0]]], np.float32), np.ones((1, 1), bool), z, 3)

    def log_prior(w):
        result = planner.search(
            estimate, np.ones((1, 3), bool), np.array([w], np.float32), np.random.default_rng(0), True
        )
        return np.log(result.prior[0] / result.prior[0, 0])

    with torch.no_grad():
        latents, vectors = torch.from_numpy(estimate.latent).expand(3, -1), torch.from_numpy(estimate.actions)
        pears = model.step(latents, torch.zeros(3, model.memory_size), vectors)[2][:, 1].numpy()
    pears = (pears - pears.clip(-0.1, 0.1)) * model.scales()[0]
    logits = 2.5 * (pears - pears[0]) / (model.scales()[1] * float(model.q_error))
    assert abs(logits).max() > 0.1
    assert_allclose(log_prior([1, -0.5]) - log_prior([1, 0]), -0.5 * logits, atol=1e-3)
    assert_allclose(log_prior([0.5, 1]) - log_prior([1, 0]), logits, atol=1e-3)


@pytest.mark.parametrize(("given", "counts"), [(None, (5, 8)), (0, (0, 0)), (3, (3, 3))])
def test_a_checkpoint_plays_with_more_simulations_unless_they_are_set(given, counts):
    config = tiny.config(["tiny:delay"], updates=1, policy__search__num_simulations=given)
    actor, saved = load_planner(train(config, out="run"), {})
    assert (saved.policy.search.simulations, actor.config.search.simulations) == counts


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "suite.py"))


@pytest.fixture
def report(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return runpy.run_path(str(BENCHMARKS / "suite_report.py"))


def test_the_interval_of_a_gain_is_over_seeds_and_tasks(report):
    def gain(ours, theirs):
        return report["mean_gain"](np.array(ours), np.array(theirs))

    assert gain([[3, 3], [9, 9]], [[1, 1], [7, 7]]) == (2, 2, 2)  # a task is drawn for both methods at once
    assert gain([[3, 3], [9, 9]], [[3, 3], [5, 5]]) == (2, 0, 4)
    assert gain([[1, 5]], [[1, 1]]) == (2, 0, 4)
    assert gain([[3], [9]], [[3], [5]]) == (2, None, None)


def test_the_suites_scaled_scores_and_areas(report):
    def run(method, score, curve):
        return {
            "task": "spread-5",
            "method": method,
            "random": -100,
            "score": score,
            "curve": list(zip([0, 10, 40], curve, strict=True)),
        }

    rows = report["scaled"](
        [run("qmix", -40, [-100, -40, -40]), run("qmix", -60, [-100] * 3), run("no_search", -75, [-75] * 3)]
    )
    assert_allclose([(row["scaled"], row["area"]) for row in rows], [(1.2, 1.05), (0.8, 0), (0.5, 0.5)])


def test_the_suite_runs_a_subset_with_equal_updates_and_only_once(suite, capsys):
    small = ["max_env_step=512", "env.n_evaluator_episode=1", "env.collector_env_num=4", "policy.model.layers=0"]
    words = [*small, "--tasks", "foraging-8x8", "--methods", "no_search", "qmix", "--seeds", "0", "--out", "out"]
    suite["measure"].__globals__["EPISODES"] = 2
    suite["main"](words)
    assert list(json.loads(Path("out/suite.json").read_text())) == [
        "foraging-8x8/no_search/seed0",
        "foraging-8x8/qmix/seed0",
    ]
    runs = [state(f"out/foraging-8x8/{method}/seed0") for method in ("no_search", "qmix")]
    assert [(run["last_step"], run["last_iter"]) for run in runs] == [(512, 48)] * 2
    assert "over 1 tasks" in capsys.readouterr().out and Path("out/suite.png").exists()
    suite["main"](words)
    assert "Search:" not in capsys.readouterr().err
