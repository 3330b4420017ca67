"""Reports and the inspector: their numbers, and their pages in headless Chromium."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

import tiny
from lzero_marl import UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import eval_policy, report
from lzero_marl.report import statistics
from lzero_marl.report.gathering import gather
from lzero_marl.runs import locked
from lzero_marl.runs.scores import Scores, TaskScore, write_scores

# By method and task, a score for each seed. "far" is unseen.
TABLE = {
    "ours": {"a": [0.9, 0.8, 0.4, 1.0], "b": [0.5, 0.7, 0.6, 0.0], "far": [0.2, 0.3, 0.1, 0.2]},
    "theirs": {"a": [0.8, 0.3, 0.5], "b": [0.6, 0.1, 0.2], "far": [0.0, 0.0, 0.3]},
}
NASTY = ["=1+1", "<script>window.hacked=1<\\script>", "a\"b'c $x^$", "<img src=x onerror=window.hacked=1>"]


def fake_run(folder, seed, scores, steps=3, rate=0.1, tags=(), note="", random=None):
    """With a `random` score it has a closing table, and curves that end elsewhere."""
    config = {"seed": seed, "env": {"eval_tasks": ["far"]}, "policy.learn.learning_rate": rate}
    Path(folder).mkdir(parents=True)
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config | {"run": {"tags": list(tags), "note": note}}))
    rows = [
        {
            "kind": "eval",
            "task": task,
            "env_step": 100 * t,
            "train_iter": t,
            "seconds": t / 2,
            "return_mean": x * (t / steps) + (random is not None),
        }
        for t in range(steps + 1)
        for task, x in scores.items()
    ]
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if random is not None:
        tasks = {
            task: TaskScore([x - 1, x + 1], {"return_mean": x}, {"return_mean": random[task]})
            for task, x in scores.items()
        }
        write_scores(Path(folder), Scores(seed, 100 * seed, seed == 0, tasks))


def rows_of(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def table_report(tmp_path_factory):
    root = tmp_path_factory.mktemp("table")
    for rate, (name, tasks) in enumerate(TABLE.items(), 1):
        for seed in range(len(tasks["a"])):
            scores, steps = {task: x[seed] for task, x in tasks.items()}, 5 if (name, seed) == ("ours", 1) else 3
            fake_run(root / f"runs/{name}_seed{seed}", seed, scores, steps, rate / 10, [name])
    with (root / "runs/theirs_seed0/metrics.jsonl").open("a") as file:
        file.write('{"kind": "eval", "task": "a", "env_step": 400, "return_mean": 9')
    main(["report", str(root / "runs"), "--out", str(root / "page.html")])
    return root / "page.html"


def test_the_statistics_of_a_fixed_table(table_report):
    found = {(r["statistic"], r["method"], r["task"]): r for r in rows_of(table_report.with_suffix(".csv"))}
    expected = {
        ("iqm", "ours", "a b"): ((0.5 + 0.6 + 0.7 + 0.8) / 4, "4"),
        ("iqm", "theirs", "a b"): ((0.2 + 0.3 + 0.5 + 0.6) / 4, "3"),
        ("iqm", "ours", "far"): (0.2, "4"),
        ("mean", "theirs", "far"): (0.1, "3"),
        ("probability_of_improvement", "ours", "a b"): ((9.5 / 12 + 7.5 / 12) / 2, "4 against 3"),
    }
    for key, (value, seeds) in expected.items():
        assert (float(found[key]["value"]), found[key]["seeds"]) == (pytest.approx(value), seeds)
    far = found["mean", "theirs", "far"]  # a resample has three 0.3s with chance 1/27, which is above 2.5%
    assert (far["role"], float(far["low"]), float(far["high"])) == ("unseen", 0, pytest.approx(0.3))
    assert [len(list(table_report.parent.glob(f"page-*.{kind}"))) for kind in ("png", "svg")] == [6, 6]


def test_the_statistics_match_rliable():
    from rliable import library, metrics

    x, y = np.random.default_rng(0).random((2, 5, 3)).round(1)  # [seeds, tasks], with ties
    levels = np.linspace(0, 1, 7)
    assert statistics.improvement(list(x.T), list(y.T)) == pytest.approx(metrics.probability_of_improvement(x, y))
    assert_allclose(statistics.profile(list(x.T), levels), library.score_distributions(x, levels))
    np.random.seed(0)
    value, interval = library.get_interval_estimates(
        {"x": x}, lambda s: np.array([metrics.aggregate_iqm(s)]), reps=3000
    )
    ours = statistics.estimate(statistics.interquartile_mean, list(x.T))
    assert ours.value == pytest.approx(value["x"][0])
    assert_allclose(ours[1:], interval["x"].ravel(), atol=0.025)


def test_the_bootstrap_is_stratified():
    assert statistics.estimate(statistics.interquartile_mean, [np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    assert statistics.estimate(statistics.mean, [np.ones(1)]) == (1, None, None)


def test_which_runs_are_one_method():
    for folder, seed, rate in [
        ("x", 0, 0.1),
        ("y", 1, 0.1),
        ("z_seed0", 0, 0.2),
        ("w/seed_0", 0, 0.2),
        ("z_seed1", 1, 0.3),
    ]:
        fake_run(f"runs/{folder}", seed, {"a": len(folder)}, rate=rate, tags=[str(rate)])
    Path("runs/loop").symlink_to(".")
    names = [(method.name, len(method.runs)) for method in gather([Path("runs"), Path("runs/x")]).methods]
    assert sorted(names) == [("w", 1), ("x, y", 2), ("z (runs/z_seed0)", 1), ("z (runs/z_seed1)", 1)]
    assert [method.name for method in gather([Path("runs")], ["0.1"]).methods] == ["x, y"]
    for folder, options, words in [
        ("runs", {"tags": ["no"]}, "Their tags are: 0.1, 0.2, 0.3"),
        ("nowhere", {}, "no folder nowhere"),
        ("runs", {"out": "page.csv"}, "must be an .html file"),
    ]:
        with pytest.raises(UserError, match=words):
            report(folder, **{"out": "page.html"} | options)


def test_the_report_page_says_what_is_missing_and_works_from_the_keyboard(table_report, visit):
    page = visit(table_report)
    assert page.locator("#caveats li").all_inner_texts() == [
        "ours has runs with no held-out score, whose last evaluation takes its place (a, b, far).",
        "ours has runs of unequal length, from 300 to 500 steps (a, b, far).",
        "theirs, seed 0: The last line of metrics.jsonl, 13, is half-written or damaged, and was skipped.",
        "theirs is missing seed 3, which other runs have (a, b, far).",
        "theirs has runs with no held-out score, whose last evaluation takes its place (a, b, far).",
        *(f"The methods' budgets on {task} are unequal, in steps: ours 500, theirs 300." for task in ("a", "b", "far")),
        *(
            f"In the export for marl-eval, the curves on {role} tasks end with the shortest run, at 300 team steps. "
            "The longest took 500, and each final score is of a whole run."
            for role in ("trained", "unseen")
        ),
        "No task has a scale from a random team to a better score, so returns are pooled as they are.",
    ]
    assert page.locator("#curves-env_step").is_visible() and page.locator("#tasks tbody tr:visible").count() == 6
    for key in ("Tab", "ArrowDown", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert page.locator("#curves-train_iter").is_visible() and not page.locator("#curves-env_step").is_visible()
    assert page.locator("#tasks tbody tr:visible td:first-child").all_inner_texts() == ["ours"] * 3
    assert page.locator("#curves-train_iter text:visible").filter(has_text="seeds").count() == 3


def test_names_stay_text(visit):
    for i, name in enumerate(NASTY):
        fake_run(
            f"runs/{name}", 0, {"</script><script>window.hacked=1</script>": -1}, 1, i + 1, [f"</script>{name}"], name
        )
    page = visit(report("runs", out="page.html", figures="pdf"))
    assert sorted(page.locator("#tasks tbody td:first-child").all_inner_texts()) == sorted(NASTY)
    assert page.locator("script").count() == 1 and page.locator("img").count() == 0
    assert {row["method"] for row in rows_of("page.csv")} == {"'=1+1", *NASTY[1:]}
    assert rows_of("page.csv")[0]["value"] == "-1" and Path("page-iqm.pdf").read_bytes().startswith(b"%PDF")
    assert not any(b"/Type3" in pdf.read_bytes() for pdf in Path().glob("*.pdf"))
    assert set(json.loads(Path("page.json").read_text())["trained"].popitem()[1]) == set(NASTY)


def test_names_stay_text_in_latex():
    fake_run("runs/a", 0, {"[x]_1--2": 1.5e-7}, random={"[x]_1--2": 0})
    report(out="page.html", figures="svg", methods={"=a_b & 5% <c>, \\bye": "runs/a"})
    lines = Path("page.tex").read_text().splitlines()
    assert lines[3] == r"task & =a\_b \& 5\% \textless{}c\textgreater{}, \textbackslash{}bye & random \\"
    assert lines[5] == r"{[}x]\_1-{}-2 & $1.5 \times 10^{-7}$ {\scriptsize (1)} & $0$ \\"
    assert list(json.loads(Path("page.json").read_text())["trained"]["[x]_1--2"]) == ["=a_b & 5% <c>; \\bye"]
    if shutil.which("pdflatex"):
        Path("paper.tex").write_text(r"\documentclass{article}\begin{document}\input{page}\end{document}")
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, capture_output=True)


def test_scores_are_scaled_by_task_and_a_method_spans_configs_and_bad_folders_are_skipped(capsys):
    random = {"small": 0.2, "large": -100}
    for seed, (small, large) in enumerate([(0.6, -80), (1.0, -25)]):
        fake_run(f"runs/small{seed}", seed, {"small": small}, random=random)
        fake_run(f"runs/large{seed}", seed, {"large": large}, rate=0.5, random=random)
    for name in ("copy", "running", "cut", "garbled"):
        shutil.copytree("runs/small1", f"runs/z_{name}")
    Path("runs/z_cut/scores.json").write_text('{"train_iter": 1, "ta')
    Path("runs/z_garbled/config.yaml").write_text("env: 3\nseed: 7")
    Path("runs/z_empty").mkdir()
    with locked(Path("runs/z_running")):
        main(["report", "--method", "ours", "runs", "--out", "page.html", "--best", "large=0", "--figures", "svg"])
    rows = rows_of("page.csv")
    values = {(row["statistic"], row["task"]): float(row["value"]) for row in rows if row["value"]}
    assert values["iqm", "large small"] == pytest.approx((0.5 + 0.75) / 2)  # of 0.2, 0.5, 0.75 and 1
    assert [values[name, "small"] for name in ("mean", "random", "best")] == [0.8, 0.2, 1.0]
    skipped = {Path(row["run"]).name: row["status"] for row in rows if row["statistic"] == "skipped"}
    reasons = {
        "copy": "duplicate of",
        "running": "still running",
        "cut": "scores.json",
        "garbled": "damaged",
        "empty": "empty",
    }
    assert len(skipped) == 5 and all(words in skipped[f"z_{name}"] for name, words in reasons.items())
    assert capsys.readouterr().err.count(" is skipped. ") == 5
    assert "ours, seed 0: its best checkpoint is the first" in Path("page.html").read_text()
    for best, words in [({"smal": 1}, "Did you mean 'small'"), ({"small": 0.1}, "above the random")]:
        with pytest.raises(UserError, match=words):
            report("runs", out="page.html", best=best)


def test_a_score_is_the_same_everywhere_and_is_the_mean_of_held_out_episodes(capsys):
    experiments = yaml.safe_load((Path(__file__).parents[1] / "examples/planner_vs_qmix.yaml").read_text())
    for experiment in experiments.values():
        experiment |= {"seeds": [1], "stop": {"env_step": 1}}
        experiment["config"] |= {"policy.eval.final_episodes": 14, "env.n_evaluator_episode": 2}
    Path("small.yaml").write_text(yaml.safe_dump(experiments))
    main(["sweep", "small.yaml", "--out", "runs", "--local"])
    summary = capsys.readouterr().out
    page = report("runs", out="page.html", figures="svg").read_text()
    rows = [row for row in rows_of("page.csv") if row["statistic"] == "score"]
    assert len(rows) == 4 and {row["method"] for row in rows} == {"MuZero", "QMIX"}
    (row,) = [row for row in rows if (row["method"], row["task"]) == ("MuZero", "cn-3")]
    returns = eval_policy(row["run"], episodes=14, seed=1)["tasks"]["cn-3"]["returns"]
    shown = f"{np.mean(returns):.4g}"
    assert 0 < np.mean(returns) < 1 and float(row["value"]) == pytest.approx(np.mean(returns))
    assert re.search(rf"MuZero +cn-3 +1 +{shown} +the best checkpoint \(update 0, untrained\)", summary)
    assert f"<td>MuZero</td><td>cn-3</td><td>trained</td><td>{shown}</td>" in page
    assert f"cn-3 & ${shown}$" in Path("page.tex").read_text()
    exported = json.loads(Path("page.json").read_text())["trained"]["cn-3"]["MuZero"]["seed_1"]
    assert exported["absolute_metrics"] == {"return": returns} and len(exported) == 22


def test_a_run_warns_if_its_best_checkpoint_is_the_first(capsys, monkeypatch):
    falling = iter([1.0, 0.0])
    monkeypatch.setattr("lzero_marl.worker.evaluator.scores", lambda *_: {"returns": [next(falling)], "return_mean": 0})
    train(tiny.config(["tiny:delay"], updates=8, policy__eval__temperature=1), out="run")
    assert "the best checkpoint is the first" in capsys.readouterr().err
