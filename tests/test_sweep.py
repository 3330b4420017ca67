"""Experiment files, and sweeps without Ray."""

import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

import tiny
from lzero_marl import UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import sweep
from lzero_marl.entry.sweeps.experiments import read_trials
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.trials import read_status, write_status

CLEAN = """
compare:
  run: {grid_search: [lbf_mz, lbf_ez]}
  seeds: [0, 1]
  stop: {env_step: 50000, return_mean: 0.9}
  config:
    env:
      tasks: [{grid_search: [Foraging-8x8-2p-2f-coop-v3, cn-2]}]
    policy:
      learn:
        learning_rate: 0.003
"""


def trials(text):
    Path("sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_trials(Path("sweep.yaml"))


def run(experiments, out="out"):
    Path("tiny.yaml").write_text(yaml.safe_dump(tiny.config(["tiny:delay"], updates=16)))
    Path("sweep.yaml").write_text(yaml.safe_dump({name: {"run": "tiny.yaml"} | e for name, e in experiments.items()}))
    return {
        str(path.relative_to(Path(out).resolve())): error
        for path, error in sweep("sweep.yaml", out=out, local=True).items()
    }


def weights(folder, which="latest"):
    return [w.tolist() for w in torch.load(f"{folder}/ckpt/ckpt_{which}.pth.tar")["model"].values()]


def test_a_grid_gives_every_combination():
    found = trials(CLEAN)
    assert len(found) == 8 and str(found[-1].path) == "compare/run=lbf_ez,env.tasks.0=cn-2/seed1"
    last = found[-1].config
    assert (last.policy.type, last.env.tasks, last.seed) == ("ma_efficientzero", ["cn-2"], 1)
    assert (last.max_env_step, last.env.stop_value, last.policy.learn.learning_rate) == (50_000, 0.9, 0.003)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.003", "3e-3").replace("50000", "50_000"),
        CLEAN.replace("50000", "5e4"),
        CLEAN.replace("env:\n      ", "env.").replace("policy:\n      learn:\n        ", "policy.learn."),
    ],
)
def test_yaml_as_people_save_it(saved):
    assert trials(saved) == trials(CLEAN)


