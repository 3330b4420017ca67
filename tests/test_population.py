from pathlib import Path

import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.config.sections import PopulationConfig
from lzero_marl.entry import collect, data_info, sweep
from lzero_marl.learner.diversity import Diversity, distance
from lzero_marl.learner.optimiser import bisector
from lzero_marl.model import checkpoint
from lzero_marl.runs.metrics import read_metrics
from test_resume import state
from zoo.fourway.entry.fourway_paths import draw_paths
from zoo.fourway.envs.task import FourWay


def rows(folder, kind):
    return [row for row in read_metrics(Path(folder, "metrics.jsonl")) if row["kind"] == kind]


def test_the_distances():
    own, peers = torch.tensor([[1.0, 0.0]]), torch.tensor([[[0.5, 0.5]], [[1.0, 0.0]]])
    assert distance(own, peers, "squared").item() == 0.25
    assert distance(own, peers, "kl").item() == pytest.approx(np.log(2) / 2, abs=1e-3)


def test_the_bisector_is_as_long_as_the_mean_projection_and_the_second_counts_no_more_than_the_main():
    main = torch.tensor([4.0, 0.0])
    assert bisector(main, torch.tensor([0.0, 2.0])).tolist() == pytest.approx([1.5, 1.5])
    assert bisector(main, torch.tensor([0.0, 100.0])).tolist() == pytest.approx([2, 2])


@pytest.mark.parametrize(
    ("constraint", "weights"), [("none", [2, 2]), ("hard", [2, 0]), ("soft", [2 * np.exp(0.05), 2 * np.exp(-0.05)])]
)
def test_the_constraints(constraint, weights):
    diversity = Diversity(PopulationConfig(constraint=constraint, weight=2, target=0.2))
    for reached, weight in zip((0.1, 0.9), weights, strict=True):
        diversity.note(reached)
        diversity.end_round()
        assert diversity.weight == pytest.approx(weight)


def test_one_member_is_no_population():
    config = tiny.config(["tiny:delay"], updates=16)
    train(config, out="plain")
    train(config, out="one", settings={"population": {"size": 1, "mode": "curiosity", "weight": 5}})
    assert state("one") == state("plain")


@pytest.mark.parametrize(
    "options",
    [{"mode": "curiosity", "distance": "kl"}, {"bisector": True, "delayed": False}],
)
def test_it_resumes_exactly_and_every_member_can_be_loaded(options):
    config = tiny.config(["tiny:delay"], updates=24, population={"size": 3, **options}, run__threads=2)
    config["policy"]["search"] = {"coordinated": "bisector" not in options}
    train(config, out="whole", settings={"policy.eval.eval_freq": 12})
    for updates in (12, 24):
        train(config, out="broken", max_train_iter=updates, settings={"policy.eval.eval_freq": 12, "run.threads": 1})
    assert state("broken") == state("whole")
    assert state("whole")["last_step"] == 3 * 3 * 32  # members, rounds and steps in a collection

    members = [checkpoint.load(Path(f"whole/ckpt/member_{n}.pth.tar")).state for n in range(3)]
    logged = {(row["member"], row["train_iter"]): row["return_mean"] for row in rows("whole", "member")}
    for kept in (*members, state("whole", "best")):
        assert kept["score"] == pytest.approx(logged[kept["member"], kept["last_iter"]])
    loaded = [Agent.load(f"whole@member{n}")._actor.planner.model.encoder.embed.weight for n in range(3)]
    assert len({weights.sum().item() for weights in loaded}) == 3
    with pytest.raises(UserError, match=r"no member_3\.pth\.tar"):
        Agent.load("whole@member3")


@pytest.mark.learns
@pytest.mark.long
def test_a_diversity_loss_keeps_members_apart_where_sharing_alone_does_not():
    reached = {}
    for name, options in {
        "sharing": {"mode": "sharing"},
        "loss": {"weight": 5},
        "bisector": {"bisector": True},
    }.items():
        population = {"size": 2, "constraint": "none", "delayed": False, **options}
        train(tiny.config(["tiny:length:1"], updates=96, population=population, run__log_iters=8), out=name)
        reached[name] = rows(name, "train")[-1]["diversity"]
    assert reached["sharing"] < 0.1 and min(reached["loss"], reached["bisector"]) > 0.5, reached


def test_a_replay_set_has_the_episodes_of_every_member():
    config = tiny.config(["tiny:delay"], population={"size": 2}, data__check_episodes=1)
    folder = collect(config, "tiny:delay", "medium-replay", 99, out="data", until=2, max_env_step=96)
    assert data_info(folder)["episodes"] == 2 * 8 * 2  # members, environments, and whole episodes in 8 steps


def test_it_runs_in_a_sweep_and_its_paths_are_drawn():
    Path("sweep.yaml").write_text(
        "crowd:\n  run: fourway_population\n  stop: {train_iter: 4}\n"
        "  config: {population.size: 2, policy.eval.final_episodes: 0}"
    )
    assert list(sweep("sweep.yaml", out="runs", local=True).values()) == [""]
    assert {row["member"] for row in rows("runs/crowd/seed0", "member")} == {0, 1}
    draw_paths(Path("runs/crowd/seed0"), Path("paths.png"))
    assert Path("paths.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("moves", "worth"), [([2] * 4, 0.1), ([3] * 4 + [0] * 8, 0.2), ([3] * 12, 1.0)])
def test_the_four_way_world_pays_at_its_goals_alone(moves, worth):
    world = FourWay()
    world.reset(0)
    steps = [world.step(np.array([move])) for move in moves]
    assert [(step.phi[0], step.terminated) for step in steps] == [(0, False)] * (len(moves) - 1) + [(worth, True)]
    assert steps[-1].info == {"won": worth == 1}
