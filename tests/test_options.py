"""Memory, the global state, unshared weights and the novelty bonus."""

from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.agent.loading import load_planner
from lzero_marl.agent.perception import past_of
from lzero_marl.buffer import Record
from lzero_marl.entry import diagnose, eval_policy
from lzero_marl.runs.metrics import read_metrics
from test_resume import state

GREEDY = {"policy.eval.temperature": 0}
MEMORY, UNSHARED = {"policy.model.recurrent": True}, {"policy.model.shared": False}
NOVELTY, STATE = {"policy.learn.novelty_weight": 0.5}, {"env.global_state": True}
JOINT = {"policy.search.coordinated": True}
FORAGING = "Foraging-2s-5x5-2p-1f-v3"


def score(task, run="run@latest"):
    return eval_policy(run, tasks=task, episodes=300, settings=GREEDY)["tasks"][task]["return_mean"]


@pytest.mark.learns
@pytest.mark.long
def test_a_recurrent_state_keeps_a_cue_for_six_steps():
    until_right = {"env.stop_value": 1, "env.n_evaluator_episode": 32, "policy.eval.eval_freq": 40}
    until_right["policy.search.num_simulations"] = 5  # in play too, or it may stop just short of being right there
    config = tiny.config(["tiny:wait:1"], "ma_muzero", 800, policy__learn__behaviour_temperature=0.3)
    train(config, out="run", settings=MEMORY | until_right)
    assert score("tiny:wait:1") > 0.95
    agent = Agent.load("run@latest", settings=GREEDY)
    assert agent._actor.planner.fused and agent._actor.planner.native_encoder
    for cue in (0, 1, 2, 0):
        agent.reset()
        answers = [agent.act([row]) for row in [np.eye(4)[cue], *[np.zeros(4)] * 5, np.eye(4)[3]]]
        assert answers[-1] == (cue,)


@pytest.mark.learns
@pytest.mark.parametrize("policy", ["ma_sampled_efficientzero", "ma_q"])
def test_unshared_weights_let_agents_that_see_the_same_act_differently(policy):
    train(tiny.config(["tiny:differ"], policy, 160), out="run", settings=UNSHARED)
    assert score("tiny:differ") == 1  # greedy agents that share their weights score 0, and random ones 1/9
    agent = Agent.load("run@latest", settings=GREEDY)
    assert agent.act(np.ones((2, 4))) == (0, 2) and agent.act({1: np.ones(4)}) == {1: 2}
    if policy != "ma_q":
        agent.act({1: np.ones(4), 0: np.ones(4)})
        assert {name: reasons["plan"][0] for name, reasons in agent.explain().items()} == {0: "a", 1: "c"}
    with pytest.raises(UserError, match="weights only for the agents 0, 1, and tiny:differ:3 also has 2"):
        eval_policy("run", tasks="tiny:differ:3")


@pytest.mark.learns
@pytest.mark.long
def test_the_critic_learns_what_only_the_global_state_shows():
    train(tiny.config(["tiny:hidden:1"], updates=320), out="run", settings=STATE)
    last = [row for row in read_metrics(Path("run/metrics.jsonl")) if row["kind"] == "train"][-1]
    assert last["critic_loss"] < 0.02 * last["value_loss"]


@pytest.mark.learns
@pytest.mark.long
def test_the_mixer_learns_what_only_the_global_state_shows():
    errors = []
    for settings in ({}, STATE):
        run = train(tiny.config(["tiny:hidden:2"], "ma_q", 200), out=f"run{len(errors)}", settings=settings)
        errors.append([row for row in read_metrics(run / "metrics.jsonl") if row["kind"] == "train"][-1]["value_error"])
    assert errors[0] > 0.4 and errors[1] < 0.1  # a coin is worth 0 or 1


@pytest.mark.learns
@pytest.mark.parametrize("policy", ["ma_muzero", "ma_q"])
def test_novelty_favours_the_unseen_and_is_in_no_return(policy):
    returns = []
    callback = lambda event: event.kind == "episode" and returns.append(event.values["return"])  # noqa: E731
    stop = lambda event: event.train_iter == 104 and event.stop()  # noqa: E731
    train(tiny.config(["tiny:wait:1"], policy, 400), out="run", settings=NOVELTY, callbacks=[callback, stop])
    assert set(returns) == {0, 1}
    model = load_planner("run@latest", {})[0].model
    rows = torch.tensor([[[0.0, 0, 0, 0]], [[1, 1, 1, 1]]])
    usual, unseen = model.novelty.bonus(model.inputs(rows), torch.ones(2, 1, dtype=torch.bool)).tolist()
    assert usual == 0 and unseen == pytest.approx(
        1 - 104 / 200
    )  # it fades over half of the budget, whatever the rate does


