"""Reports and the inspector: their numbers, and their pages in headless Chromium."""

import csv
import json
import os
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose
from playwright.sync_api import sync_playwright

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.cli import main
from lzero_marl.entry import eval_policy, report
from lzero_marl.report import statistics
from lzero_marl.report.gathering import gather

# By method and task, a score for each seed. "far" is unseen.
TABLE = {
    "ours": {"a": [0.9, 0.8, 0.4, 1.0], "b": [0.5, 0.7, 0.6, 0.0], "far": [0.2, 0.3, 0.1, 0.2]},
    "theirs": {"a": [0.8, 0.3, 0.5], "b": [0.6, 0.1, 0.2], "far": [0.0, 0.0, 0.3]},
}
NASTY = ["=1+1", "<script>window.hacked=1<\\script>", "a\"b'c $x^$", "<img src=x onerror=window.hacked=1>"]


def fake_run(folder, seed, scores, steps=3, rate=0.1, tags=(), note=""):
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
            "return_mean": x * (t / steps),
        }
        for t in range(steps + 1)
        for task, x in scores.items()
    ]
    Path(folder, "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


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


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium on PATH, or named by CHROMIUM")
    quiet = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page, which must run without an error and ask for nothing but itself."""
    page, trouble = browser.new_page(), []
    page.on(
        "request",
        lambda request: (
            request.url.startswith("data:") or request.is_navigation_request() or trouble.append(request.url)
        ),
    )
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("console", lambda message: trouble.append(message.text))
    yield lambda path: page.goto(Path(path).resolve().as_uri()) and page
    assert not trouble and page.evaluate("window.hacked") is None
    page.close()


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
    assert len(list(table_report.parent.glob("page-*.png"))) == 6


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
        ("w/seed0", 0, 0.2),
        ("z_seed1", 1, 0.3),
    ]:
        fake_run(f"runs/{folder}", seed, {"a": 1}, rate=rate, tags=[str(rate)])
    Path("runs/loop").symlink_to(".")
    names = [(method.name, len(method.runs)) for method in gather([Path("runs"), Path("runs/x")])]
    assert sorted(names) == [("w", 1), ("x, y", 2), ("z (runs/z_seed0)", 1), ("z (runs/z_seed1)", 1)]
    assert [method.name for method in gather([Path("runs")], ["0.1"])] == ["x, y"]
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
        "ours has runs of unequal length, from 300 to 500 steps, each scored at its own end (a, b, far).",
        "theirs, seed 0: The last line of metrics.jsonl, 13, is half-written or damaged, and was skipped.",
        "theirs is missing seed 3, which other runs have (a, b, far).",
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


def test_the_inspector_steps_through_the_episode_that_was_scored(lbf_run, visit):
    Path(NASTY[1]).symlink_to(lbf_run)
    tasks = ["Foraging-5x5-3p-2f-v3", "Foraging-6x6-2p-3f-coop-v3"]
    scores = eval_policy(NASTY[1], tasks=tasks, episodes=3, replay="why.html")
    assert scores == eval_policy(lbf_run, tasks=tasks, episodes=3)
    page = visit("why.html")
    assert page.locator("#agents section").count() == 3 and NASTY[1] in page.inner_text("#scene")
    first = page.locator("#agents section").first
    assert first.locator("th").all_inner_texts() == ["action", "prior", "visits", "policy", "value", "west", "east"]
    assert sum(map(int, first.locator("td:nth-child(3)").all_inner_texts())) == 8
    frame = page.get_attribute("#frame", "src")
    for key, words in [("ArrowRight", "step 1 of"), ("End", f"so far {scores['tasks'][tasks[0]]['returns'][0]:.3f}")]:
        page.keyboard.press(key)
        assert words in page.inner_text("#where") and page.get_attribute("#frame", "src") != frame
    page.keyboard.press("Space")
    page.wait_for_selector("#where:has-text(' of ')")
    for key in ("Tab", "ArrowDown"):
        page.keyboard.press(key)
    assert f"{tasks[1]}: step 0 of" in page.inner_text("#where") and page.inner_text("#play") == "Play"
    assert page.evaluate("document.getElementById('frame').naturalWidth") == 360
    for width in (900, 1200, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        tables = [table.bounding_box() for table in page.locator("#agents table").all()]
        assert all(box["x"] + box["width"] <= width for box in tables)
        assert all(a["x"] + a["width"] <= b["x"] or a["y"] + a["height"] <= b["y"] for a, b in pairwise(tables))


@pytest.mark.parametrize("settings", [{}, {"policy.search.coordinated": True}])
def test_an_agent_explains_itself_in_the_rewards_own_units(settings):
    train(tiny.config(["tiny:fruit:1"], "sf_muzero", 400), out="run", settings=settings)
    agent = Agent.load("run@latest", reward={"apples": 30, "pears": -10}, settings={"policy.eval.temperature": 0})
    with pytest.raises(UserError, match="Call act first"):
        agent.explain()
    (action,) = agent.act({"ann": [1, 0, 0, 0]}).values()
    why = agent.explain()["ann"]
    assert why["action"] == why["plan"][0] == "abc"[action] and why["plan"][1:] == ["a"]  # apples, on the second step
    assert why["actions"][why["action"]]["features"] == pytest.approx({"apples": 0.95 * 30, "pears": 0}, abs=3)
    assert sum(why["features"].values()) == pytest.approx(why["value"], rel=1e-4)
    for name, total in [("visits", 8), ("prior", 1), ("policy", 1)]:
        assert sum(about[name] for about in why["actions"].values()) == pytest.approx(total, rel=1e-4)
