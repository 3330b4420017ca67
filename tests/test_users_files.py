"""We overwrite and delete only what we wrote."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tiny
from lzero_marl import UserError, train
from lzero_marl.entry import collect, eval_policy, report
from lzero_marl.runs.scores import read_scores
from test_faults import STAGED, weights
from test_report import fake_run

SCORED = tiny.config(["tiny:delay"], updates=1, policy__eval__final_episodes=2)


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def drawn(monkeypatch):
    monkeypatch.setattr(tiny.Delay, "render", lambda game: np.full((8, 8, 3), 50 * game.t, np.uint8))


@pytest.fixture
def two_methods():
    fake_run("runs/a", 0, {"task": 1})
    fake_run("runs/b", 0, {"task": 2}, rate=0.5)


@pytest.mark.parametrize(
    "name", ["paper.html", "paper.tex", "paper.csv", "paper.json", "paper-iqm.svg", "paper-iqm.png"]
)
def test_a_report_that_would_overwrite_a_file_writes_nothing(name, two_methods):
    Path(name).write_text("mine")
    before = files()
    with pytest.raises(UserError, match=f"overwrite {name},"):
        report("runs", out="paper.html")
    assert files() == before


def test_a_report_is_redone_until_the_user_edits_it(two_methods):
    report("runs", out="page.html", figures="svg")
    assert Path("page-improvement.svg").exists()
    report("runs/a", out="page.html", figures="svg")
    assert "runs/b" not in Path("page.csv").read_text() and not Path("page-improvement.svg").exists()
    with Path("page.tex").open("a") as file:
        file.write("% my caption")
    with pytest.raises(UserError, match=r"overwrite page\.tex,"):
        report("runs", out="page.html", figures="svg")
    with pytest.raises(UserError, match="the run's own"):
        report("runs", out="runs/a/scores.html")


@pytest.mark.parametrize("name", ["team.gif", "team.html"])
@pytest.mark.replay
def test_a_replay_replaces_only_a_replay_of_ours(name, drawn):
    run = train(SCORED, out="run")
    for replay in (name, name, "run/replay.gif"):
        eval_policy(run, episodes=1, replay=replay)
    Path(name).write_text("mine")
    with pytest.raises(UserError, match=f"overwrite {name},"):
        eval_policy(run, episodes=1, replay=name)
    assert Path(name).read_text() == "mine"


@pytest.mark.curves
def test_resuming_keeps_what_the_user_put_in_the_run(drawn):
    run = train(SCORED, out="run")
    mine = {name: f"my {name}".encode() for name in ("scores.json", "curves.png", "replay.gif", ".partial-notes.tmp")}
    mine["config.yaml"] = (run / "config.yaml").read_bytes() + b"# my comment"
    for name, text in mine.items():
        (run / name).write_bytes(text)
    for updates in (2, 3):
        train(SCORED, out=run, max_train_iter=updates)
    assert set(mine.values()) <= set(files().values()) and len(list(run.glob("*.kept-*"))) == 4
    assert len(read_scores(run).tasks["tiny:delay"].returns) == 2


def test_another_programs_lock_file_is_not_emptied():
    Path("run").mkdir(), Path("run/.lock").write_text("4711")
    with pytest.raises(UserError, match="another program's"):
        train(SCORED, out="run")
    assert Path("run/.lock").read_text() == "4711"


def test_recording_leaves_the_users_hidden_files():
    folder = collect("random", "tiny:delay", "random", 2, out="data")
    (folder / ".partial-notes").write_text("mine"), (folder / ".partial-part_7.h5.tmp").touch()
    collect("random", "tiny:delay", "random", 4, out="data")
    assert sorted(path.name for path in folder.iterdir()) == [".partial-notes", "part_0.h5", "part_1.h5"]


def test_a_copied_staged_run_keeps_the_users_files_where_they_are():
    shutil.copytree(train(STAGED, out="run"), "copy")  # links become folders
    mine = [Path("copy/ckpt/for_the_paper.pth.tar"), Path("copy/tensorboard/notes/today.txt"), Path("copy/curves.png")]
    for path in mine:
        path.parent.mkdir(exist_ok=True), path.write_text("mine")
    for steps in (128, 160):
        train(STAGED, out="copy", max_env_step=steps)
        assert weights("copy") == weights("copy/online") != weights("run")
    assert [path.read_text() for path in mine] == ["mine"] * 3