@pytest.mark.parametrize(("policy", "team"), [("ma_efficientzero", UNSHARED), ("ma_q", UNSHARED), ("ma_muzero", JOINT)])
def test_all_the_options_together_resume_exactly(policy, team):
    config = tiny.config([FORAGING], policy, 24, env__collector_env_num=3, env__n_evaluator_episode=0, run__threads=2)
    settings = MEMORY | team | NOVELTY | STATE
    settings |= {"policy.collect.segment_steps": 7, "policy.other.replay_buffer.capacity": 120}
    train(config, out="whole", settings=settings)
    for updates in (12, 24):
        train(config, out="broken", settings=settings | {"run.threads": 1}, max_train_iter=updates)
    assert state("broken") == state("whole")
    if policy != "ma_q":
        assert len(diagnose("whole", episodes=2, positions=1, rollouts=1)["value_error"]) == 7
    train(config, out="plain", init="whole", settings=MEMORY | team, max_train_iter=8)  # without the aids


@pytest.mark.parametrize("policy", ["sf_muzero", "sf_q"])
def test_in_a_staged_run_the_aids_serve_fine_tuning_alone(policy):
    stages = {"stages": ["collect", "offline", "online"], "data": {"quality": "random", "episodes": 8}}
    config = tiny.config(["tiny:hidden"], policy, 8, env__n_evaluator_episode=0)
    train(config, out="run", settings=STATE | NOVELTY | stages)
    offline, online = ({name.split(".")[0] for name in state(f"run/{s}")["model"]} for s in ("offline", "online"))
    assert online - offline >= {"novelty", "state_encoder"}
    assert read_metrics(Path("run/online/metrics.jsonl"))[-1]["novelty_loss"] > 0


def test_a_memory_is_the_same_step_by_step_and_in_one_pass():
    train(tiny.config([FORAGING], updates=16, env__n_evaluator_episode=0), out="run", settings=MEMORY)
    agent = Agent.load("run")
    model, task = agent._actor.planner.model, agent._task
    simulator, views, played = task.simulator(), [], [np.array([-1, -1])]
    observations = simulator.reset(0)
    for _ in range(9):
        views.append(task.observe(task.flatten(observations)))
        played.append(np.array(agent.act(observations)))
        observations = simulator.step(played[-1]).observations
    entities, present, _ = (np.stack(column, 1) for column in zip(*views, strict=True))
    steps = Record(entities=entities, present=present, previous=np.stack(played[:-1], 1), acting=np.ones((2, 9), bool))
    whole = model.recurrence(past_of(model, steps.plus(recalled=np.zeros((2, 1, 32), np.float32))))[:, -1].detach()
    assert whole.abs().max() > 0.01
    np.testing.assert_allclose(agent._actor.perception.recalled(0), whole, atol=1e-5)


@pytest.mark.learns
@pytest.mark.long
def test_a_memory_is_learned_from_recorded_episodes_and_resumes():
    config = tiny.config(["tiny:recall:1"], updates=480)
    settings = MEMORY | {"stages": ["collect", "offline"], "data": {"quality": "random", "episodes": 300}}
    settings |= {"offline": {"learning_rate": 4e-3}, "policy.learn.burn_in": 2}
    train(config, out="run", settings=settings, max_train_iter=24)
    train(config, out="run", settings=settings)
    assert Agent.load("run")._actor.planner.model.spec.frames == 1 and score("tiny:recall:1") > 0.95


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (UNSHARED | {"policy.search.coordinated": True}, "shared=false cannot be combined with policy.search.coord"),
        (STATE | {"policy": {"type": "ma_q", "q.mixer": "vdn"}}, "cannot be combined with policy.q.mixer=vdn"),
        (STATE, "tiny:delay has no global state"),
        (STATE | {"env.tasks": ["Foraging-5x5-2p-1f-v3", "Foraging-5x5-3p-1f-v3"]}, "needs states of one size"),
        (MEMORY | {"population.size": 2}, "population.size above 1 cannot be combined with policy.model.recurrent"),
        ({"population.size": 2, "policy.type": "ma_q"}, "cannot be combined with a model-free policy.type"),
        ({"population": {"size": 2, "mode": "curiosity", "bisector": True}}, "with population.mode=curiosity"),
    ],
)
def test_what_cannot_be_combined_is_refused_before_training(settings, message):
    with pytest.raises(UserError, match=message):
        train(tiny.config(["tiny:delay"]), out="run", settings=settings)
    assert not Path("run").exists()
