"""DI-engine's own settings are honoured, refused or warned of, by name. And its own `eval` plays our policy."""

import re
import time
import warnings
from operator import attrgetter
from pathlib import Path

import pytest

import tiny
from lzero_marl import Agent, UserError, make_configs, train
from lzero_marl.config.files import merged
from lzero_marl.entry.catalog import load_config
from lzero_marl.entry.single_run import completed
from lzero_marl.envs.runtime import compile_config, quiet
from lzero_marl.extend import ALGORITHMS, TeamModel
from lzero_marl.tasks.fitting import spec_for
from parallel import Cues
from test_extending import doubled

with quiet():
    import ding.entry

SMALL = tiny.config(["tiny:delay"], updates=16, policy__eval__eval_freq=250)
LEARNER, EVALUATOR = "policy.learn.learner", "policy.eval.evaluator"


def pair(main=None, create=None):
    ours = make_configs(SMALL)
    return merged(ours[0], main or {}), merged(ours[1], create or {})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("theirs", "ours", "value"),
    [
        (f"{LEARNER}.load_path", "run.init", "old.pth.tar"),
        (f"{LEARNER}.hook.load_ckpt_before_run", "run.init", "old.pth.tar"),
        (f"{LEARNER}.hook.log_show_after_iter", "run.log_iters", 7),
        (f"{LEARNER}.hook.save_ckpt_after_iter", "run.checkpoint_iters", 7),
        (f"{EVALUATOR}.eval_freq", "policy.eval.eval_freq", 1000),
        (f"{EVALUATOR}.stop_value", "env.stop_value", 0.0),
        (f"{EVALUATOR}.n_episode", "env.n_evaluator_episode", 7),
        ("env.manager.step_timeout", "env.manager.step_timeout", 7),
        ("env.manager.connect_timeout", "env.manager.connect_timeout", 7),
    ],
)
def test_honoured(theirs, ours, value):
    assert attrgetter(ours)(load_config(pair({theirs: value}))) == value


@pytest.mark.parametrize(
    ("main", "create", "words"),
    [
        ({"policy.on_policy": True}, {}, "policy.on_policy"),
        ({}, {"env.type": "cartpole"}, "create_config.env.type is 'cartpole'"),
        ({}, {"collector.type": "episode"}, "create_config.collector.type is 'episode'"),
        ({}, {"evaluator.type": "interaction"}, "create_config.evaluator.type is 'interaction'"),
        ({}, {"replay_buffer.type": "naive"}, "create_config.replay_buffer.type is 'naive'"),
        ({"policy.other.replay_buffer.type": "naive"}, {}, "replay_buffer.type is 'naive'"),
        ({}, {"reward_model.type": "rnd"}, "create_config.reward_model"),
        ({"policy.multi_gpu": True}, {}, "policy.multi_gpu"),
    ],
)
def test_refused_where_the_result_would_be_wrong(main, create, words, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match=re.escape(words)):
        train(pair(main, create), out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("policy.multi_gpu", True),
        (f"{LEARNER}.hook.mine", {"type": "mine", "position": "after_iter"}),
        (f"{LEARNER}.hook.save_ckpt_after_run", False),
        (f"{LEARNER}.train_iterations", 5),
        ("policy.collect.collector.transform_obs", True),
        (f"{EVALUATOR}.render.render_freq", 10),
        ("policy.other.commander.path_policy", "here"),
        ("env.manager.episode_num", 3),
    ],
)
def test_warned_of_where_it_would_not(name, value):
    with pytest.warns(UserWarning, match=re.escape(f"{name}={value!r}")) as caught:
        assert load_config(pair({name: value})) == load_config(SMALL)
    assert len(caught) == 1


def test_resume_training_is_what_a_folder_does_anyway_and_not_what_a_load_path_does():
    with warnings.catch_warnings(action="error"):
        load_config(pair({"policy.learn.resume_training": True}))
    with pytest.warns(UserWarning, match="resume_training"):
        load_config(pair({"policy.learn.resume_training": True, f"{LEARNER}.load_path": "old.pth.tar"}))


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_compiled_config_is_the_same_config_and_warns_of_nothing(manager):
    values = merged(SMALL, {"env.manager.type": manager})
    main, create = make_configs(values)
    compiled = compile_config(main, auto=True, create_cfg=create, save_cfg=False)
    with warnings.catch_warnings(action="error"):
        assert load_config(compiled) == load_config((main, create)) == load_config(values)


def test_a_step_that_hangs_times_out(monkeypatch):
    monkeypatch.setattr(tiny.Delay, "play", lambda *_: time.sleep(60))
    with pytest.raises(TimeoutError, match=r"tiny:delay took longer than env.manager.step_timeout"):
        train(pair({"env.manager.step_timeout": 0.5}), out="run")


@pytest.mark.learns
@pytest.mark.filterwarnings("ignore")
@pytest.mark.long
def test_ding_entry_eval_scores_a_checkpoint():
    config = tiny.config(["tiny:recall:1", "tiny:recall:2"], "sf_muzero", 400, policy__eval__temperature=0)
    path = train(config, out="run") / "ckpt/ckpt_latest.pth.tar"
    main, create = make_configs(merged(config, {"env.n_evaluator_episode": 24}))
    assert ding.entry.eval((main, create), seed=0, load_path=str(path)) > 0.95  # random: 1/3


@pytest.mark.filterwarnings("ignore")
def test_the_pipeline_runs_the_users_algorithm_and_environment(monkeypatch):
    counts = []

    def sampler(buffer, count, config):
        counts.append(count)
        return buffer.prioritised(count)

    mine = ALGORITHMS["ma_muzero"].variant("mine", model=doubled(), sampler=sampler)
    main, create = make_configs(tiny.config([lambda: Cues()], policy__algorithm=mine))
    ding.entry.serial_pipeline((main, create), seed=0, max_train_iter=8)
    path = f"{main.exp_name}/ckpt/ckpt_latest.pth.tar"
    assert counts == [32] * 8 and 0 < ding.entry.eval((main, create), seed=0, load_path=path) < 4
    main.policy.algorithm = None
    with pytest.raises(UserError, match=r"your own dynamics \(Doubled\)"):
        ding.entry.eval((main, create), seed=0, load_path=path)


@pytest.mark.filterwarnings("ignore")
def test_a_changed_model_given_to_the_pipeline_is_never_rebuilt_as_the_stock_one():
    (config, tasks), (main, create) = completed(load_config(SMALL)), make_configs(SMALL)
    model = TeamModel(spec_for(config, tasks), config.policy)
    model.dynamics.norm.eps = 0.1
    ding.entry.serial_pipeline((main, create), seed=0, model=model, max_train_iter=1)
    with pytest.raises(UserError, match=r"your own dynamics \(Dynamics\).*an Algorithm that builds it"):
        Agent.load(main.exp_name)
