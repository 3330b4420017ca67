"""The inspector in headless Chromium, and `Agent.explain`."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.entry import eval_policy
from lzero_marl.play.inspection import value_record
from test_report import NASTY


def test_realised_values_and_surprises():
    predicted, rewards = np.array([1.0, 4.0, 3.0]), np.array([0.0, 2.0, 8.0])
    assert [each.tolist() for each in value_record(predicted, rewards, 0.5, True)] == [[3, 6, 8], [1, -0.5, 5]]
    assert [each.tolist() for each in value_record(predicted, rewards, 0.5, False)] == [[1.75, 3.5, 3], [1, -0.5, 0]]


def test_it_finds_the_worst_and_the_best_episodes_the_largest_surprise_and_why_an_action_was_played(visit):
    train(tiny.config(["tiny:delay:8"], updates=8), out="run")
    noisy = {"policy.eval.temperature": 1, "policy.eval.value_scale": 0.0025}
    returns = eval_policy("run@latest", episodes=40, replay="why.html", settings=noisy)["tasks"]["tiny:delay:8"][
        "returns"
    ]
    page = visit("why.html")
    assert max(returns[:3]) < max(returns) and page.locator("#episode option").count() <= 5
    for key, wanted in (("w", min(returns)), ("B", max(returns))):
        page.keyboard.press(key)
        page.keyboard.press("End")
        assert f"so far {wanted:.3f}" in page.inner_text("#where")
    page.keyboard.press("s")  # an untrained model does not foresee the one reward, at the last step
    assert "step 2 of 3" in page.inner_text("#where") and f"realised {max(returns):.3f}" in page.inner_text("#values")
    assert page.locator("#legend .key").count() == page.locator("#chart polyline").count() == 4
    drawn = 0
    for card in page.locator("#agents section").all():
        policy = list(map(float, card.locator("td:nth-child(4)").all_inner_texts()))
        played, says_drawn = (
            float(card.locator(".chosen td:nth-child(4)").inner_text()),
            "at random" in card.inner_text(),
        )
        assert says_drawn if played < max(policy) else policy.count(played) > 1 or not says_drawn
        drawn += says_drawn
    assert drawn


def test_the_inspector_steps_through_the_episode_that_was_scored(lbf_run, visit):
    Path(NASTY[1]).symlink_to(lbf_run)
    tasks = ["Foraging-5x5-3p-2f-v3", "Foraging-6x6-2p-3f-coop-v3"]
    scores = eval_policy(NASTY[1], tasks=tasks, episodes=3, replay="why.html")
    assert scores == eval_policy(lbf_run, tasks=tasks, episodes=3)
    page = visit("why.html")
    assert page.locator("#agents section").count() == 3 and NASTY[1] in page.inner_text("#run")
    first = page.locator("#agents section").first
    assert first.locator("th").all_inner_texts() == ["action", "prior", "visits", "policy", "value", "west", "east"]
    assert sum(map(int, first.locator("td:nth-child(3)").all_inner_texts())) == 8
    frame = page.get_attribute("#frame", "src")
    for key, words in [("ArrowRight", "step 1 of"), ("End", f"so far {scores['tasks'][tasks[0]]['returns'][0]:.3f}")]:
        page.keyboard.press(key)
        assert words in page.inner_text("#where") and page.get_attribute("#frame", "src") != frame
    page.keyboard.press("Space")
    page.wait_for_selector("#where:has-text(' of ')")
    for key in ("Tab", "ArrowDown", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert f"{tasks[1]}: step 0 of" in page.inner_text("#where") and page.inner_text("#play") == "Play"
    assert page.evaluate("document.getElementById('frame').naturalWidth") == 360
    for width in (360, 900, 1200, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        tables = [card.bounding_box() for card in page.locator("#agents section").all()]
        assert all(box["x"] + box["width"] <= width for box in tables)
        assert all(a["x"] + a["width"] <= b["x"] or a["y"] + a["height"] <= b["y"] for a, b in pairwise(tables))


@pytest.mark.parametrize("settings", [{}, {"policy.search.coordinated": True}])
@pytest.mark.long
def test_an_agent_explains_itself_in_the_rewards_own_units(settings):
    train(tiny.config(["tiny:fruit:1"], "sf_muzero", 240, policy__search__max_depth=2), out="run", settings=settings)
    agent = Agent.load("run@latest", reward={"apples": 30, "pears": -10}, settings={"policy.eval.temperature": 0})
    with pytest.raises(UserError, match="Call act first"):
        agent.explain()
    (action,) = agent.act({"ann": [1, 0, 0, 0]}).values()
    why = agent.explain()["ann"]
    assert why["action"] == why["plan"][0] == "abc"[action] and why["plan"][1:] == ["a"]  # apples, on the second step
    assert why["actions"][why["action"]]["features"] == pytest.approx({"apples": 0.95 * 30, "pears": 0}, abs=5)
    assert sum(why["features"].values()) == pytest.approx(why["value"], rel=1e-4)
    for name, total in [("visits", 8), ("prior", 1), ("policy", 1)]:
        assert sum(about[name] for about in why["actions"].values()) == pytest.approx(total, rel=1e-4)
