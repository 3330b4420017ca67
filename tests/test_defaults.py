"""What a run gets when nothing is set: the keys that follow from the task, and small games with a known answer."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.config.derived import open_keys
from lzero_marl.config.keys import leaves
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.entry.single_run import completed
from lzero_marl.runs import saved_config

QUIET = {"run.threads": 1, "env.n_evaluator_episode": 0, "policy.eval.final_episodes": 0}
ONE = spaces.Box(-np.inf, np.inf, (1,))


class Solo(gymnasium.Env):
    """`show` and `pay` are functions of the environment, which has a step `t`, a `bit` and its `first` action."""

    def __init__(self, length=1, pay=lambda env, action: 0, show=lambda env: [env.t], seen=ONE, played=None):
        self.observation_space, self.action_space = seen, played or spaces.Discrete(2)
        self.length, self.pay, self.show = length, pay, show

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.bit = 0, self.np_random.integers(2)
        return np.array(self.show(self), self.observation_space.dtype), {}

    def step(self, action):
        self.first, self.t = self.first if self.t else action, self.t + 1
        paid = float(self.pay(self, action))
        return np.array(self.show(self), self.observation_space.dtype), paid, self.t == self.length, False, {}


class Table(ParallelEnv):
    """`pay` gives the agents' rewards from their actions, five times."""

    metadata, render_mode = {}, None

    def __init__(self, pay, agents="ab"):
        self.pay, self.possible_agents = pay, list(agents)

    def observation_space(self, agent):
        return ONE

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = self.possible_agents, 0
        return dict.fromkeys(self.agents, np.ones(1)), {}

    def step(self, actions):
        self.t += 1
        everyone, self.agents = self.agents, self.agents if self.t < 5 else []
        paid = dict(zip(everyone, self.pay(*(actions[agent] for agent in everyone)), strict=True))
        return dict.fromkeys(everyone, np.ones(1)), paid, dict.fromkeys(everyone, self.t == 5), {}, {}


def derived(make, **settings):
    config, tasks = completed(load_config(make, {name.replace("__", "."): each for name, each in settings.items()}))
    return {name: value for name, _, value in leaves(config)}, tasks.trained[0]


@pytest.mark.parametrize(
    ("length", "discount", "remembers"), [(1, 0.95, False), (8, 0.95, True), (50, 0.98, True), (900, 0.995, True)]
)
def test_the_horizon_and_the_memory_follow_the_episodes(length, discount, remembers):
    values, _ = derived(partial(Solo, length))
    assert (values["policy.discount"], values["policy.model.recurrent"]) == (discount, remembers)


@pytest.mark.parametrize(
    ("wage", "prize", "often"), [(1, 0, True), (1e-6, 0, True), (1, 1, True), (0, 1, False), (1, -100, False)]
)
def test_a_team_is_seldom_paid_if_rare_rewards_dwarf_the_others(wage, prize, often):
    def make():
        rng = np.random.default_rng(0)
        return Table(lambda a, b: [wage * rng.normal() + prize * (rng.random() < 0.04)] * 2)

    values, _ = derived(make)
    found = values["policy.learn.behaviour_weight"], values["policy.other.replay_buffer.recency_exponent"]
    assert found == ((0, 2) if often else (2, 4))


@pytest.mark.parametrize(("steps", "weight"), [(4000, 0.03), (8000, 0.03), (32_000, 0.015), (10**6, 0.01)])
def test_a_longer_run_of_a_team_improves_its_policy_in_smaller_steps(steps, weight):
    config, _ = completed(load_config({"env.tasks": ["spread-3"], "max_env_step": steps}))
    assert config.policy.search.value_scale == weight


def test_what_is_derived_is_said_and_written_and_what_is_set_stays(capsys):
    run = train(partial(Solo, 50), out="run", max_train_iter=1, settings=QUIET | {"policy.model.recurrent": False})
    said, config = capsys.readouterr().err, saved_config(run)
    assert "policy.discount=0.98" in said and "policy.model.recurrent" not in said
    assert config.policy.discount == 0.98 and config.policy.model.recurrent is False
    idle = ["env.rewards", "env.teams", "env.image_pixels", "env.action_bins", "policy.collect.imitation_steps"]
    assert open_keys(config) == idle


@pytest.mark.parametrize(
    ("pay", "agents", "rewards", "teams"),
    [
        (lambda a, b: (a, b), "ab", "sum", {}),
        (lambda a, b: (a + b, a + b), "ab", "shared", {}),
        (lambda a, b: (-1, -1), "ab", None, {}),
        (lambda a, b: (a - b, b - a), "ab", "sum", {"a": ["a"], "b": ["b"]}),
        (lambda a, b, c, d: (a - c, c - a, a - c, c - a), "abcd", "shared", {"a+c": ["a", "c"], "b+d": ["b", "d"]}),
    ],
)
def test_who_is_with_whom_follows_from_how_they_are_paid(pay, agents, rewards, teams):
    values, _ = derived(partial(Table, pay, agents))
    assert (values["env.rewards"], values["env.teams"]) == (rewards, teams)


