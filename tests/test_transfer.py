"""The stages, on tiny games."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.buffer import Replay
from lzero_marl.cli import main
from lzero_marl.config import PolicyConfig, QConfig
from lzero_marl.entry import adapt, collect, eval_policy
from lzero_marl.entry.adapting import _differs_only_in_size
from lzero_marl.model import checkpoint
from lzero_marl.model.values import Mixer
from lzero_marl.runs import find_checkpoint
from lzero_marl.runs.metrics import read_metrics

pytestmark = pytest.mark.xdist_group("transfer")  # so that its fixtures are made once
APPLES, PEARS, MIX = "tiny:fruit:1@apples=1", "tiny:fruit:2@pears=1", "tiny:fruit:1@apples=-1@pears=2"


def score(run, task):
    scores = eval_policy(run, tasks=task, episodes=40, settings={"policy.eval.temperature": 0})
    return scores["tasks"][task]["return_mean"]


def weights(run):
    return checkpoint.load(find_checkpoint(run)).state["model"]


def changed(before, after):
    """The parts of the model whose parameters differ."""
    old, new = weights(before), weights(after)
    parameters = [name for name in old if "." in name and name != "features.w" and not name.startswith("units.")]
    return {name.split(".")[0] for name in parameters if not old[name].equal(new[name])}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for task in (APPLES, PEARS, "tiny:both:1", "tiny:both:2"):
        collect("random", task, "random", 400, out=root)
    collect(tiny.config(["tiny:both:2"]), "tiny:both:2", "expert", 200, out=root, until=1.6, max_env_step=4000)
    return root


def staged(root, tasks, stages, policy="sf_muzero", updates=300, **settings):
    return tiny.config(tasks, policy, updates, stages=stages, data={"root": str(root), "quality": "random"}, **settings)


@pytest.fixture(scope="module")
def learned(root, tmp_path_factory):
    config = staged(root, [APPLES, PEARS], ["pretrain", "offline"], updates=400)
    settings = {"run.checkpoint_iters": 200, "offline.bootstrap": "search"}  # random data says little of each z's worth
    return config, train(config, out=tmp_path_factory.mktemp("learned"), settings=settings)


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ("sf_muzero", {}),
        ("ma_efficientzero", {"offline.bootstrap": "search"}),
        ("sf_q", {"policy.q": {"cql_weight": 0.1}}),
        ("ma_q", {"policy.q": {"cql_weight": 0.1, "mixer": "qplex", "cloning_iters": 50}}),
    ],
)
@pytest.mark.learns
@pytest.mark.long
def test_offline_training_beats_its_random_data_with_no_simulator(root, policy, settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(tiny.Both, "look"), patch.setattr(tiny.TinyTask, "simulator", None)
        config = staged(
            root, ["tiny:both:1", "tiny:both:2"], ["offline", "zero_shot"], policy, env__n_evaluator_episode=0
        )
        train(config, out="run", settings=settings)
    assert score("run", "tiny:both:3") > 1.9  # random: 0.07


def test_every_task_has_the_same_share_of_a_batch_however_long_its_data(monkeypatch):
    for task, episodes in {"tiny:both:1": 10, "tiny:both:3": 90}.items():
        collect("random", task, "random", episodes, out="data")
    weight_by_size, draw = np.zeros(4), Replay.draw

    def counted(replay, count):
        batch = draw(replay, count)
        np.add.at(weight_by_size, replay.teammates(batch.rows)[1].sum(1), batch.weights)
        return batch

    monkeypatch.setattr(Replay, "draw", counted)
    train(staged("data", ["tiny:both:1", "tiny:both:3"], ["offline"], "ma_bc", 48), out="run")
    assert weight_by_size[[1, 3]] / weight_by_size.sum() == pytest.approx([0.5, 0.5], abs=0.06)


@pytest.mark.learns
@pytest.mark.long
def test_cloning_copies_good_data_and_bad(root):
    """The bad data is the good with every answer moved on by one, and no reward."""
    shutil.copytree(root / "tiny-both-2/expert", "data/tiny-both-2/expert")
    shutil.copytree(root / "tiny-both-2/expert", "data/tiny-both-2/medium")
    with h5py.File(next(Path("data/tiny-both-2/medium").rglob("*.h5")), "r+") as file:
        file["actions"][:], file["reward"][:], file["features"][:] = (file["actions"][:] + 1) % 3, 0, 0
    for quality, answers in {"expert": (0, 2), "medium": (1, 0)}.items():
        run = train(
            staged("data", ["tiny:both:2"], ["offline"], "ma_bc", 200), out=quality, settings={"data.quality": quality}
        )
        assert Agent.load(f"{run}@latest", settings={"policy.eval.temperature": 0}).act(np.eye(4)[[0, 2]]) == answers


@pytest.mark.learns
def test_the_lagrangian_weight_follows_the_gap(root):
    for target, rises in [(0.1, True), (5, False)]:  # on random data the gap cannot go below ln 3
        config = staged(
            root, ["tiny:both:2"], ["offline"], "sf_q", 200, policy__q={"cql_weight": 1, "cql_target": target}
        )
        rows = [row for row in read_metrics(train(config, out=str(target)) / "metrics.jsonl") if row["kind"] == "train"]
        assert rows[-1]["cql_weight"] > 1.1 if rises else rows[-1]["cql_weight"] < 0.9


@pytest.mark.parametrize("kind", ["vdn", "qmix", "qplex"])
def test_a_mixer_keeps_the_greedy_joint_action_and_ignores_padding(kind):
    torch.manual_seed(0)
    mixer = Mixer(2, PolicyConfig(q=QConfig(mixer=kind)))
    for parameter in mixer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    w, (best, other), latents = torch.tensor([1.0, -2]), torch.randn(2, 50, 3, 2), torch.randn(50, 3, 96)
    worse = torch.where((other @ w < best @ w)[..., None], other, best)
    inputs = [worse, best, latents, torch.randn(50, 3, 32), torch.ones(50, 3, dtype=torch.bool)]
    assert ((mixer(best, best, latents, torch.randn(50, 3, 32), inputs[4]) - mixer(*inputs)) @ w >= -1e-5).all()
    torch.testing.assert_close(mixer(*(torch.cat([x, torch.zeros_like(x)], 1) for x in inputs)), mixer(*inputs))


@pytest.mark.learns
@pytest.mark.long
def test_learned_features_serve_each_task_and_explain_a_new_mix(learned):
    _, run = learned
    assert (score(run, APPLES), score(run, PEARS)) == (1, 1)
    assert changed(run / "pretrain", run) == {"encoder", "actions", "dynamics", "prediction"}
    learned_w = np.array(checkpoint.load(find_checkpoint(run)).spec.task_vectors)[:, :-1]
    assert learned_w.min() > 0.0999 and learned_w.max() <= 1
    data = collect("random", MIX, "random", 20, out="data")
    main(["adapt", str(run), "--task", MIX, "--data", str(data), "--out", "adapted"])
    assert read_metrics(Path("adapted/metrics.jsonl"))[0]["explained"] > 0.95 and not changed(run, "adapted")
    with pytest.raises(UserError, match="features are learned"):
        eval_policy(run, reward={"apples": 1})
    with pytest.raises(UserError, match="already holds a run"):
        adapt(run, MIX, episodes=20, out="adapted")


@pytest.mark.learns
@pytest.mark.long
def test_a_team_plays_a_new_mix_of_learned_features(root):
    """Random data leaves it open which trained z is the better start, so this needs the default search."""
    config = staged(root, [APPLES, PEARS], ["pretrain", "offline"], updates=400, policy__features__mixer="sum")
    run = train(config, out="run", settings={"offline.bootstrap": "search"})
    recorded = adapt(run, MIX, data=collect("random", MIX, "random", 20, out="data"), out="recorded")
    assert score(recorded, MIX) == score(adapt(run, MIX, episodes=20, out="played"), MIX) == 2


@pytest.mark.learns
@pytest.mark.long
def test_fine_tuning_learns_what_the_features_miss_and_freezes_what_it_is_told(learned):
    config, run = learned
    online = {"tasks": [MIX], "anneal_iters": 80, "learning_rate": 1e-3, "epsilon": 0.1}
    train(config, out="tuned", stages="online", init=f"{run}@400", max_train_iter=240, settings={"online": online})
    assert score("tuned", MIX) == 2 and "features" not in changed(f"{run}@400", "tuned@latest")
    assert weights("tuned@latest")["residual_weight"] == 1
    online |= {"freeze": ["encoder", "actions"], "tasks": [APPLES, PEARS]}
    train(config, out="frozen", stages="online", init=run, max_train_iter=40, settings={"online": online})
    assert changed(run, "frozen@latest") == {"features", "dynamics", "prediction"}
    assert weights("frozen@latest")["residual_weight"] == 0.5


@pytest.mark.learns
@pytest.mark.long
def test_fine_tuning_forgets_a_task_unless_it_rehearses_the_data(learned):
    config, run = learned
    online = {"tasks": [PEARS], "learning_rate": 1e-2}
    for weight in (0, 1):
        settings = {"online": online | {"rehearsal_weight": weight}, "env.n_evaluator_episode": 0}
        train(config, out=f"tuned{weight}", stages="online", init=run, max_train_iter=200, settings=settings)
    assert score("tuned0", APPLES) < 0.5 and score("tuned1", APPLES) == score("tuned1", PEARS) == 1
    before, after = (checkpoint.load(find_checkpoint(each)).spec.task_vectors for each in (run, "tuned1"))
    assert sorted(after) == sorted(before)


@pytest.mark.long
def test_the_adapt_stage_keeps_w_if_the_reward_differs_only_in_size(learned):
    config, run = learned
    train(
        config,
        out="stage",
        stages="adapt",
        init=run,
        settings={"adapt.tasks": [APPLES, MIX], "online.rehearsal_weight": 1},
    )
    adapt(run, APPLES, episodes=20, out="command")
    trained, stage, command = (checkpoint.load(find_checkpoint(x)).spec.task_weights for x in (run, "stage", "command"))
    assert stage[APPLES] == trained[APPLES] != command[APPLES] and min(stage[MIX]) < 0
    rewards = np.array([0.0, 1, 2])
    assert [_differs_only_in_size(rewards, size * rewards, rewards) for size in (3, 0, -1)] == [True, False, False]


@pytest.mark.curves
@pytest.mark.long
def test_stages_run_apart_or_stopped_give_the_same_weights(root):
    config = staged(root, [APPLES, PEARS], ["pretrain", "offline", "zero_shot", "adapt", "online"], updates=30)
    train(config, out="whole", settings={"policy.eval.final_episodes": 3, "run.threads": 2})
    for stages, budget in [("pretrain", 11), ("pretrain", 30), ("offline", 13), ("offline,adapt,online", 30)]:
        train(config, out="apart", stages=stages, max_train_iter=budget)
    for stage in ("pretrain", "offline"):
        assert not changed(f"whole/{stage}@latest", f"apart/{stage}@latest")
    assert find_checkpoint("whole") == Path("whole/online/ckpt/ckpt_best.pth.tar") and Path("whole/curves.png").exists()
    assert {row["stage"] for row in read_metrics(Path("whole/metrics.jsonl"))} == set(config["stages"])


def test_a_later_stage_can_start_from_a_chosen_checkpoint_of_the_same_folder(root):
    config = staged(root, [APPLES], ["pretrain"], updates=16, run__checkpoint_iters=8)
    train(config, out="run")
    train(config, out="run", stages="offline", init="run/pretrain@8")
    assert "features" in changed("run/pretrain@16", "run") and "features" not in changed("run/pretrain@8", "run")
    before = Path("run/config.yaml").read_bytes()
    with pytest.raises(UserError, match="holds a different run"):
        train(config, out="run", stages="offline", init="run/pretrain@16")
    assert Path("run/config.yaml").read_bytes() == before


def test_other_data_does_not_resume_a_run(root):
    shutil.copytree(root, "data")
    train(staged("data", [APPLES], ["offline"], updates=8), out="run")
    next(Path("data", "tiny-fruit-1@apples=1").rglob("part_1.h5")).unlink()
    with pytest.raises(UserError, match="not what run/offline started with"):
        train(staged("data", [APPLES], ["offline"], updates=16), out="run")


@pytest.mark.replay
@pytest.mark.long
def test_the_shipped_pipeline_makes_its_own_data(monkeypatch):
    monkeypatch.setattr("lzero_marl.play.summary.REPLAY_EPISODES", 1)
    monkeypatch.setattr("zoo.grid.SIDE", 60)  # or drawing five replays takes half the time
    small = ["data.episodes=6", "data.max_env_step=100", "data.check_episodes=2", "env.n_evaluator_episode=2"]
    small += ["env.collector_env_num=2", "policy.collect.n_sample=32", "policy.collect.warmup_episodes=0"]
    words = ["train", "lbf_sf_transfer", *small, "policy.eval.final_episodes=2", "adapt.episodes=2", "--out", "run"]
    main([*words, "--max-train-iter", "8"])
    parts = {file: file.stat().st_mtime_ns for file in Path("data").rglob("*.h5")}
    assert len(parts) == 3 and Path("run/replay.gif").exists() and Path("run/ckpt/ckpt_best.pth.tar").exists()
    main([*words, "--max-train-iter", "8", "--stages", "collect"])
    assert parts == {file: file.stat().st_mtime_ns for file in Path("data").rglob("*.h5")}
