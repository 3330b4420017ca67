"""Schedules follow whichever budget ends the run."""

from itertools import count
from pathlib import Path

import pytest
import torch

import tiny
from lzero_marl import train
from lzero_marl.entry.catalog import load_config
from lzero_marl.learner.budget import Budget
from lzero_marl.learner.update import _seeded
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.deriving import derived
from lzero_marl.worker.logger import Logger

LINEAR = {"lr_schedule": "linear", "lr_decay_iters": None, "lr_final_ratio": 0.2, "learning_rate": 1e-3}
CONFIG = tiny.config(["tiny:delay"], updates=None, run__log_iters=1, env__n_evaluator_episode=0, policy__learn=LINEAR)


def rates():
    return [1000 * row["cur_lr"] for row in read_metrics(Path("run/metrics.jsonl"))]


def test_a_longer_budget_stretches_the_schedule():
    for steps in (64, 128):  # 16 and 32 updates
        train(CONFIG, out="run", max_env_step=steps)
    assert rates() == pytest.approx([1 - 0.8 * i / (16 if i < 16 else 32) for i in range(32)])


def test_the_rate_falls_all_the_way_when_fewer_updates_are_made_than_the_ratio_suggests():
    train(CONFIG, out="run", max_env_step=256, settings={"env.collector_env_num": 64, "env.tasks": ["tiny:differ"]})
    assert len(rates()) == 32 and rates()[-1] == pytest.approx(1 - 0.8 * 252 / 256)  # rounds of 64 steps, and not 32


@pytest.mark.parametrize("limit", [0, 0.01])
def test_the_value_loss_is_weighted_down_to_its_limit_by_earlier_updates_alone(limit):
    others = dict.fromkeys(["policy", "reward", "consistency", "behaviour", "mask", "entropy"], 0)
    train(CONFIG, out="run", max_env_step=64, settings={"policy.learn": {"value_limit": limit, "loss_weights": others}})
    mean, weights = 0, []
    for row in read_metrics(Path("run/metrics.jsonl")):
        weights.append(min(200, limit / mean) if limit and mean else 200)
        assert row["total_loss"] == pytest.approx(weights[-1] * row["value_loss"], rel=1e-3)
        mean = 0.97 * mean + 0.03 * row["value_loss"]
    assert (min(weights) < 100) == bool(limit)


@pytest.mark.parametrize(("budget", "update", "share"), [(100, 29, 0.01), (10_000, 1999, 0.25), (10_000, 5000, 1)])
def test_loaded_weights_warm_up_over_300_updates_or_two_fifths_of_the_budget(budget, update, share):
    config = load_config(CONFIG, {"max_train_iter": budget, "run.init": "earlier"})
    assert Budget(derived(config, TaskSet(config.env))).warmth(update) == pytest.approx(share)


def test_the_rate_falls_over_a_budget_in_seconds(monkeypatch):
    clock, updates = [0], count(1)
    monkeypatch.setattr(Logger, "seconds", property(lambda _: clock[0]))
    tick = lambda event: event.kind == "update" and clock.insert(0, next(updates))  # noqa: E731
    train(CONFIG, out="run", settings={"max_seconds": 16}, callbacks=[tick])
    assert rates() == pytest.approx([1 - 0.8 * i / 16 for i in range(16)], abs=1e-3)


@pytest.mark.parametrize(("steps", "updates", "seconds"), [(100, 0, 0), (0, 20, 0), (0, 0, 5), (50, 20, 1)])
def test_epsilon_falls_over_a_fifth_of_any_budget(steps, updates, seconds):
    limits = {"max_env_step": 1000, "max_train_iter": 200, "max_seconds": 50, "policy.collect.epsilon_end": 0}
    limits["policy.collect.epsilon_start"] = 1
    budget = Budget(load_config("tiny:delay", limits))
    budget.steps, budget.seconds = lambda: steps, lambda: seconds
    assert budget.epsilon(updates) == pytest.approx(0.5)


@pytest.mark.parametrize("name", ["cpu", "cuda"])
def test_an_updates_noise_depends_on_its_number_alone(name, monkeypatch):
    """With no GPU, a generator of the CPU takes the place of its own."""
    device, generator = torch.device(name, 0), torch.default_generator
    if name == "cuda" and not (torch.cuda.is_available() and torch.cuda.init() is None):
        monkeypatch.setattr(torch.cuda, "default_generators", [torch.Generator()])
    generator = torch.cuda.default_generators[0] if name == "cuda" else generator

    def noise(iteration):
        torch.rand(3, generator=generator, device=generator.device)
        before = generator.get_state()
        with _seeded(0, iteration, device):
            drawn = torch.rand(3, generator=generator, device=generator.device).tolist()
        assert torch.equal(generator.get_state(), before)
        return drawn

    assert noise(5) == noise(5) != noise(6)


@pytest.mark.parametrize(
    ("settings", "envs", "round_steps", "period"),
    [
        ({"max_env_step": 16_000}, 8, 128, 100),
        ({"max_env_step": 100_000}, 8, 128, 625),
        ({"max_env_step": 400_000}, 31, 496, 645),
        ({"max_env_step": 10**7}, 64, 2048, 3906),
        ({"max_env_step": 10**7, "max_train_iter": 2000}, 8, 128, 100),
        ({"max_env_step": 10**6, "env.manager.type": "subprocess"}, 8, 1216, 657),
        ({"max_env_step": 10**6, "policy.type": "ma_ppo"}, 32, 1600, 500),
    ],
)
def test_the_size_of_a_round_follows_the_budget(settings, envs, round_steps, period):
    config = load_config("tiny:delay", settings)
    config = derived(config, TaskSet(config.env))
    sizes = config.env.collector_env_num, config.policy.collect.n_sample, config.policy.eval.eval_freq
    assert sizes == (envs, round_steps, period)


def test_a_teams_long_horizon_starts_short_and_grows():
    def discounts(task, discount):
        config = load_config(task, {"policy.discount": discount, "max_train_iter": 1600})
        budget = Budget(derived(config, TaskSet(config.env)))
        return [budget.discount(iteration) for iteration in (0, 640, 960, 975, 1280)]

    halfway = 1 - 1 / (20 * 500) ** 0.5
    assert discounts("tiny:delay:2", 0.998) == pytest.approx([0.95, 0.95, halfway, halfway, 0.998])
    assert discounts("tiny:delay:1", 0.998) == [0.998] * 5 and discounts("tiny:delay:2", 0.98) == [0.98] * 5


@pytest.mark.long
def test_values_end_at_the_last_discount_and_such_a_run_resumes_exactly():
    config = tiny.config(["tiny:stay:2"], updates=640, policy__discount=0.99)
    settings = {"policy.learn": {"lr_decay_iters": 200}}
    for out, updates in (("whole", 640), ("parts", 123), ("parts", 640)):
        run = train(config, out=out, max_train_iter=updates, settings=settings)
    whole, parts = (torch.load(f"{out}/ckpt/ckpt_latest.pth.tar")["model"] for out in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)
    values = [row["target_value"] for row in read_metrics(run / "metrics.jsonl") if row["kind"] == "train"]
    assert values[0] < 20 < values[-1]  # staying is worth 1 / (1 - discount)
