"""Whatever goes wrong around a run, it says what, and nothing is lost."""

import errno
import itertools
import os
import shutil
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import h5py
import pytest
import torch
from tensorboardX.record_writer import RecordWriter

import tiny
from lzero_marl import UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import collect, eval_policy
from lzero_marl.model import checkpoint
from lzero_marl.runs import saved_config
from lzero_marl.runs.metrics import MetricsFile, read_metrics
from lzero_marl.runs.scores import read_scores
from lzero_marl.utils.hangs import within

PLAIN = tiny.config(["tiny:delay"], updates=24, run__log_iters=4)
STAGED = tiny.config(
    ["tiny:fruit"],
    "sf_muzero",
    None,
    max_env_step=96,
    stages=["collect", "pretrain", "offline", "adapt", "online"],
    policy__model__layers=0,
    data={"quality": "random", "episodes": 20},
    pretrain__max_train_iter=2,
    offline__max_train_iter=2,
    adapt__episodes=4,
    online__tasks=["tiny:fruit:3"],
    env__n_evaluator_episode=1,
    policy__learn={"update_per_collect": 1, "batch_teams": 4},
)


def weights(run):
    return {
        name: w.tolist() for name, w in checkpoint.load(Path(run, "ckpt/ckpt_latest.pth.tar")).state["model"].items()
    }


@pytest.mark.long
def test_a_staged_run_survives_a_full_disk_at_each_of_its_files(monkeypatch):
    """The first and the second write of each file fail, once each."""
    written, failed, replace = Counter(), set(), os.replace

    def failing(source, target):
        if (write := (str(target), min(written[str(target)], 1))) not in failed:
            failed.add(write)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written[str(target)] += 1
        replace(source, target)

    wanted, errors = weights(train(STAGED, out="whole", settings={"data.root": "other"})), []
    monkeypatch.setattr(os, "replace", failing)
    while len(errors) == len(failed):
        try:
            assert weights(train(STAGED, out="run")) == wanted
            break
        except UserError as error:
            errors.append(str(error))
    assert len(errors) == len(failed) > 25 and all("No space left" in each and "\n" not in each for each in errors)


@pytest.mark.parametrize("writes", [1, 60])
def test_a_full_disk_under_tensorboard_stops_the_run_and_it_resumes(writes, monkeypatch):
    count, write = itertools.count(), RecordWriter.write

    def filling(writer, data):
        if next(count) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(writer, data)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="Cannot write run/tensorboard: No space left"):
        patch.setattr(RecordWriter, "write", filling)
        train(PLAIN, out="run")
    assert weights(train(PLAIN, out="run")) == weights(train(PLAIN, out="whole"))


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_the_metrics_names_the_file():
    file = MetricsFile(Path("metrics.jsonl"))
    Path("metrics.jsonl").unlink(), Path("metrics.jsonl").symlink_to("/dev/full")
    with pytest.raises(UserError, match=r"Cannot write metrics\.jsonl: No space left"):
        file.write({})


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "tiny:delay raised this in a step"),
        (lambda: time.sleep(9), TimeoutError, "step_timeout"),
    ],
)
def test_an_environment_that_raises_or_hangs_is_saved_first(fault, error, words, monkeypatch):
    steps, play = itertools.count(), tiny.Delay.play
    monkeypatch.setattr("lzero_marl.tasks.vector.HANG_SECONDS", 0.5)
    monkeypatch.setattr(
        tiny.Delay, "play", lambda game, actions: fault() if next(steps) == 110 else play(game, actions)
    )
    with pytest.raises(error, match=words):
        train(PLAIN, out="run")
    assert checkpoint.load(Path("run/ckpt/ckpt_latest.pth.tar")).state["last_iter"] > 0
    assert checkpoint.load(train(PLAIN, out="run") / "ckpt/ckpt_latest.pth.tar").state["last_iter"] == 24


def test_the_command_does_not_hide_the_traceback_of_an_environments_os_error(monkeypatch):
    train(PLAIN, out="run", max_train_iter=1)
    monkeypatch.setattr(tiny.Delay, "play", lambda *_: Path("nowhere").read_text())
    with pytest.raises(FileNotFoundError):
        main(["eval", "run"])


