"""The suite of small tasks whose optimum is known."""

import importlib
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def tasks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("solved_tasks")


def test_value_iteration_gives_the_textbooks_answers(tasks):
    assert tasks.drawn("CliffWalking-v1").value(np.max) == -13
    assert tasks.drawn("FrozenLake-v1").value(np.max) == pytest.approx(0.74, abs=0.01)  # Gymnasium's own figure


@pytest.mark.parametrize("kind", ["garnet", "lotteries", "maze", "investment", "recall", "team"])
def test_random_play_earns_what_the_table_says(tasks, kind):
    env, rng, returns = tasks.TableEnv(tasks.drawn(f"{kind}-0")), np.random.default_rng(0), []
    for seed in range(150):
        env.reset(seed)
        returns.append(0)
        while env.agents:
            returns[-1] += env.step({agent: rng.integers(env.table.actions) for agent in env.agents})[1]["agent_0"]
    assert np.mean(returns) == pytest.approx(env.table.value(np.mean), abs=4 * np.std(returns) / 150**0.5)
    assert env.table.value(np.max) > env.table.value(np.mean)
