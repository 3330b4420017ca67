"""A run that stops, however it stops, goes on to the same end."""

import errno
import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import tiny
from lzero_marl import UserError, train
from lzero_marl.model import checkpoint
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.worker import evaluator

pytestmark = pytest.mark.xdist_group("resume")  # so that the unbroken run is made once
LBF = tiny.config(
    ["Foraging-5x5-2p-1f-v3", "Foraging-5x5-3p-1f-v3"],
    "sf_efficientzero",
    112,
    env__collector_env_num=3,
    env__evaluator_env_num=2,
    env__n_evaluator_episode=2,
    policy__eval__eval_freq=40,
    policy__learn__lr_schedule="cosine",
    policy__learn__lr_decay_iters=100,
    policy__collect__segment_steps=20,
    policy__other__replay_buffer__capacity=500,
    run__log_iters=8,
    run__save_seconds=0.2,
    run__threads=2,
)


def comparable(value):
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items() if name not in ("config", "journal", "seconds")}
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return value.numpy().tobytes() if torch.is_tensor(value) else value


def state(folder, name="latest"):
    return comparable(torch.load(Path(folder, "ckpt", f"ckpt_{name}.pth.tar"), weights_only=True))


def contents(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(LBF, out=tmp_path_factory.mktemp("unbroken"))


def start(*settings):
    """The command line, in a process group of its own, once it is well into training."""
    Path("lbf.yaml").write_text(yaml.safe_dump(LBF))
    command = [sys.executable, "-m", "lzero_marl", "train", "lbf.yaml", "--out", "run", *settings]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    metrics, deadline = Path("run/metrics.jsonl"), time.monotonic() + 120
    while not (metrics.exists() and metrics.read_text().count('"train"') >= 6):
        assert process.poll() is None and time.monotonic() < deadline, process.communicate()[1]
        time.sleep(0.01)
    return process


@pytest.mark.parametrize(
    ("number", "code", "manager"),
    [
        (signal.SIGINT, 130, "base"),
        (signal.SIGTERM, 143, "subprocess"),
        (signal.SIGKILL, -9, "subprocess"),
    ],
)
@pytest.mark.long
def test_a_killed_run_ends_like_an_unbroken_one(unbroken, number, code, manager):
    process = start(f"env.manager.type={manager}")
    (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
    _, errors = process.communicate(timeout=60)  # returns only once every worker has closed the pipe
    assert process.returncode == code and "Traceback" not in errors
    assert state("run")["last_iter"] < 112
    train("lbf.yaml", out="run")
    assert state("run") == state(unbroken)
    assert state("run", "best") == state(unbroken, "best")
    assert comparable(read_metrics(Path("run/metrics.jsonl"))) == comparable(read_metrics(unbroken / "metrics.jsonl"))


def test_a_larger_budget_and_other_threads_continue_the_same_run(unbroken):
    train(LBF, out="run", max_train_iter=21, note="first", tags=["a"])  # in the middle of a round
    train(LBF, out="run", max_env_step=400, tags=["b"], settings={"run.threads": 1})
    train(LBF, out="run")
    assert state("run") == state(unbroken)
    saved = yaml.safe_load(Path("run/config.yaml").read_text())["run"]
    assert (saved["note"], saved["tags"]) == ("first", ["a", "b"])


def test_another_seed_is_another_run():
    one, other = (state(train(LBF, out=f"run{seed}", seed=seed, max_train_iter=8))["model"] for seed in (0, 1))
    assert one != other


def test_a_live_run_refuses_a_second_process():
    process = start("max_train_iter=100000")
    try:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        before = contents("run")
        with pytest.raises(UserError, match="Another process is training in run"):
            train("lbf.yaml", out="run", note="mine now")
        assert contents("run") == before
    finally:
        process.kill()
        process.communicate()


def test_a_folder_that_does_not_fit_is_left_untouched(unbroken):
    before = contents(unbroken)
    with pytest.raises(UserError, match=r"policy.discount is 0.9\d* there and 0.5 here"):
        train(LBF, out=unbroken, settings={"policy.discount": 0.5})
    assert contents(unbroken) == before
    Path("thesis.tex").write_text("years of work")
    with pytest.raises(UserError, match="is not a run folder"):
        train(LBF, out=".")
    assert os.listdir() == ["thesis.tex"]


def test_a_damaged_or_missing_checkpoint_is_never_a_fresh_start():
    latest = train(LBF, out="run", max_train_iter=1) / "ckpt/ckpt_latest.pth.tar"
    latest.write_bytes(latest.read_bytes()[:-100])
    before = contents("run")
    with pytest.raises(UserError, match="is damaged"):
        train(LBF, out="run")
    assert contents("run") == before
    latest.unlink()
    with pytest.raises(UserError, match="is missing"):
        train(LBF, out="run")
    with pytest.raises(UserError, match="no run folder or checkpoint at nowhere"):
        train(LBF, out="other", init="nowhere")
    assert not Path("other").exists()


def test_the_best_checkpoint_survives_a_resume(monkeypatch):
    returns = iter([1, 5, 2])
    monkeypatch.setattr(evaluator, "scores", lambda *_: {"returns": [r := next(returns)], "return_mean": r})
    for budget in (8, 16):
        train(tiny.config(["tiny:delay"], updates=budget, policy__eval={"eval_freq": 8, "temperature": 1}), out="run")
    assert [row["return_mean"] for row in read_metrics(Path("run/metrics.jsonl")) if "task" in row] == [1, 5, 2]
    assert (state("run", "best")["score"], state("run", "best")["last_iter"]) == (5, 8)


@pytest.mark.parametrize(
    ("later", "imitate", "best_iter"), [([-1, 99], None, 8), ([60, 38], None, 16), ([60, 38], "random", 8)]
)
def test_a_later_checkpoint_ties_only_if_its_paired_episodes_do(monkeypatch, later, imitate, best_iter):
    untrained = [] if imitate else [[0, 0]]
    returns = iter([*untrained, [0, 100], later])
    monkeypatch.setattr(evaluator, "scores", lambda *_: {"returns": (r := next(returns)), "return_mean": np.mean(r)})
    for budget in (8, 16):
        config = tiny.config(["tiny:delay"], updates=budget, policy__eval={"eval_freq": 8, "temperature": 1})
        train(config, out="run", imitate=imitate, settings={"policy.collect.imitation_steps": 1} if imitate else {})
    assert state("run", "best")["last_iter"] == best_iter


def test_an_environment_that_cannot_be_restored_resumes_with_new_episodes(capsys):
    for budget in (8, 16):
        train(tiny.config(["tiny:drift"], updates=budget), out="run")
    assert "8 unfinished episodes did not replay the same" in capsys.readouterr().err
    assert state("run")["last_iter"] == 16


def test_a_failed_or_killed_save_leaves_the_previous_checkpoint(unbroken):
    path, good = Path("ckpt.pth.tar"), (unbroken / "ckpt/ckpt_best.pth.tar").read_bytes()
    path.write_bytes(good)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))  # to the writer, a disk that fills up
    try:
        with pytest.raises(UserError, match=f"Cannot write ckpt.pth.tar: {os.strerror(errno.EFBIG)}"):
            checkpoint.save(path, {"model": torch.zeros(10**6)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir() == [path.name]
    code = (
        "import os, pathlib\nfrom lzero_marl.utils.files import replacing\n"
        f"with replacing(pathlib.Path({json.dumps(path.name)})) as p: p.write_text('half'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    assert path.read_bytes() == good