BOMB = "a: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
WIDE = "a:\n  run: lbf_mz\n  config:\n" + "".join(f"    k{i}: {{grid_search: [1, 2]}}\n" for i in range(200))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "  seeds: [2]", "line 12.*'seeds' appears twice"),
        (CLEAN + "    policy.learn.learning_rate: 1", "line 12.*'policy.learn.learning_rate' appears twice"),
        (CLEAN.replace("  seeds", "\tseeds"), "line 4.*a tab"),
        ("a: !!python/object/apply:os.mkdir [out]", "line 1.*constructor"),
        (BOMB, "more than 100,000 values"),
        ("a: &a {config: *a}", "more than 100,000 values"),
        (CLEAN + "#" * 2**20, "larger than the limit"),
        (WIDE, "limit of 2,000 trials"),
        (
            CLEAN.replace("learning_rate", "learning_rat"),
            "experiment compare.*Did you mean 'policy.learn.learning_rate'",
        ),
        (CLEAN.replace("cn-2", "cn-1"), "trial compare/run=lbf_mz,env.tasks.0=cn-1/seed0.*impossible"),
        (CLEAN.replace("env_step", "env_steps"), "Did you mean 'env_step'"),
        (CLEAN.replace("seeds", "seed"), "Did you mean 'seeds'"),
        (CLEAN.replace("[0, 1]", "3"), "seeds must be a list"),
        (CLEAN.replace("[0, 1]", "[0, 0]"), "seed0 twice"),
        (CLEAN.replace("[lbf_mz, lbf_ez]", "[]"), "at least one value"),
        ("a: {run: lbf_mz, init: a}", "init goes in a circle"),
        ("a: {run: lbf_mz, init: nowhere}", "no run folder or checkpoint at nowhere"),
        ("a: {run: lbf_mz}\nb: {run: lbf_mz, init: a, seeds: [1]}", "but 0 have the seed 1"),
        ("a: {run: lbf_mz, resources: {cpu: 1.5}}", "whole number, or below 1"),
        ("a: {run: navigation_sf_offline}", "cn-2"),
        ("run: lbf_mz", "must be a mapping with the keys"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_file_is_refused_before_any_trial_starts(text, words):
    Path("sweep.yaml").write_text(text)
    with pytest.raises(UserError, match=words):
        sweep("sweep.yaml", out="out", local=True)
    assert not Path("out").exists()


def test_no_name_leaves_the_sweeps_folder():
    names = ["../up", "/root", "..", "a b", "a?b", "x" * 300]
    paths = [trial.path for trial in trials(yaml.safe_dump({name: {"run": "lbf_mz"} for name in names}))]
    assert len(set(paths)) == 6 and all(len(p.parts) == 2 and p.parts[0][0] != "." and len(str(p)) < 120 for p in paths)


def test_a_trial_is_the_same_run_as_train_and_a_second_sweep_finishes_the_rest():
    assert run({"a": {"seeds": [3]}}) == {"a/seed3": ""}
    assert weights("out/a/seed3") == weights(train("tiny.yaml", out="alone", seed=3))
    written = Path("out/a/seed3/config.yaml").stat().st_mtime_ns
    assert run({"a": {"seeds": [3, 4]}}) == {"a/seed3": "", "a/seed4": ""}
    assert Path("out/a/seed3/config.yaml").stat().st_mtime_ns == written
    run({"a": {"seeds": [3], "stop": {"train_iter": 24}}})
    assert weights("out/a/seed3") == weights(train("tiny.yaml", out="alone", seed=3, max_train_iter=24))
    with pytest.raises(UserError, match="holds a different run"):
        run({"a": {"seeds": [3], "config": {"policy.discount": 0.5}}})


def test_init_is_seed_for_seed_or_all_from_one():
    still = {"seeds": [0, 1], "config": {"policy.learn.learning_rate": 1e-30}, "stop": {"train_iter": 1}}
    plan = {"each": still | {"init": "shared"}, "all": still | {"init": {"experiment": "shared", "seed": 1}}}
    assert not any(run(plan | {"shared": {"seeds": [0, 1]}}).values())
    first = {
        name: weights(f"out/{name}", "best")[-1] for name in ("shared/seed0", "shared/seed1", "each/seed0", "all/seed0")
    }
    assert first["each/seed0"] == first["shared/seed0"] != first["shared/seed1"] == first["all/seed0"]
    Path("out").rename("moved")
    plan["each"]["stop"] = {"train_iter": 2}
    assert not any(run(plan | {"shared": {"seeds": [0, 1]}}, "moved").values())


@pytest.mark.parametrize("has_record", [True, False])  # format 2 kept none of a trial's source
def test_children_and_their_children_follow_a_parent_that_trained_further(has_record, capsys):
    quick = {"config": {"env.n_evaluator_episode": 0}, "stop": {"train_iter": 4}}
    plan = {"a": quick, "b": quick | {"init": "a"}, "c": quick | {"init": "b"}}
    run(plan)
    old = weights("out/c/seed0")
    for folder in () if has_record else Path("out").glob("*/seed0"):
        write_status(folder, replace(read_status(folder), source=""))
    plan["a"] = quick | {"stop": {"train_iter": 12}}
    run(plan), run(plan, "fresh")
    assert weights("out/c/seed0") == weights("fresh/c/seed0") != old == weights("out/.stale/c/seed0-1")
    capsys.readouterr(), run(plan)
    assert "0 to run, and 3 already finished" in capsys.readouterr().err


def test_a_trial_follows_a_run_outside_the_sweep():
    quick, found = tiny.config(["tiny:delay"], env__n_evaluator_episode=0), []
    for updates in (4, 12):
        train(quick, out="source", max_train_iter=updates)
        run({"a": {"init": "source"}})
        found.append(weights("out/a/seed0"))
    assert found[0] != found[1]


def test_a_failure_stops_only_what_starts_from_it(capsys):
    broken = {"config": {"env.tasks": ["parallel:Breaks"]}, "stop": {"train_iter": 200}}
    errors = run({"bad": broken, "child": broken | {"init": "bad"}, "good": {}})
    assert "the wheels came off" in errors["bad/seed0"] and errors["good/seed0"] == ""
    assert errors["child/seed0"] == "It starts from bad/seed0, which failed."
    assert read_status(Path("out/child/seed0")).status == "failed"
    with pytest.raises(SystemExit, match="1"):
        main(["sweep", "sweep.yaml", "--out", "out", "--local"])
    assert "1 of 3 trials are finished" in capsys.readouterr().out


def test_a_budget_in_seconds():
    start = time.monotonic()
    run({"a": {"stop": {"seconds": 0.5, "train_iter": 10**9, "env_step": 10**9}}})
    assert 0.5 <= read_metrics(Path("out/a/seed0/metrics.jsonl"))[-1]["seconds"] < time.monotonic() - start
