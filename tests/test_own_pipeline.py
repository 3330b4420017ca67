"""Features, rivals, datasets and batches on the user's own environment."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl import Agent, UserError, cli, train
from lzero_marl.agent.task_vectors import best_vectors
from lzero_marl.config import Config, lightzero
from lzero_marl.config.keys import key_names
from lzero_marl.data.folders import named_parts
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry import adapt, collect, data_info, diagnose, eval_policy, sweep
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import Observation
from parallel import Colours, Cues, Dilemma
from test_adapters import opened, small

NAMED = {"env.features": ["red", "blue"]}
GREEDY = {"policy.eval.temperature": 0}
RIVALS = {"env.teams": {"left": ["ann"], "right": ["bob"]}}


def score(run, task=None, **options):
    (row,) = eval_policy(run, tasks=task and [task], episodes=20, settings=GREEDY, **options)["tasks"].values()
    return row


@pytest.mark.parametrize(
    ("options", "features", "phi"),
    [
        ({}, ("red", "blue", "rest"), [1, 1, 0]),
        ({"cost": 0.25}, ("red", "blue", "rest"), [1, 1, -0.5]),
        ({"vector": True}, ("red", "blue"), [1, 1]),
    ],
)
def test_features_come_from_infos_or_a_vector(options, features, phi):
    task = opened(partial(Colours, **options), **NAMED)
    game = task.simulator()
    game.reset(0)
    actions = np.array([game.game.env.cues["ann"], (game.game.env.cues["bob"] + 1) % 3])
    assert (task.features, game.step(actions).phi.tolist()) == (features, phi)


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (Colours, {"env.features": ["red", "bleu"]}, "'bleu' was in no info.*Did you mean 'blue'"),
        (partial(Colours, vector=True), {"env.features": ["red"]}, r"names 1 \(red\), but a reward .* has 2"),
        (Colours, {"env.features": ["red", "red"]}, "different names"),
        (partial(Cues, masks="info"), {"env.features": ["action_mask"]}, "must be one number"),
        (Cues, {"env.teams": {"a": ["ann"], "b": ["bop"]}}, "lacks bob.*Did you mean 'bob'"),
        (Cues, {"env.teams": {"a": ["ann"], "b": ["ann", "bob"]}}, "names ann twice"),
        (Cues, RIVALS | {"stages": ["offline"]}, "one team's reward"),
        ("lbf_mz", NAMED, "has its own"),
        ("lbf_mz", {"policy.discount_factor": 0.9}, r"Did you mean 'policy\.discount'\? That is LightZero's key"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(make, settings, words):
    with pytest.raises(UserError, match=words):
        train(make, out="run", settings=settings)
    assert not Path("run").exists()


def test_lightzeros_keys_lead_to_ours():
    ours = set(key_names(Config))
    assert {each.key for each in lightzero.COUNTERPARTS.values()} - {""} <= ours
    assert not ours & lightzero.COUNTERPARTS.keys()


@pytest.mark.learns
@pytest.mark.long
def test_a_new_reward_is_played_explained_and_adapted_to():
    small(Colours, 320, **NAMED)
    for reward in ({"red": 1, "blue": -1}, {"red": -1, "blue": 1}):
        assert score("run@latest", reward=reward)["return_mean"] > 3.6  # of 4; random and the old reward give about 0
    agent = Agent.load("run@latest", reward={"red": -1, "blue": 2}, settings=GREEDY)
    agent.act(Colours().reset(seed=0)[0])
    assert agent.explain()["ann"]["features"]["blue"] > 3

    other = partial(Colours, worth=(-1, 1))
    (row,) = read_metrics(adapt("run@latest", other, episodes=12, out="adapted") / "metrics.jsonl")
    assert_allclose(row["w"][:2], [-1, 1], atol=0.05)
    assert score("adapted", other)["return_mean"] > 3.6


def test_one_who_decides_alone_takes_the_best_vector_at_each_step():
    class Actor:
        def values(self, seen, z, sizes):
            return seen.entities[:, 0] * z

    entities = np.float32([[[3, 1]], [[3, 1]], [[1, 2]]])
    seen = Observation(entities, np.ones((3, 1), bool), np.ones((3, 2), bool))
    assert best_vectors(Actor(), seen, [2, 1], np.eye(2), np.array([1, 2.0])).tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(("agents", "coordinated", "count"), [(1, False, 3), (2, True, 3), (2, False, 1)])
def test_independent_teammates_keep_to_one_vector(agents, coordinated, count):
    task = f"tiny:fruit:{agents}"
    train(tiny.config([task], "sf_muzero", 1, policy__search__coordinated=coordinated), out="run")
    agent = Agent.load("run", reward={"apples": 1, "pears": 3})
    assert len(agent._actor.vectors) == count and len(agent.act(np.ones((agents, 4)))) == agents
    assert len(Agent.load("run")._actor.vectors) == 1


@pytest.mark.parametrize("action", [None, spaces.MultiDiscrete([3, 4])])
def test_a_dataset_holds_what_was_played(action):
    make = partial(Cues, action=action)
    folder, task = collect("random", make, "random", 30, out="data"), opened(make)
    episodes = load_episodes(named_parts(folder), task)
    cues = episodes.obs[episodes.steps > 0, :, -3:].argmax(2)
    played = episodes.actions[episodes.steps > 0]
    right = played == cues if action is None else played == cues + 4 * cues
    assert_array_equal(episodes.reward[episodes.steps > 0], right.sum(1))
    assert data_info(folder)["episodes"] == 30 and right.any()
    with pytest.raises(UserError, match=r"recorded with env\.rewards=sum"):
        load_episodes(named_parts(folder), opened(make, **{"env.rewards": "shared"}))


class ShownColours(Colours):
    """Learned features come from observations alone, so here the next one shows whether an agent was paid."""

    def step(self, actions):
        seen, rewards, *rest = super().step(actions)
        return {agent: seen[agent] + np.float32(500 * rewards[agent]) for agent in seen}, rewards, *rest


@pytest.mark.parametrize("settings", [NAMED, {}], ids=["named", "learned"])
@pytest.mark.learns
@pytest.mark.long
def test_every_stage_runs_on_it(settings):
    stages = ["collect", "offline", "zero_shot", "adapt", "online"] + ["pretrain"] * (not settings)
    budgets = {"pretrain.max_train_iter": 200, "offline.max_train_iter": 320, "max_env_step": 64}
    data = {"data.quality": "random", "data.episodes": 200, "offline.learning_rate": 5e-3}
    small(ShownColours, None, stages=stages, **settings, **budgets, **data)
    assert score("run/offline@latest")["return_mean"] > 3.2  # of 4; random: 8/3
    assert diagnose("run", episodes=2, positions=1, rollouts=1)["task"] == "test_own_pipeline:ShownColours"


@pytest.mark.long
def test_the_commands_take_its_name(capsys):
    quick = ["env.n_evaluator_episode=1", "policy.eval.final_episodes=0", "env.features=[red,blue]"]
    collecting = ["--task", "parallel:Colours", "--episodes", "4", "--out", "data", "--quality"]
    cli.main(["train", "parallel:Colours", *quick, "--max-train-iter", "1", "--out", "run"])
    cli.main(["collect", "run", *collecting, "medium"])
    cli.main(["collect", "parallel:Colours", *quick, *collecting, "expert", "--until", "1"])
    assert [data_info(f"data/parallel-Colours/{quality}")["episodes"] for quality in ("medium", "expert")] == [4, 4]
    cli.main(["adapt", "run", "--task", "parallel:Colours@red=1@blue=-2", "--episodes", "20", "--out", "adapted"])
    assert_allclose(read_metrics(Path("adapted/metrics.jsonl"))[0]["w"], [1, -2, 0], atol=1e-3)
    assert Agent.load("adapted").act(Colours().reset()[0]).keys() == {"ann", "bob"}
    experiment = {"run": "parallel:Colours", "stop": {"train_iter": 1}, "config": NAMED}
    Path("sweep.yaml").write_text(yaml.safe_dump({"own": experiment}))
    assert list(sweep("sweep.yaml", out="sweep", local=True).values()) == [""]


@pytest.mark.learns
@pytest.mark.long
def test_rivals_defect_under_q_learning():
    exploring = {"policy.q.steps": 1, "policy.collect.epsilon_end": 0.5}  # the rival's -3 drowns an agent's own 1
    exploring |= {"policy.other.replay_buffer.recency_exponent": 0, "policy.model.recurrent": False}
    small(Dilemma, 800, **{"env.rewards": "own", "policy.type": "ma_q"}, **exploring)
    assert score("run")["team_returns"] == pytest.approx({"ann": -4, "bob": -4}, abs=0.4)  # if they help each other, 0


@pytest.mark.learns
@pytest.mark.long
def test_rivals_defect_and_an_opponent_plays_the_other_side(capsys):
    with pytest.raises(UserError, match=r"The rewards of ann and bob .* look opposed"):
        small(Dilemma, 160)
    small(Dilemma, 160, **{"env.rewards": "sum"})
    with pytest.raises(UserError, match="no rival teams"):
        score("run", opponent="random")
    Path("run").rename("helpers")
    small(Dilemma, 960, **RIVALS)
    assert score("run@latest")["team_returns"] == pytest.approx({"left": -4, "right": -4}, abs=0.4)
    capsys.readouterr()
    cli.main(["eval", "run@latest", "policy.eval.temperature=0", "--opponent", "helpers", "--json", "--episodes", "40"])
    (row,) = json.loads(capsys.readouterr().out)["tasks"].values()
    assert list(row["team_returns"]) == ["left", "right"] and min(row["team_returns"].values()) > 0.5  # at most 2
    assert len(row["returns"]) == 40 and row["win_rate"] > 0.9 and row["loss_rate"] == 0
    assert score("run@latest", opponent="random")["return_mean"] == pytest.approx(0, abs=1.2)


def test_rewards_that_look_opposed_only_in_training_stop_it(monkeypatch):
    monkeypatch.setattr("lzero_marl.tasks.adapters.surveying.payment_of", lambda *_: {})
    with pytest.raises(UserError, match=r"The rewards of ann and bob .* look opposed"):
        small(Dilemma, 160)
    assert Path("run/ckpt/ckpt_latest.pth.tar").exists()


@pytest.mark.parametrize("source", ["own", "gym:CartPole-v1", "tiny:recall"])
def test_a_batch_of_environments_acts_as_each_would_alone(source):
    rng = np.random.default_rng(0)
    make, draw = {
        "own": (Cues, lambda: {name: 1000 * rng.random(3) for name in ("ann", "bob")[: rng.integers(3)]}),
        "gym:CartPole-v1": (source, lambda: rng.normal(size=4)),
        "tiny:recall": (source, lambda: rng.normal(size=(2, 4))),
    }[source]
    small(make, 24, **{"env.frames": 2})
    together, *alone = (Agent.load("run@latest", settings=GREEDY) for _ in range(6))
    for step in range(4):
        batch = [draw() for _ in alone]
        if step == 2:
            together.reset(env=1), alone[1].reset()
        assert together.act(batch) == [
            agent.act(observations) for agent, observations in zip(alone, batch, strict=True)
        ]
        for ours, agent in zip(together.explain(), alone, strict=True):
            assert_allclose(*([each["value"] for each in why.values()] for why in (ours, agent.explain())), atol=1e-4)


@pytest.mark.long
def test_the_tutorial_runs(monkeypatch, capsys):
    folder = Path(__file__).parents[1] / "examples/tutorial"
    monkeypatch.syspath_prepend(folder)
    main = runpy.run_path(str(folder / "pipeline.py"))["main"]
    main.__globals__.update(STEPS=256, EPISODES=10, UPDATES=4)
    main(Path("tutorial"))
    assert "Two robots that learned from the data" in capsys.readouterr().out and Path("tutorial/cans.gif").exists()
    assert data_info("tutorial/data")["episodes"] == 10
