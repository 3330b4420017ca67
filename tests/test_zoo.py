"""What holds for every environment, and GoBigger and simple_spread against their own packages."""

import random

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tiny
from lzero_marl import Agent, UserError, errors, train
from lzero_marl.actions import random_actions
from lzero_marl.catalog import load_config, zoo_configs
from lzero_marl.fitting import spec_for
from lzero_marl.tasks import find_task
from parallel import mean_return

SMAX = pytest.param("smax:2s3z", marks=pytest.mark.xdist_group("smax"))


def episode(simulator, task, seed, steps=12):
    rng, views, played = np.random.default_rng(0), [task.flatten(simulator.reset(seed))], []
    while len(played) < steps and not (played and (played[-1].terminated or played[-1].truncated)):
        played.append(simulator.step(random_actions(task.observe(views[-1]).legal, rng)))
        views.append(task.flatten(played[-1].observations))
    return np.array(views), played


@pytest.mark.parametrize(
    "name", ["Foraging-8x8-3p-2f-v3", "cn-4", "spread-4", "gobigger:t2p3", "gobigger:t2p2:self", SMAX]
)
def test_a_seed_reproduces_an_episode_whatever_came_before(name):
    task = find_task(name)
    used, fresh = task.simulator(), task.simulator()
    other, _ = episode(used, task, 3)
    first, _ = episode(used, task, 5)
    random.random(), np.random.random()
    assert_array_equal(first, episode(fresh, task, 5)[0])
    assert not np.array_equal(first[0], other[0])
    before = fresh.render()
    fresh.reset(3)
    assert before.mean() > 50 and (before != fresh.render()).any()


@pytest.mark.parametrize("name", sorted(zoo_configs()))
def test_every_config_is_valid(name):
    config = load_config(name)
    assert spec_for(config).family == find_task(config.env.tasks[0]).family and config.exp_name == f"runs/{name}"


@pytest.mark.parametrize(
    ("config", "extra"), [("smac_ez", "smac"), ("gobigger_ez", "gobigger"), ("spread_ez", "pettingzoo")]
)
def test_a_missing_extra_gives_the_command(config, extra, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        train(config, out="run")


@pytest.mark.parametrize("agents", [1, 3, 6])
def test_spread_features_add_up_to_mpe2s_rewards(agents):
    ours, theirs = find_task(f"spread-{agents}").simulator(), simple_spread_v4.parallel_env(N=agents)
    ours.reset(1), theirs.reset(seed=1)
    for t, actions in enumerate(np.random.default_rng(0).integers(5, size=(25, agents))):
        step = ours.step(actions)
        observations, rewards, *_ = theirs.step(dict(zip(theirs.agents, actions, strict=True)))
        places = step.observations[:, 2:4]
        touching = (np.linalg.norm(places[:, None] - places, axis=2) < 0.3).sum() - agents
        assert_array_equal(step.observations, list(observations.values()))
        assert_allclose([step.phi.sum(), step.phi[1]], [sum(rewards.values()), -touching / 2])
        assert (step.terminated, step.truncated) == (False, t == 24)


def test_a_spread_team_acts_in_mpe2_with_another_team_size():
    train(tiny.config(["spread-2"], "sf_muzero", 16), out="run")
    assert Image.open("run/replay.gif").n_frames > 20
    assert -400 < mean_return(Agent.load("run", "spread-4"), simple_spread_v4.parallel_env(N=4), 1) < 0


@pytest.mark.parametrize("side", [0, 1])
def test_gobigger_returns_the_games_own_score_and_teaches_the_log_score(side):
    task = find_task("gobigger:t2p2")
    game = task.simulator()
    _, played = episode(game, task, side, 1000)
    board = game.env.server.obs()[0]["leaderboard"]
    assert len(played) == 450 and sum(step.phi.sum() for step in played) == pytest.approx(board[side])
    assert played[-1].info["won"] == (board[side] > board[1 - side]) and played[-1].info["stats"]["ate_food"] > 0
    game.reset(side)
    before = [game._seen[1][2 * side + i]["score"] for i in range(2)]
    own = game.step(np.array([3, 9])).info["own_phi"].sum(1)
    assert_allclose(own, np.log([game._seen[1][2 * side + i]["score"] / before[i] for i in range(2)]), atol=1e-3)


def test_a_gobigger_team_trains_by_self_play_and_acts_in_the_real_game():
    settings = {"env.n_evaluator_episode": 0, "env.collector_env_num": 2, "policy.collect.segment_steps": 10}
    train(tiny.config(["gobigger:t2p2:self"], "ma_sampled_efficientzero", 8), out="run", settings=settings)
    from gobigger.envs import create_env

    env, agent = create_env("st_t2p2", step_mul=8), Agent.load("run")
    world, players = env.reset()
    actions = agent.act([world, {2: players[2], 3: players[3]}])
    assert list(actions) == [2, 3] and env.step(actions)[0][0]["last_frame_count"] > world["last_frame_count"]
