"""No result is stale or cut without a word."""

import json
from pathlib import Path

import pytest
import torch

import tiny
from lzero_marl import UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import collect, diagnose, eval_policy, report
from lzero_marl.report.gathering import gather
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.scores import read_scores
from parallel import Cues
from test_faults import STAGED, weights
from test_report import fake_run, rows_of

SCORED = tiny.config(["tiny:fruit"], updates=8, policy__eval__final_episodes=30)


def test_a_cut_episode_is_marked_wherever_it_is_scored(monkeypatch, capsys):
    monkeypatch.setattr(tiny.TinyTask, "time_limit", 0)
    config = tiny.config(["tiny:length"], updates=1, env__time_limit=7, policy__eval__final_episodes=20)
    run = train(config, out="run")
    row = eval_policy(run, episodes=20)["tasks"]["tiny:length"]
    assert set(row["returns"]) == {1, 7} and row["cut_rate"] == row["returns"].count(7) / 20
    note = f"env.time_limit cut {100 * row['cut_rate']:g}% of the episodes short"
    assert note in capsys.readouterr().out
    main(["eval", "run", "--episodes", "20", "--replay", "why.html"])
    assert note in capsys.readouterr().out and "cut short" in Path("why.html").read_text()
    assert all(row["cut_rate"] for row in read_metrics(run / "metrics.jsonl") if row["kind"] == "eval")
    assert diagnose(run, episodes=20, positions=0)["cut_rate"] == row["cut_rate"]
    collect(run, "tiny:length", "medium", 20, out="data")
    assert "env.time_limit cut" in capsys.readouterr().err
    assert "cut short" in report(run, out="page.html", figures="svg").read_text()
    assert note in Path("page.csv").read_text() and ", cut)" in Path("page.tex").read_text()
    assert "cut_rate" in Path("page.json").read_text()
    assert "cut_rate" not in eval_policy(run, episodes=20, settings={"env.time_limit": 9})["tasks"]["tiny:length"]


@pytest.mark.parametrize(("limit", "rate"), [(1, 1), (2, None)])
def test_a_match_is_cut_only_before_its_own_end(limit, rate):
    run = train(
        tiny.config([Cues], updates=1, env__teams={"x": ["ann"], "o": ["bob"]}, env__time_limit=limit), out="run"
    )
    (row,) = eval_policy(run, episodes=2, opponent="random")["tasks"].values()
    assert row.get("cut_rate") == rate


@pytest.mark.parametrize("config", [SCORED, tiny.merged(STAGED, {"policy.eval.final_episodes": 30})])
def test_a_finished_run_is_scored_again_under_other_settings(config):
    run, task = train(config, out="run", settings={"policy.eval.temperature": 5}), config["env"]["tasks"][0]
    before, sampled = weights(run), read_scores(run).tasks[task].returns
    greedy = eval_policy(run, tasks=task, episodes=30, settings={"policy.eval.temperature": 0})["tasks"][task]
    train(config, out=run, settings={"policy.eval.temperature": 0})
    assert read_scores(run).tasks[task].returns == greedy["returns"] != sampled and weights(run) == before
    assert gather([run]).methods[0].runs[0].score(task) == greedy["return_mean"]
    assert eval_policy(run, tasks=task, episodes=30)["tasks"][task] == greedy


def test_evaluation_can_be_turned_on_later_and_not_off():
    train(SCORED, out="run", settings={"env.n_evaluator_episode": 0})
    assert read_scores(Path("run")) is None
    assert len(read_scores(train(SCORED, out="run")).tasks["tiny:fruit"].returns) == 30
    with pytest.raises(UserError, match="n_evaluator_episode is 8 there and 0 here"):
        train(SCORED, out="run", settings={"env.n_evaluator_episode": 0})


def test_the_best_checkpoint_is_judged_again_and_no_old_score_is_left():
    run = train(SCORED, out="run", settings={"policy.eval.temperature": 5})
    train(SCORED, out=run, settings={"policy.eval": {"temperature": 0, "final_episodes": 0}})
    assert read_scores(run) is None
    assert torch.load(run / "ckpt/ckpt_best.pth.tar")["score"] in (1, 1.4)  # greedy agents all play one action


def test_the_export_has_one_axis_and_says_where_it_ends():
    fake_run("runs/short", 0, {"a": 1.0, "far": 1.0}, steps=2)
    fake_run("runs/long", 0, {"a": 8.0, "b": 8.0}, steps=8, rate=0.5)
    page = report("runs", out="page.html", figures="svg").read_text()
    exported = json.loads(Path("page.json").read_text())["trained"]
    runs = [exported[task][method]["seed_0"] for task, method in (("a", "short"), ("a", "long"), ("b", "long"))]
    assert [[run[f"step_{i}"]["step_count"] for i in range(1, 22)] for run in runs] == [list(range(0, 201, 10))] * 3
    assert [(run["step_21"]["return"], run["absolute_metrics"]["return"]) for run in runs[:2]] == [
        ([1], [1]),
        ([2], [8]),
    ]
    assert "end with the shortest run, at 200 team steps. The longest took 800" in page


@pytest.mark.parametrize(("best", "iqm"), [({}, -70), ({"a": 0}, 0.3)])
def test_a_lone_run_is_not_its_own_best(best, iqm):
    fake_run("runs/a", 0, {"a": -70}, random={"a": -100})
    report("runs", out="page.html", figures="svg", best=best)
    assert [float(row["value"]) for row in rows_of("page.csv") if row["statistic"] == "iqm"] == [iqm]


def test_a_lone_run_beside_scaled_tasks_is_in_no_mean():
    for folder, seed, scores in [("x0", 0, {"a": 2}), ("x1", 1, {"a": 4}), ("y", 0, {"b": 0.1})]:
        fake_run(f"runs/{folder}", seed, scores, random={"a": 0, "b": 0})
    report("runs", out="page.html", figures="svg")
    assert [(row["task"], row["value"]) for row in rows_of("page.csv") if row["statistic"] == "iqm"] == [("a", "0.75")]