@pytest.mark.parametrize("hang", [lambda: time.sleep(9), lambda: any(False for _ in itertools.count())])
@pytest.mark.parametrize("timeout", [None, 1])
def test_a_hang_is_ended_outside_the_main_thread_too(hang, timeout, monkeypatch):
    steps, play = itertools.count(), tiny.Delay.play
    monkeypatch.setattr("lzero_marl.tasks.vector.HANG_SECONDS", 600 if timeout else 0.5)
    monkeypatch.setattr(tiny.Delay, "play", lambda game, actions: hang() if next(steps) == 110 else play(game, actions))
    monkeypatch.setattr(tiny.TinyTask, "draws_globally", False)  # or the sleeper would wake into a later test's streams
    with ThreadPoolExecutor(1) as thread:
        run = partial(train, PLAIN, out="run", settings={"env.manager.step_timeout": timeout})
        with pytest.raises(TimeoutError, match=r"step of tiny:delay took longer than env\.manager\.step_timeout"):
            thread.submit(run).result()
        assert checkpoint.load(Path("run/ckpt/ckpt_latest.pth.tar")).state["last_iter"] > 0
        assert checkpoint.load(thread.submit(run).result() / "ckpt/ckpt_latest.pth.tar").state["last_iter"] == 24


@pytest.mark.parametrize("in_thread", [False, True])
def test_the_limit_is_on_each_environments_step_and_not_on_all_together(in_thread):
    progress = [time.monotonic()]

    def slow_steps():
        for _ in range(8):
            time.sleep(0.1), progress.append(time.monotonic())
        return "done"

    guarded = partial(within, 0.5, slow_steps, lambda: progress[-1])
    assert (ThreadPoolExecutor(1).submit(guarded).result() if in_thread else guarded()) == "done"


def test_the_thread_that_watches_for_hangs_holds_nothing_afterwards():
    """If it freed a tensor as Python exits, the process would abort."""
    held = weakref.ref(tensor := torch.zeros(1))
    within(5, partial(within, 5, partial(len, tensor)))
    del tensor
    within(5, partial(time.sleep, 0.05))
    assert held() is None


@pytest.mark.replay
def test_a_failing_render_costs_only_the_replay(monkeypatch, capsys):
    monkeypatch.setattr(tiny.Delay, "render", lambda _: 1 / 0)
    with pytest.warns(UserWarning, match="cannot be drawn: ZeroDivisionError"):
        train(PLAIN, out="run", settings={"policy.eval.final_episodes": 2})
    assert "Mean return of the best checkpoint" in capsys.readouterr().out


def test_a_run_with_no_update_says_so(capsys):
    train(PLAIN, out="run", max_env_step=1, settings={"policy.collect.n_sample": 1})
    assert "with no update" in capsys.readouterr().err


def test_damaged_files_of_a_run(capsys):
    run = train(PLAIN, out="run")
    metrics, best = run / "metrics.jsonl", run / "ckpt/ckpt_best.pth.tar"
    rows = read_metrics(metrics)
    for file in (metrics, best):
        file.write_bytes(file.read_bytes()[:-9])
    train(PLAIN, out=run)
    assert "The best from here on takes its place" in capsys.readouterr().err
    assert checkpoint.load(best).state["last_iter"] == 24 and read_metrics(metrics)[: len(rows) - 1] == rows[:-1]

    text = metrics.read_text()
    shutil.rmtree(run / "ckpt")
    with pytest.raises(UserError, match="would erase its metrics"):
        train(PLAIN, out=run)
    assert metrics.read_text() == text
    metrics.write_text("{\n" + text)
    with pytest.raises(UserError, match=r"metrics\.jsonl, line 1, is damaged"):
        read_metrics(metrics)


def test_a_missing_part_is_named_and_no_other_is_touched():
    folder = collect("random", "tiny:delay", "random", 600, out="data")
    (folder / "part_0.h5").unlink()
    parts = {part: part.read_bytes() for part in folder.iterdir()}
    with pytest.raises(UserError, match=r"part_0\.h5 is missing"):
        collect("random", "tiny:delay", "random", 600, out="data")
    assert parts == {part: part.read_bytes() for part in folder.iterdir()}


