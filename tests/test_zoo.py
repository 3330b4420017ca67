"""What holds for every environment, and GoBigger and simple_spread against their own packages."""

import random
from dataclasses import replace

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import tiny
from lzero_marl import Agent, UserError, errors, train
from lzero_marl.agent.actor import Actor
from lzero_marl.config import PolicyConfig
from lzero_marl.entry.catalog import load_config, zoo_configs
from lzero_marl.learner.regimes import regime_for
from lzero_marl.tasks import TaskSet, find_task
from lzero_marl.tasks.deriving import derived
from lzero_marl.utils.actions import random_actions
from parallel import mean_return

SMAX = pytest.param("smax:2s3z", marks=pytest.mark.xdist_group("smax"))


def episode(simulator, task, seed, steps=12):
    rng, views, played = np.random.default_rng(0), [task.flatten(simulator.reset(seed))], []
    while len(played) < steps and not (played and (played[-1].terminated or played[-1].truncated)):
        played.append(simulator.step(random_actions(task.observe(views[-1]).legal, rng)))
        views.append(task.flatten(played[-1].observations))
    return np.array(views), played


@pytest.mark.parametrize(
    "name",
    ["Foraging-8x8-3p-2f-v3", "cn-4", "spread-4", "gobigger:t2p3", "gobigger:t2p2:self", "rware-small-3ag-v2", SMAX],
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


FEATURES = {
    "lbf": ["west", "east"],
    "navigation": ["reward"],
    "smac": ["damage", "win"],
    "spread": ["distance", "collisions"],
    "gobigger": ["gain", "loss"],
}
FIRST_TASKS = {
    "lbf": "Foraging-",
    "navigation": "cn-2",
    "chain": "zoo.supply_chain",
    "smac": "smax:3m",
    "spread": "spread-3",
    "gobigger": "gobigger:t2p2",
    "rware": "rware-tiny-2ag-v2",
    "fourway": "fourway",
}
TYPES = {"mz": "ma_muzero", "ez": "ma_efficientzero", "sampled_ez": "ma_sampled_efficientzero"}
TYPES |= {"qmix": "ma_q", "iql": "ma_q", "population": "ma_muzero"}
TYPES |= dict.fromkeys(["sf_mz", "sf_transfer", "sf_offline", "transfer", "offline"], "sf_muzero")


@pytest.mark.parametrize("name", sorted(zoo_configs()))
def test_every_config_is_what_its_name_says_and_its_model_plays_all_its_tasks(name):
    config, (family, _, kind) = load_config(name), name.replace("supply_chain", "chain").partition("_")
    config = derived(config, tasks := TaskSet(config.env))
    regime = regime_for(config)
    spec = regime.spec(tasks)
    assert (config.policy.type, config.exp_name) == (TYPES[kind], f"runs/{name}")
    assert config.env.tasks[0].startswith(FIRST_TASKS[family]) and not set(config.env.tasks) & set(
        config.env.eval_tasks
    )
    assert spec.features == (FEATURES[family] if TYPES[kind] == "sf_muzero" else [])
    planner = regime.algorithm.planner_for(regime.algorithm.model(spec, config.policy), config.policy)
    z, rng = np.float32(spec.task_vectors[:1]), np.random.default_rng(0)
    for task in tasks.trained + tasks.unseen:
        made_up = rng.random((task.num_agents, task.observation_size))  # where an engine is slow to start
        first = made_up if family in ("smac", "gobigger") else task.simulator().reset(0)
        seen = task.look(task.flatten(first)[None])
        chosen = Actor(planner, task, vectors=z).act(np.array([0]), seen, rng).columns
        assert (
            np.take_along_axis(seen.legal, chosen.actions[..., None], 2).all() and not chosen.policy[~seen.legal].any()
        )


@pytest.mark.parametrize(("config", "extra"), [("smac_ez", "smac"), ("gobigger_ez", "gobigger"), ("rware_mz", "rware")])
def test_a_missing_extra_gives_the_command(config, extra, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        train(config, out="run")


@pytest.mark.parametrize("agents", [1, 3, 6, 12])
def test_spread_plays_mpe2s_episode_and_its_features_add_up_to_the_rewards(agents):
    ours, theirs = find_task(f"spread-{agents}").simulator(), simple_spread_v4.parallel_env(N=agents)
    ours.reset(1), theirs.reset(seed=1)
    for t, actions in enumerate(np.random.default_rng(0).integers(5, size=(25, agents))):
        step = ours.step(actions)
        observations, rewards, *_ = theirs.step(dict(zip(theirs.agents, actions, strict=True)))
        places = step.observations[:, 2:4]
        touching = (np.linalg.norm(places[:, None] - places, axis=2) < 0.3).sum() - agents
        assert_allclose(step.observations, list(observations.values()), atol=1e-6)
        assert_allclose(ours.training_state(), theirs.state(), atol=1e-6)
        assert_allclose([step.phi.sum(), step.phi[1]], [sum(rewards.values()), -touching / 2])
        assert (step.terminated, step.truncated) == (False, t == 24)


@pytest.mark.learns
@pytest.mark.replay
@pytest.mark.long
def test_a_spread_team_acts_in_mpe2_with_another_team_size():
    settings = {"policy.discount": 0.8, "policy.collect.n_sample": 96, "policy.model.width": 32}
    settings["policy.learn"] = {"learning_rate": 5e-3, "lr_decay_iters": None, "update_per_collect": 16}
    train(tiny.config(["spread-2"], updates=1280, env__n_evaluator_episode=1), out="run", settings=settings)
    assert Image.open("run/replay.gif").n_frames > 20
    agent = Agent.load("run@latest", "spread-3", settings={"policy.eval.temperature": 0})
    assert mean_return(agent, simple_spread_v4.parallel_env(N=3), 20) > -68  # standing still: -77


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


def test_a_warehouse_masks_only_what_the_game_ignores_and_sees_in_its_own_frame():
    task, rng, masked = find_task("rware-tiny-1ag-v2"), np.random.default_rng(0), set()
    simulator = task.simulator()
    after = task.flatten(simulator.reset(0))
    for _ in range(499):
        before, action = after, rng.choice([1, 1, 2, 3, 4], 1)
        after = task.flatten(simulator.step(action).observations)
        is_legal = task.observe(before).legal[0, action[0]]
        assert is_legal == (not np.array_equal(before[0, :7], after[0, :7]))
        masked |= set() if is_legal else {action[0]}
    assert masked == {1, 4} and simulator.step(np.array([0]))[2:4] == (False, True)
    view = np.zeros((1, 71), np.float32)
    view[0, [0, 1, 6]] = 1, 2, 1  # at x = 1 and y = 2, facing right
    view[0, 8 + 7 * 7 + 5 :][:2] = 1  # a requested shelf just below, which is on its right
    seen = task.observe(view)
    assert seen.entities[0, 0, 8:10].tolist() == [3 / 4, 8 / 4]  # the way to the delivery point at x = 4 and y = 10
    assert seen.entities[seen.present][1:, 18:].tolist() == [[0, 1, 0, 0, 0, 1, 1, 0, 1]]


@pytest.mark.parametrize(("name", "size"), [("Foraging-2s-8x8-2p-2f-v3", 12), ("spread-3", 54)])
def test_the_size_of_the_global_state(name, size):
    assert find_task(name).state_size == size


@pytest.mark.xdist_group("smax")
def test_a_battles_global_state_has_each_units_health_place_and_type():
    simulator = find_task("smax:2s3z").simulator()
    simulator.reset(0)
    units, state = simulator.training_state().reshape(10, 10), simulator.env.lanes.state(0).state
    assert (
        units[:, 0].tolist() == state.unit_health.tolist() and units[:, 1:3].tolist() == state.unit_positions.tolist()
    )
    assert units[:, 4:].argmax(1).tolist() == [2, 2, 3, 3, 3] * 2


@pytest.mark.parametrize("name", sorted(set(zoo_configs()) - {"lbf_sf_mz"}))
def test_no_config_but_the_main_jobs_sets_anything_about_a_planners_learning(name):
    policy, default = load_config(name).policy, PolicyConfig()
    assert not policy.plans or replace(policy, type=default.type, eval=default.eval) == default
