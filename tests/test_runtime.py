"""DI-engine's own pipeline, its env managers, and what a run does when its environment goes wrong."""

import multiprocessing
import signal
from pathlib import Path
from typing import get_args

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tiny
from lzero_marl import Agent, UserError, make_configs, train
from lzero_marl.config import Config, PolicyType
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.envs.runtime import quiet
from lzero_marl.model import checkpoint
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.utils.seeds import episode_seed
from test_resume import state

with quiet():
    from ding.entry import serial_pipeline

managers = pytest.mark.parametrize("manager", ["base", "subprocess"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("policy", get_args(PolicyType))
def test_the_unmodified_serial_pipeline_trains_a_zoo_config(policy):
    from zoo.lbf.config.lbf_sf_mz_config import create_config, main_config

    main, create = make_configs({"env.tasks": "x"})
    main.update(main_config), create.update(create_config)
    create.policy = {**create.policy, "type": policy}
    main.env = {**main.env, "n_evaluator_episode": 1, "collector_env_num": 2, "tasks": ["Foraging-5x5-2p-1f-v3"]}
    serial_pipeline((main, create), seed=3, max_train_iter=16)
    best, latest = (checkpoint.load(Path(main.exp_name, f"ckpt/ckpt_{name}.pth.tar")) for name in ("best", "latest"))
    assert (latest.config.policy.type, latest.config.seed, latest.state["last_iter"]) == (policy, 3, 16)
    assert not torch.equal(
        best.state["model"]["prediction.query.weight"], latest.state["model"]["prediction.query.weight"]
    )
    assert len(eval_policy(main.exp_name, episodes=1)["tasks"]) == 3
    assert len(Agent.load(latest.path).act([[2, 2, 1, 0, 0, 1, 4, 4, 1]] * 2)) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.learns
@pytest.mark.long
def test_the_serial_pipeline_learns_in_subprocesses_and_refuses_a_misspelt_key():
    main, create = make_configs(
        tiny.config(["tiny:delay:1"], env__manager__type="subprocess", env__collector_env_num=2)
    )
    try:
        serial_pipeline((main, create), seed=Config().seed, max_train_iter=300)
    finally:
        for child in multiprocessing.active_children():  # DI-engine's pipeline leaves its workers running
            child.kill()
    scores = eval_policy(f"{main.exp_name}@latest", settings={"policy.eval.temperature": 0})
    assert scores["tasks"]["tiny:delay:1"]["return_mean"] > 0.95
    main.policy.learn.batch_teems, create.env_manager.type = 3, "base"
    with pytest.raises(UserError, match=r"Did you mean 'policy\.learn\.batch_teams'"):
        serial_pipeline((main, create), seed=0, max_train_iter=1)


@pytest.mark.filterwarnings("ignore")
def test_the_pipeline_ends_with_the_weights_that_train_does():
    """On the user's own environment, and with schedules that follow the budget which only the pipeline is told."""
    config = tiny.config(["parallel:Cues"], updates=None, policy__learn__lr_decay_iters=None)
    config["policy"]["collect"]["epsilon_decay_steps"] = None
    config["policy"]["other"] = {"replay_buffer": {"priority_exponent": 0}}  # `train` draws a round's batches at once
    serial_pipeline(make_configs(config | {"exp_name": "theirs"}), seed=3, max_env_step=192)
    theirs, ours = (state(run) for run in ("theirs", train(config, out="ours", seed=3, max_env_step=192)))
    assert theirs["last_iter"] == 48 and theirs["model"] == ours["model"]


@pytest.mark.replay
def test_a_run_folder(lbf_run):
    names = {str(path.relative_to(lbf_run)) for path in lbf_run.rglob("*")}
    assert {"config.yaml", "metrics.jsonl", "curves.png", "replay.gif", "ckpt/ckpt_best.pth.tar"} < names
    assert {name for name in names if "iteration" in name} == {f"ckpt/iteration_{n}.pth.tar" for n in (10, 20)}
    assert checkpoint.load(lbf_run / "ckpt/iteration_10.pth.tar").state["last_iter"] == 10
    rows = read_metrics(lbf_run / "metrics.jsonl")
    assert {"kind", "task", "env_step", "train_iter", "seconds", "return_mean"} <= rows[0].keys()
    events = EventAccumulator(str(lbf_run / "tensorboard")).Reload()
    for name in ("policy_loss", "value_loss", "reward_loss", "consistency_loss", "grad_norm", "value", "target_value"):
        assert events.Scalars(f"train/{name}")[-1].value == pytest.approx(rows[-1][name])
    assert len(events.Scalars("eval/Foraging-5x5-4p-2f-coop-v3/return_mean")) == 3
    assert load_config(lbf_run / "config.yaml") == checkpoint.load(lbf_run / "ckpt/ckpt_latest.pth.tar").config


def test_init_takes_the_weights_for_another_team_size(lbf_run):
    settings = {"env": {"tasks": ["Foraging-7x7-5p-1f-v3"], "eval_tasks": [], "n_evaluator_episode": 1}}
    settings |= {"policy.eval.final_episodes": 0, "policy.learn.learning_rate": 1e-9}
    train("lbf_sf_mz", out="run", init=f"{lbf_run}@10", max_train_iter=1, settings=settings)
    old, new = (
        checkpoint.load(p).state for p in (lbf_run / "ckpt/iteration_10.pth.tar", Path("run/ckpt/ckpt_best.pth.tar"))
    )
    torch.testing.assert_close(new["model"]["encoder.project.weight"], old["model"]["encoder.project.weight"])
    with pytest.raises(UserError, match="has the features"):
        train("lbf_mz", out="scalar", init=lbf_run)
    with pytest.raises(UserError, match="do not fit this model"):
        train("lbf_sf_mz", out="wide", init=lbf_run, settings={"policy.model.hidden_size": 7})


@pytest.mark.learns
def test_a_stop_value_ends_the_run():
    train(tiny.config(["tiny:delay:1"], updates=1000, env__stop_value=0.9, policy__eval__eval_freq=40), out="run")
    returns = [row["return_mean"] for row in read_metrics(Path("run/metrics.jsonl")) if row["kind"] == "eval"]
    assert max(returns[:-1]) < 0.9 <= returns[-1]


@managers
def test_exactly_the_episodes_asked_for_are_played_whatever_their_length(manager):
    train(tiny.config(["tiny:length"], updates=1), out="run")

    def returns(episodes, envs):
        settings = {"env.evaluator_env_num": envs, "env.manager.type": manager}
        return eval_policy("run", episodes=episodes, settings=settings)["tasks"]["tiny:length"]["returns"]

    one_by_one = returns(7, 1)
    assert set(one_by_one) == {1, 9}
    assert (returns(7, 3), returns(1, 3)) == (one_by_one, one_by_one[:1])


def test_evaluation_never_sees_a_training_seed(monkeypatch):
    seeds, reset = [], tiny.Game.reset
    monkeypatch.setattr(tiny.Game, "reset", lambda game, seed: seeds.append(seed) or reset(game, seed))
    train(tiny.config(["tiny:delay"], updates=40), out="run")
    training = {episode_seed("training", 0, i) for i in range(1000)}
    assert len(training & set(seeds)) > 50
    spans = {use: [episode_seed(use, s, i) for s in range(30) for i in (0, 2**40)] for use in ("test", "validation")}
    assert max(spans["test"]) < min(spans["validation"]) and max(spans["validation"]) < 2**29 <= min(training)
    seeds.clear()
    eval_policy("run", episodes=50)
    assert len(set(seeds)) == 50 and max(seeds) < 2**28


@managers
def test_an_environment_that_raises_shows_its_traceback_and_leaves_no_process(manager, monkeypatch):
    monkeypatch.setenv("TINY_FAULT", "raise"), monkeypatch.setenv("TINY_AFTER", "20")
    with pytest.raises(Exception, match="the gears are jammed") as caught:
        train(tiny.config(["tiny:broken"], env__manager__type=manager), out="run")
    assert "tiny.py" in str(caught.getrepr(style="native"))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("fault", "manager", "message"),
    [
        ("observation", "base", "^An observation of tiny:broken holds a NaN"),
        ("reward", "base", "^A reward of tiny:broken is NaN"),
        ("reward", "subprocess", "^A reward of tiny:broken is NaN"),
    ],
)
def test_a_nan_is_named_and_the_last_checkpoint_stays_good(fault, manager, message, monkeypatch):
    monkeypatch.setenv("TINY_FAULT", fault), monkeypatch.setenv("TINY_AFTER", "20")
    with pytest.raises(UserError, match=message):
        train(tiny.config(["tiny:broken"], run__save_seconds=0, env__manager__type=manager), out="run")
    assert checkpoint.load(Path("run/ckpt/ckpt_latest.pth.tar")).state["last_iter"] > 0


def test_ctrl_c_inside_an_environment_is_still_an_interrupt(monkeypatch):
    train(tiny.config(["tiny:broken"], updates=1), out="run")
    monkeypatch.setenv("TINY_FAULT", "interrupt")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            eval_policy("run")
    finally:
        signal.signal(signal.SIGINT, previous)
