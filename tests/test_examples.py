"""examples/extending: each script runs, and changes what is learned or played."""

import ast
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import lzero_marl
import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.entry import eval_policy
from lzero_marl.runs.metrics import read_metrics
from test_resume import state

EXAMPLES = Path(__file__).parents[1] / "examples" / "extending"
SCRIPTS = sorted(EXAMPLES.glob("*.py"))
GREEDY = {"policy.eval.temperature": 0}


@cache
def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def trained(name, task, kind="ma_muzero", updates=200, out="run", **settings):
    return train(tiny.config([task], kind, updates, **settings), out=out, algorithm=example(name)["ALGORITHM"])


def curve(run, name, kind="train"):
    return [row[name] for row in read_metrics(Path(run, "metrics.jsonl")) if row["kind"] == kind and name in row]


def weights(run):
    """The parameters, without the statistics."""
    saved = torch.load(Path(run, "ckpt", "ckpt_latest.pth.tar"))["model"]
    return {name: values for name, values in saved.items() if "." in name and not name.startswith("units.")}


def score(task, **options):
    settings = GREEDY | options.pop("settings", {})
    return eval_policy("run@latest", tasks=task, episodes=60, settings=settings, **options)["tasks"][task][
        "return_mean"
    ]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_is_short_uses_the_public_surface_and_runs(script, monkeypatch):
    tree = ast.parse(script.read_text())
    assert (
        len(script.read_text().splitlines()) <= 42
        and script.name in (EXAMPLES.parents[1] / "docs/extending.md").read_text()
    )
    assert {node.module for node in ast.walk(tree) if "lzero" in str(getattr(node, "module", ""))} == {
        "lzero_marl.extend"
    }
    assert not [
        node.attr for node in ast.walk(tree) if getattr(node, "attr", "").startswith("_") and node.attr != "__init__"
    ]
    small = {
        "env.n_evaluator_episode": 0,
        "env.collector_env_num": 2,
        "run.threads": 1,
        "policy.collect.warmup_episodes": 0,
    }
    monkeypatch.setattr(
        lzero_marl, "train", lambda *given, **more: train(*given, **more, max_train_iter=8, settings=small), False
    )
    runpy.run_path(str(script), run_name="__main__")
    assert torch.load(f"runs/{script.stem}/ckpt/ckpt_latest.pth.tar")["last_iter"] == 8


@pytest.mark.learns
@pytest.mark.long
def test_the_auxiliary_loss_falls_and_shapes_the_dynamics():
    on = trained("auxiliary_loss", "tiny:delay:1", run__log_iters=50)
    off = trained(
        "auxiliary_loss", "tiny:delay:1", out="off", run__log_iters=50, policy__learn__loss_weights__decoding=0
    )
    assert curve(on, "decoding_loss")[-1] < 0.3 * curve(off, "decoding_loss")[-1]
    assert not torch.allclose(weights(on)["dynamics.change.weight"], weights(off)["dynamics.change.weight"], atol=1e-3)


@pytest.mark.learns
@pytest.mark.long
def test_the_gru_is_what_is_trained_and_searched():
    trained("dynamics", "tiny:fruit:1", updates=300)
    assert "dynamics.cell.weight_hh" in weights("run") and "dynamics.change.weight" not in weights("run")
    agent = Agent.load("run@latest", settings=GREEDY)
    assert agent.act([[1, 1, 0, 0]]) == (2,)
    values = [action["value"] for action in agent.explain()[0]["actions"].values()]
    assert values == pytest.approx([1, 1, 1.4], abs=0.2)  # which only the dynamics can tell apart


@pytest.mark.learns
def test_the_mixer_is_learned_and_gives_the_team_less_than_its_agents_mean():
    trained("mixer", "tiny:both:2", "ma_q", 240, policy__q__steps=1, policy__collect__epsilon_start=0.3)
    assert score("tiny:both:2") > 1.9 and abs(weights("run")["mixer.log_sharpness"]) > 0.01  # random: 0.22
    padded, agents = torch.tensor([[[0.0], [1], [-9]]]), torch.tensor([[True, True, False]])
    assert example("mixer")["SoftMinimum"]()(padded, None, None, None, agents).item() == pytest.approx(
        0.37989, abs=1e-5
    )