def test_other_data_is_noticed(capsys):
    train(STAGED, out="run", stages="collect,offline")
    train(STAGED, out="more", stages="collect", settings={"data.episodes": 30})
    assert "has 20 episodes already, which are used in place of data.episodes=30" in capsys.readouterr().err
    with h5py.File(next(Path("data").rglob("*.h5")), "a") as file:
        file["actions"][0, 0] = (file["actions"][0, 0] + 1) % 3
    with pytest.raises(UserError, match="The data is not what run/offline started with"):
        train(STAGED, out="run", stages="collect,offline")


@pytest.mark.parametrize("released", [False, True])
def test_a_longer_early_stage_redoes_the_later_ones_and_keeps_the_old(released):
    short, longer = weights(train(STAGED, out="run")), {"offline.max_train_iter": 4}
    for record in Path("run").rglob(".source.json") if released else ():
        record.unlink()
    train(STAGED, out="run")
    assert not Path("run/.stale").exists()
    train(STAGED, out="run", stages="offline", settings=longer)
    assert weights("run") == weights("run/offline") and weights("run/.stale/online-1") == short
    assert weights(train(STAGED, out="run", settings=longer)) == weights(train(STAGED, out="fresh", settings=longer))


def test_a_copied_staged_run_resumes_and_records_only_settings_that_it_used(capsys):
    shutil.copytree(train(STAGED, out="run"), "copy")  # links become folders
    settings = {"offline.learning_rate": 0.5, "policy.eval.final_episodes": 2}
    train(STAGED, out="copy", stages="adapt,online", max_env_step=200, settings=settings)
    assert weights("copy") == weights("copy/online") != weights("run")
    saved = saved_config(Path("copy"))
    assert (saved.offline.learning_rate, saved.stages) == (2.5e-3, STAGED["stages"])
    table = capsys.readouterr().out.partition("Mean return after each stage:")[2].split()
    online = {task: own.means for task, own in read_scores(Path("copy")).tasks.items()}
    assert table[:3] == ["task", "adapt", "online"] and table[-1] == f"{online['tiny:fruit:3']['return_mean']:.3f}"


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ({"policy.other.replay_buffer.capacity": 10**8, "max_env_step": 10**8}, "replay_buffer.capacity"),
        ({"env.tasks": ["spread-200"]}, "batch_teams"),
        ({"policy.model": {"latent_size": 8192, "hidden_size": 8192, "width": 3072, "layers": 4}}, "latent_size"),
        ({"policy.eval.final_episodes": 10**9}, "final_episodes"),
    ],
)
def test_what_cannot_fit_is_refused_at_once_with_its_key(settings, key, monkeypatch):
    monkeypatch.setattr("lzero_marl.entry.sizes.memory_bytes", lambda: 16 << 30)
    monkeypatch.setattr("lzero_marl.entry.training.train_one", None)  # so that a miss cannot exhaust the machine
    with pytest.raises(UserError, match=f"GB of memory, and the machine has 17.*{key}"):
        train("lbf_mz", out="run", settings=settings)
    assert not Path("run").exists()


def test_evaluation_keeps_to_run_threads_and_refuses_endless_episodes(monkeypatch):
    run, seen, before = train(PLAIN, out="run", max_train_iter=1), set(), torch.get_num_threads()
    monkeypatch.setattr(tiny.Delay, "play", lambda *_: (seen.add(torch.get_num_threads()) or 0, True, False))
    eval_policy(run, episodes=1, settings={"run.threads": 6})
    assert (seen, torch.get_num_threads()) == ({3}, before)
    with pytest.raises(UserError, match="Lower --episodes"):
        eval_policy(run, episodes=10**12)


def test_wandb_gets_each_row_once_and_leaves_the_users_run_alone(monkeypatch, capsys):
    rows, config = [], PLAIN | {"run.wandb": "offline"}
    ours = SimpleNamespace(id="a", log=rows.append, finish=lambda: None, define_metric=lambda *_, **__: None)
    monkeypatch.setattr("wandb.init", lambda **_: ours)

    class Crash:
        def on_update(self, event):
            assert event.train_iter < 14

    with pytest.raises(Exception, match="14"):
        train(config, out="run", callbacks=[Crash()])
    train(config, out="run")
    assert [row["train_iter"] for row in rows if "train/total_loss" in row] == [
        4,
        8,
        12,
        16,
        20,
        24,
    ]

    rows.clear(), monkeypatch.setattr("wandb.run", object())
    train(config, out="other")
    assert not rows and "A W&B run of yours is active" in capsys.readouterr().err
