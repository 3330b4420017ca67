"""The three kinds of `VectorEnv` give the same arrays, and what is kept of them grows linearly."""

import tracemalloc
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl.entry import collect, data_info
from lzero_marl.entry.catalog import load_config
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.adapters.rows import number_columns
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.tasks.environments import Environments
from lzero_marl.utils.actions import random_actions


def opened(name, **settings):
    tasks = TaskSet(load_config({"env.tasks": [name], "env.collector_env_num": 20}, settings).env)
    return tasks.trained[0], Environments(tasks, "collect", 0)


def assert_same_play(ours, twin, steps):
    """Of some of their copies, which end at different times."""
    rng, envs, ended = np.random.default_rng(0), np.arange(1, 19), 0
    seen, other = (env.reset(envs, envs.tolist()) for env in (ours, twin))
    for _ in range(steps):
        for column, same in zip(seen, other, strict=True):
            assert_array_equal(column, same)
        actions = random_actions(seen.legal, rng, ours.task.action_parts)
        step, same = (env.step(envs, actions) for env in (ours, twin))
        for name in ("phi", "rewards", "shares", "terminated", "truncated", "ended"):
            assert_allclose(getattr(step, name), getattr(same, name), rtol=1e-12, err_msg=name)
        envs, ended = envs[~step.ended], ended + step.ended.sum()
        seen, other = step.seen.of(~step.ended), same.seen.of(~step.ended)
        if not len(envs):
            break
    assert ended


@pytest.mark.parametrize("name", ["tiny:length", "parallel:Sacrifice"])
def test_a_pool_of_processes_plays_as_a_list_does(name):
    (task, listed), (_, pooled) = opened(name), opened(name, **{"env.manager.type": "subprocess"})
    with listed, pooled:
        assert_same_play(pooled[task], listed[task], 9)


@pytest.mark.xdist_group("smax")
@pytest.mark.parametrize(
    ("name", "settings"),
    [("jaxmarl:switch_riddle", {"env.rewards": "shared"}), ("jaxmarl:MPE_simple_speaker_listener_v4", {})],
)
def test_jaxmarl_under_vmap_plays_as_its_single_games_do(name, settings):
    task, envs = opened(name, **settings)
    assert not isinstance(envs[task], ListEnv)
    assert_same_play(envs[task], ListEnv(task, range(20), task.options), 30)


def test_each_agent_has_its_own_reward_and_ending():
    task, envs = opened("parallel:Sacrifice")
    env, both = envs[task], np.array([0, 1])
    cues = env.reset(both, [0, 1]).obs[:, 0, -3:].argmax(1)
    first = env.step(both, np.array([[cues[0], 0], [(cues[1] + 1) % 3, 0]]))
    assert first.terminated.tolist() == [[True, False], [False, False]] and not first.ended.any()
    assert first.rewards[..., 0].tolist() == [[0, 0], [1, 0]] and first.seen.in_play.tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(("retry_type", "built"), [("reset", 1), ("renew", 3)])
def test_a_reset_that_raises_is_tried_again(retry_type, built, monkeypatch):
    calls, games = count(), []
    monkeypatch.setattr(tiny.Delay, "start", lambda game: games.append(game) or 1 / (next(calls) > 1))
    monkeypatch.setattr(tiny.Delay, "look", tiny.Game.look)
    manager = {"max_retry": 3, "retry_type": retry_type, "retry_waiting_time": 0}
    task, envs = opened("tiny:delay", **{"env.manager": manager})
    assert envs[task].reset(np.array([4]), [0]).obs.shape == (1, 2, 4) and len(set(games)) == built


@pytest.mark.parametrize(("agents", "width"), [(1, 1), (32, 32), (33, 34), (400, 45), (5000, 69)])
def test_every_agent_has_its_own_number_in_few_columns(agents, width):
    columns = number_columns(agents, 32)
    assert len(np.unique(columns, axis=0)) == agents and columns.max() + 1 == width


def test_one_long_episode_pads_no_other_in_memory(monkeypatch):
    lengths = iter([2] * 50 + [3000] + [2] * 199)
    monkeypatch.setattr(tiny.Length, "start", lambda game: setattr(game, "length", next(lengths)))
    tracemalloc.start()
    folder = collect("random", "tiny:length:8", "random", 250, out="data")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert data_info(folder)["steps"] == 3498 and peak < 60e6  # padded, the observations alone take 96 MB