@pytest.mark.learns
def test_the_optimiser_warms_up_spares_the_encoder_and_resumes_exactly():
    options = {"policy__options": {"encoder_share": 0, "warmup_iters": 9}, "run__log_iters": 1}
    trained("optimiser", "tiny:delay", updates=24, out="whole", run__checkpoint_iters=1, **options)
    assert curve("whole", "cur_lr")[:11] == pytest.approx([*np.arange(1, 11) * 4e-4, 4e-3])
    first, last = torch.load("whole/ckpt/iteration_1.pth.tar")["model"], weights("whole")
    moved = {name.partition(".")[0] for name in last if not torch.equal(first[name], last[name])}
    assert torch.equal(first["encoder.out.weight"], last["encoder.out.weight"])
    # New units are folded into the encoder's first layer.
    assert moved - {"encoder"} == {"actions", "dynamics", "prediction"}
    for updates in (5, 24):
        trained("optimiser", "tiny:delay", updates=updates, **options)
    assert state("run")["model"] == state("whole")["model"]


@pytest.mark.learns
def test_the_callback_stops_a_run_that_has_learned_and_logs():
    stop = example("callback")["StopWhenGood"](0.9, episodes=200)
    train(tiny.config(["tiny:delay:1"], updates=1000), out="run", callbacks=[stop])
    assert state("run")["last_iter"] < 600 and score("tiny:delay:1") > 0.85
    assert set(curve("run", "episode_steps", "callback")) == {3}
    norm = sum(values.square().sum() for values in weights("run").values()) ** 0.5
    assert curve("run", "weight_norm", "callback")[-1] == pytest.approx(norm.item())


def test_the_sampler_learns_from_recent_steps_alone():
    """A step's priority is 1 until it is learned from."""

    def unseen(out, **options):
        even = {"policy__other__replay_buffer__recency_exponent": 0, "policy__collect__n_sample": 240}
        trained("sampler", "tiny:delay:1", updates=40, out=out, policy__options=options, **even)
        saved = torch.load(f"{out}/ckpt/ckpt_latest.pth.tar")["training"]["buffer"]
        return (saved["priority"][saved["columns"]["steps"] > 0] == 1).view(5, 240)

    recent = unseen("recent", recent_steps=10, recent_share=1)
    assert recent[:, :-10].all() and not recent[:, -10:].any()
    assert not unseen("stock", recent_share=0)[:, :-10].all(1).any()


def test_the_cautious_planner_keeps_to_the_prior_below_its_margin():
    """A checkpoint of the stock algorithm, played by the example's planner."""
    train(tiny.config(["tiny:both:1"], updates=8), out="run")

    def actions(settings=None, **options):
        agent = Agent.load("run", settings={"policy.eval.temperature": 1} | (settings or {}), **options)
        agent.reset(seed=0)
        return {agent.act([[1, 0, 0, 0]]) for _ in range(30)}

    cautious = {"algorithm": f"{EXAMPLES}/planner.py:ALGORITHM"}
    assert actions() == actions(**cautious, settings={"policy.options.margin": -9}) == {(0,), (1,), (2,)}
    assert actions(**cautious, settings={"policy.options.margin": 9}) == actions(simulations=0, settings=GREEDY)


@pytest.mark.learns
@pytest.mark.long
def test_the_task_family_is_found_after_a_failed_lookup_and_carries_to_a_larger_team(monkeypatch):
    monkeypatch.setattr("lzero_marl.tasks.registry._registered", [])
    config = tiny.config(["meet-2", "meet-3"], updates=300, policy__discount=0.7)
    with pytest.raises(UserError, match="Unknown task 'meet-2'"):
        train(config, out="run")
    runpy.run_path(str(EXAMPLES / "task_family.py"))
    train(config, out="run")
    assert score("meet-5") > 6  # of 8; standing still, 1.9
