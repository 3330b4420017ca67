"""Units from the data: no scale or offset of an observation or a reward changes what is learned."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose

import tiny
from lzero_marl import Agent, train
from lzero_marl.agent.loading import load_planner
from lzero_marl.entry import diagnose
from lzero_marl.entry.catalog import load_config
from lzero_marl.learner.calibration import _magnitudes
from lzero_marl.model.stock import input_layers
from lzero_marl.model.units import Units
from lzero_marl.targets.scales import (
    Rewards,
    centred_magnitudes,
    column_units,
    largest_counted,
    mean_value,
    usual_rewards,
)
from lzero_marl.tasks import find_task
from parallel import Cues
from test_resume import state

GREEDY = {"policy.eval.temperature": 0}


class Gauges(Cues):
    """An agent sees its cue as a number, beside a noisy one. Each column has a scale and an offset, and so has the
    reward. Episodes time out."""

    def __init__(self, scale=(1, 1), offset=(0, 0), wage=1, bonus=0, windfalls=None):
        super().__init__(ending="time")
        self.scale, self.offset, self.wage, self.bonus, self.windfalls = scale, offset, wage, bonus, windfalls

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (2,))

    def show(self, view, cue):
        return np.array([cue, self.rng.integers(4)]) * self.scale + self.offset

    def pay(self, agent, action):
        return super().pay(agent, action) * self.wage + self.bonus + (self.windfalls.pop() if self.windfalls else 0)


def trained(out, kind="ma_efficientzero", updates=24, settings=None, **changes):
    config = tiny.config([partial(Gauges, **changes)], kind, updates, env__n_evaluator_episode=0, policy__discount=0.5)
    return train(config, out=out, settings=settings)


def episodes(*rewards, terminated=False):
    phi = np.concatenate([[*each, 0] for each in rewards])[:, None]
    steps = np.concatenate([np.arange(len(each), -1, -1) for each in rewards])
    return Rewards(phi, steps, np.full(len(phi), terminated))


class Lottery(Gauges):
    """One episode in eight wins 1 and ends at its first step. The others go on, and are paid nothing."""

    def reset(self, seed=None, options=None):
        self.wins = seed % 8 == 0
        return super().reset(seed)

    def step(self, actions):
        seen, infos = self.look(self.agents)
        self.agents = [] if self.wins else self.agents
        return seen, dict.fromkeys(seen, self.wins / 2), dict.fromkeys(seen, self.wins), {}, infos


def test_the_first_episodes_to_end_do_not_set_the_centre_of_values_alone():
    """On them alone it would be 1. Of the first 128 steps, 2 are wins."""
    few = {"env.n_evaluator_episode": 0, "env.collector_env_num": 16, "policy.learn.batch_teams": 2}
    run = train(Lottery, out="run", max_train_iter=1, settings=few)
    assert 0.1 < load_planner(run, {})[0].model.value_centre()[0] < 0.5


@pytest.mark.parametrize(("latest", "unit"), [(0, 1 / 16), (0.1, 0.1)])
def test_units_follow_the_latest_rewards_until_an_earlier_one_is_sixteen_of_them(latest, unit):
    config = load_config(tiny.config(["tiny:delay"]), {"policy.discount": 0.5}).policy
    lately, overall = episodes([0, latest], terminated=True), episodes([0, 1], [0, latest], terminated=True)
    assert _magnitudes(lately, overall, np.array([1e-6]), config) == pytest.approx([unit, unit], rel=1e-4)


def test_the_units_of_columns():
    rows = np.zeros((1000, 4))
    rows[:, 0], rows[:, 1], rows[0, 2], rows[:, 3] = np.tile([98, 102], 500), 7, 1, np.tile([0, 1], 500)
    rows[1, 3] = 1e9
    centre, scale = column_units(rows)
    assert_allclose(centre, [100, 7, 0.001, 0.5])
    assert_allclose(scale, [2, 0, 0.999 / 4, 0.5])  # a constant, a rare flag, and an outlier


@pytest.mark.parametrize("kind", ["ma_efficientzero", "ma_q"])
def test_new_units_change_no_prediction(kind):
    model = load_planner(f"{trained('run', kind, 16, {'policy.model.recurrent': True})}@latest", {})[0].model
    rows, present = model.units.input_centre + torch.rand(9, 1, model.spec.entity_size), torch.ones(9, 1, dtype=bool)

    def outputs():
        latent, _ = model.embed(torch.cat([rows, torch.ones(9, 1, 32)], 2), present, torch.ones(9, 1), 3)
        return torch.cat([latent, model.recurrence.glance(model.inputs(rows), present)], 1).detach()

    before, centre, scale = outputs(), model.units.input_centre.numpy().copy(), model.units.input_scale.numpy().copy()
    model.units.move_towards(centre + scale, 2 * scale, 0.5, input_layers(model))
    assert_allclose(model.units.input_centre, centre + scale / 2, rtol=1e-5)
    assert_allclose(model.units.input_scale, scale * (0.5 + 0.5 * 4 + 0.25) ** 0.5, rtol=1e-5)
    assert_allclose(outputs(), before, atol=1e-4)


def test_a_column_in_other_units_takes_them_whole_and_leaves_its_weights():
    units, layer = Units(3, 1), torch.nn.Linear(3, 2)
    before = layer.weight.detach().clone()
    units.move_towards(np.array([100.0, 0, 0]), np.array([1.0, 50, 0]), 0.1, [layer])
    assert (units.input_centre.tolist(), units.input_scale.tolist()) == ([100, 0, 0], [1, 50, 1])
    assert torch.equal(layer.weight, before)


def test_an_input_far_from_all_others_is_tamed():
    assert_allclose(Units(3, 1)(torch.tensor([-3.0, 6, -1e30])), [-3, 5 + np.log(2), -5 - 30 * np.log(10)], rtol=1e-6)


def test_the_mean_value_and_the_scales():
    assert mean_value(episodes([1, 3] * 4), 0.9) == pytest.approx(20)
    assert mean_value(episodes(*[[1, 3]] * 4, terminated=True), 1.0) == pytest.approx(4)
    assert mean_value(episodes([1, 3] * 4), 1.0) == 0  # no value is finite
    assert centred_magnitudes(episodes(*[[51, 51], [49, 49]] * 2), np.array([100.0]), 0.5) == (1, 1.5)
    assert centred_magnitudes(episodes([50, 50]), np.array([100.0]), 0.5) == (0, 0)


def test_a_rare_reward_sets_no_unit_and_counts_in_full_unless_it_outweighs_all_others_together():
    rewards = episodes([0] * 900 + [1] * 700 + [-600])
    assert usual_rewards(rewards).phi.min() == pytest.approx(-60, abs=0.1) and largest_counted(rewards.phi) == 700
    assert largest_counted(episodes([1] * 5 + [1e6]).phi) == 5
    assert largest_counted(episodes([1] * 5 + [1e6] * 2).phi) > 1e6 < largest_counted(episodes([0, 7]).phi)


@pytest.mark.parametrize("kind", ["ma_efficientzero", "ma_q"])
def test_scales_and_offsets_change_no_weight(kind):
    def moved(run):
        weights = torch.load(run / "ckpt/ckpt_latest.pth.tar")["model"]
        return torch.cat([weights[name].flatten() for name in weights if name.startswith("prediction.")])

    at_random = {"policy.collect.warmup_episodes": 1000}  # so that every run has the same episodes
    at_random["policy.learn.optimiser"] = "adamw"  # SOAP's bases magnify rounding
    plain, start = moved(trained("plain", kind, 16, at_random)), moved(trained("start", kind, 1, at_random))
    for i, changes in enumerate(
        [
            {"scale": (1e-6, 1e4), "wage": 1e-5},
            {"offset": (2000, -300), "bonus": -1e5},
            {"scale": (1e12, 1), "offset": (0, 50), "wage": 1000, "bonus": 5e4},
        ]
    ):
        other = moved(trained(f"run{i}", kind, 16, at_random, **changes))
        assert (other - plain).norm() < 0.05 * (plain - start).norm(), changes


@pytest.mark.learns
@pytest.mark.long
def test_it_learns_past_a_freak_reward_and_reports_real_values():
    changes = {"offset": (1e4, 0), "bonus": 50}
    trained("run", updates=400, windfalls=[1e6] + [0] * 20, **changes)
    agent = Agent.load("run@latest", settings=GREEDY)
    assert [agent.act({"ann": np.array([1e4 + cue, 1])})["ann"] for cue in range(3)] == [0, 1, 2]
    assert 202 < agent.explain()["ann"]["value"] < 204.5  # the team earns 100 to 102 a step, at a discount of 0.5
    found = diagnose("run@latest", task=partial(Gauges, **changes), episodes=8, positions=0)
    assert found["realised_return"] == pytest.approx(203.5, abs=0.7) and found["reward_error"][1] < 1


@pytest.mark.learns
@pytest.mark.parametrize("kind", ["ma_muzero", "ma_q"])
@pytest.mark.long
def test_a_terminal_state_is_still_worth_nothing(kind):
    """Staying for 1 a step is worth 5, and ending for 2 is worth 2, wherever the values' centre lies."""
    config = tiny.config(["tiny:stay:1"], kind, 560, policy__discount=0.8, policy__collect__epsilon_start=0.5)
    train(config, out="run")
    planner, _ = load_planner("run@latest", GREEDY)
    seen, ones = find_task("tiny:stay:1").observe(np.ones((1, 4), np.float32)), np.ones((1, 1), np.float32)
    if kind == "ma_q":
        psi = planner.action_values(*map(torch.from_numpy, (seen.entities, seen.present, ones)), 3)
        mixed = [
            planner.model.mix(psi, *torch.tensor([[a], [a]]), torch.ones(1, 1, dtype=bool)).item() for a in range(3)
        ]
        values = np.array(mixed) * planner.model.scales()[1]
    else:
        values = planner.plan(seen, ones, ones, np.random.default_rng(0)).action_psi.ravel()
    values = values + planner.model.value_centre()
    assert planner.model.value_centre() > 1 and values[:2] == pytest.approx([2, 2], abs=0.25) and values[2] > 2.4


def test_it_resumes_exactly_and_a_later_run_follows_its_own_units():
    trained("whole", settings={"run.threads": 2})
    trained("run", updates=13), trained("run")
    assert state("run") == state("whole")
    config = tiny.config([partial(Gauges, offset=(100, 0))], "ma_efficientzero", 8, policy__discount=0.5)
    later = load_planner(f"{train(config, out='later', init='run')}@latest", {})[0].model
    assert later.units.input_centre[2] == pytest.approx(101, abs=0.4)


def test_a_reward_scale_fixes_the_heads_units_and_the_inputs_are_still_standardised():
    model = load_planner(
        f"{trained('run', updates=1, settings={'policy.learn.reward_scale': 2}, offset=(50, 0))}@latest", {}
    )[0].model
    assert model.scales() == (2, 2) and model.units.input_centre[2] == pytest.approx(51, abs=0.3)