@pytest.mark.parametrize(
    ("pay", "agents"), [(lambda a, b: (2 * a, 1 - a), "ab"), (lambda *bits: np.eye(4)[2 * bits[0] + bits[1]], "abcd")]
)
def test_opposed_rewards_are_refused_until_the_user_says_what_they_mean(pay, agents):
    with pytest.raises(UserError, match=r"look opposed.*env.teams.*env.rewards=sum"):
        train(partial(Table, pay, agents), out="run")
    assert len(derived(partial(Table, pay, agents), env__rewards="sum")[1].teams) == 1


@pytest.mark.parametrize(("axes", "bins"), [(1, 201), (2, 201), (3, 131), (8, 51), (17, 11)])
def test_an_axis_has_fewer_values_among_many(axes, bins):
    assert derived(partial(Solo, played=spaces.Box(-1, 1, (axes,))))[0]["env.action_bins"] == bins


@pytest.mark.parametrize(
    ("seen", "read"),
    [
        (spaces.Box(0, 255, (32, 32, 1), np.uint8), [32, 32, 1]),
        (spaces.Box(0, 1, (3, 20, 24)), [20, 24, 3]),
        (spaces.Box(0, 255, (4, 96, 96, 3), np.uint8), [86, 86, 12]),
        (spaces.Box(-np.inf, np.inf, (192, 192)), [96, 96, 1]),
        (spaces.Box(0, 1, (20, 20)), None),
    ],
)
def test_pictures_are_known_as_floats_and_as_stacks(seen, read):
    _, task = derived(partial(Solo, show=lambda env: np.zeros(seen.shape), seen=seen))
    assert task.pictures == ([[1, *read]] if read else [])


def test_a_large_number_keeps_its_differences_in_every_later_command():
    seen = spaces.Box(0, np.inf, (2,), np.float64)
    make = partial(Solo, show=lambda env: [1.7e12 + env.bit, 1e6 * env.np_random.random()], seen=seen)
    values, task = derived(make)
    (agent,) = task.agents
    assert [task.row(agent, np.array([1.7e12 + late, 5e5]), None)[-2:].tolist() for late in (0, 3)] == [
        [1, 5e5],
        [4, 5e5],
    ]
    later = partial(Solo, show=lambda env: [1.7e12 + 50 + env.bit, 0], seen=seen)
    assert derived(later, env__layouts=values["env.layouts"])[1].layout["origins"] == [[1, 1.7e12 - 1]]


@pytest.mark.parametrize("kind", ["ma_muzero", "ma_q"])
@pytest.mark.parametrize(("paid_for", "greedy"), [(np.equal, True), (np.not_equal, False)])
def test_evaluation_decides_how_a_checkpoint_plays(kind, paid_for, greedy, monkeypatch):
    """Untrained agents who play greedily choose alike."""

    class Agree(tiny.Game):
        def play(self, actions):
            return float(paid_for(*actions)), True, False

    monkeypatch.setitem(tiny.GAMES, "agree", Agree)
    settings = {"policy.learn.learning_rate": 1e-12, "env.n_evaluator_episode": 40}
    run = train(tiny.config(["tiny:agree"], kind, 1), out="run", settings=settings)
    assert torch.load(run / "ckpt/ckpt_best.pth.tar")["spec"]["greedy"] is greedy
    score = eval_policy(run, episodes=100)["tasks"]["tiny:agree"]["return_mean"]
    assert score == (1 if greedy else pytest.approx(2 / 3, abs=0.15))


def first_actions(run, make):
    agent = Agent.load(run)
    return {agent.reset(seed) or int(agent.act(make().reset(seed)[0])) for seed in range(20)}


@pytest.mark.learns
@pytest.mark.long
def test_a_rare_large_penalty_outweighs_a_usual_gain():
    """Action 0 pays 1, less 100 once in 25 times. Action 1 pays nothing."""
    make = partial(Solo, pay=lambda env, action: (action == 0) * (1 - 100 * (env.np_random.random() < 0.04)))
    assert first_actions(train(make, out="run", max_env_step=2000, settings=QUIET), make) == {1}


@pytest.mark.learns
@pytest.mark.long
def test_a_cue_is_remembered():
    make = partial(Solo, 3, lambda env, action: env.t == 3 and action == env.bit, lambda env: [env.bit * (not env.t)])
    run = train(make, out="run", max_env_step=2500, settings=QUIET)
    (scores,) = eval_policy(run, tasks=[make], episodes=50)["tasks"].values()
    assert scores["return_mean"] == 1
