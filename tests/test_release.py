"""The two promises: what a release wrote still opens, and a program written against it still works."""

import inspect
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import lzero_marl
import record
import record_2
import record_libraries
from lzero_marl import Agent, cli, entry, extend, mcts
from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.config.keys import key_names
from lzero_marl.data.folders import named_parts
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry.catalog import load_config
from lzero_marl.model import checkpoint
from lzero_marl.report.gathering import gather
from lzero_marl.runs import saved_config
from lzero_marl.tasks import TaskSet

ROOT = Path(__file__).parents[1]


def unpacked(version):
    """Unpacks what that release wrote, and gives what it measured."""
    with tarfile.open(ROOT / f"tests/release/format_{version}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # before Python 3.11.4 there is none
        archive.extractall()
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def expected():
    return unpacked(1)


def assert_plays_the_same(run, expected):
    found = record.behaviour(f"{run}@latest")
    assert found.pop("values", 0) == pytest.approx(expected[run].pop("values", 0), abs=1e-4)
    assert found == expected[run]


def assert_resumes(run, resume):
    """From its weights, with its metrics, and with every step of its replay that is in a whole piece."""
    path, rows = Path(run, "ckpt/ckpt_latest.pth.tar"), Path(run, "metrics.jsonl").read_text()
    stored, migrated = torch.load(path), checkpoint.load(path).state
    old, new = (state["training"]["buffer"] for state in (stored, migrated))
    drawn, kept = old["priority"].numpy() > 0, new["priority"] > 0
    steps = np.asarray(old["columns"]["entities"])[drawn]
    steps = steps[steps.any((2, 3))] if steps.ndim == 4 else steps  # a coordinated team's agents
    ours = new["columns"]["entities"][kept]
    for column in migrated["spec"].get("log_columns", ()):
        ours[..., column] = np.log1p(ours[..., column])
    assert len(ours) == len(steps) or (old["written"] > len(drawn) and len(ours) > 0.6 * len(steps))
    assert {row.round(4).tobytes() for row in ours} <= {row.round(4).tobytes() for row in steps}

    resumed = torch.load(resume(stored["last_iter"] + 1) / "ckpt/ckpt_latest.pth.tar")
    assert resumed["format_version"] == 3 and resumed["last_iter"] > stored["last_iter"]
    assert resumed["training"]["buffer"]["written"] >= new["written"]
    moved = [
        (resumed["model"][name] - each).abs().max()
        for name, each in migrated["model"].items()
        if "encoder" in name and "units" not in name
    ]
    assert 0 < max(moved) < 0.3 or resumed.get("member") != stored.get("member")
    resume(2 * record.FINISHED)
    assert Path(run, "metrics.jsonl").read_text().startswith(rows)


@pytest.mark.parametrize("kind", record.TYPES)
def test_each_policy_types_run_plays_and_resumes(kind, expected):
    assert_plays_the_same(kind, expected)
    assert_resumes(kind, lambda updates: record.train_plain(kind, updates))
    config = saved_config(Path(kind))
    assert config.policy.learn.optimiser == "soap" and "earlier learner" in config.run.note


@pytest.mark.parametrize("name", record_2.RUNS)
def test_each_kind_of_run_of_format_2_plays_and_resumes(name):
    wanted = unpacked(2)[name]
    assert record_2.values(name) == pytest.approx(wanted, abs=1e-4)
    tasks = record_2.RUNS[name].get("env.tasks")
    assert entry.eval_policy(name, tasks=tasks, episodes=1)["tasks"]
    later = lzero_marl.train(merged(record.SMALL, record_2.RUNS[name]), out="later", init=name, max_train_iter=1)
    new, old = (checkpoint.load(Path(run, "ckpt/ckpt_best.pth.tar")).spec for run in (later, name))
    assert (new.reading, new.family) == (old.reading, old.family)
    assert_resumes(name, lambda updates: record_2.train_plain(name, updates))
    assert record_2.values(name) != pytest.approx(wanted, abs=1e-4) or name == "baseline"


@pytest.mark.parametrize("version", [1, 2])
def test_a_staged_run_plays_and_resumes(version):
    expected = unpacked(version)
    if version == 1:
        assert_plays_the_same("staged", expected)
    else:
        assert record_2.values("staged") == pytest.approx(expected["staged"], abs=1e-4)
    pretrained = record.weights("staged/pretrain")
    record.train_staged("collect,pretrain,offline,adapt,online", record.FINISHED)
    assert (
        not Path("staged/.stale").exists() and torch.load("staged/offline/ckpt/ckpt_latest.pth.tar")["last_iter"] == 24
    )
    assert all(
        torch.equal(record.weights("staged")[name], pretrained[name])
        for name in ("features.phi.weight", "features.unit")
    )


@pytest.mark.parametrize(("name", "task"), record_2.RECORDED.items())
def test_a_dataset_of_the_users_own_environment_has_todays_rows(name, task):
    unpacked(2)
    opened = TaskSet(load_config(task).env).trained[0]
    today = entry.collect("random", task, "random", 2, out="today")
    old, new = (load_episodes(named_parts(folder), opened) for folder in (f"{name}_data", today))
    np.testing.assert_allclose(old.obs, new.obs, rtol=1e-5)
    assert entry.collect("random", task, "random", 3, out=f"{name}_data").relative_to(
        f"{name}_data"
    ) == today.relative_to("today")
    assert entry.data_info(f"{name}_data")["episodes"] == 3


@pytest.mark.parametrize("name", ["pair", "pendulum", pytest.param("riddle", marks=pytest.mark.xdist_group("jaxmarl"))])
def test_a_run_goes_on_reading_its_environment_as_it_did(name, capsys):
    """As a team of two; with actions in the declared range; and with a common reward summed over three agents."""
    then, now = unpacked("2_libraries")[name], record_libraries.returns(name)
    assert set(now) - {0, 3} == {-3} if name == "riddle" else now == pytest.approx(then)  # JAX's keys are others now
    record_libraries.trained(name, 4)
    assert "Resuming at" in capsys.readouterr().err


def test_format_2s_recording_goes_on_in_its_folder_and_its_sweep_stays_finished(capsys):
    expected = unpacked(2)
    assert entry.data_info("data") == expected["data"] and str(record_2.record_from_teacher(3)) == expected["taught"]
    assert entry.data_info("taught")["episodes"] == 3
    entry.sweep("sweep.yaml", out="sweep", local=True)
    assert "0 to run, and 1 already finished" in capsys.readouterr().err


def test_a_dataset_reads_the_same_and_its_recording_goes_on_in_its_folder(expected):
    assert entry.data_info("data") == expected["data"]
    assert str(record.record_from_teacher(3)) == expected["taught"]
    assert entry.data_info("taught")["episodes"] == 3


def test_a_run_on_the_users_own_environment_resumes_under_its_old_name(expected):
    names = torch.load("own/ckpt/ckpt_latest.pth.tar")["config"]["env"]["tasks"]
    for updates in (24, record.FINISHED):
        saved = torch.load(record.train_own(updates) / "ckpt/ckpt_latest.pth.tar")
        assert (saved["last_iter"], saved["config"]["env"]["tasks"], saved["config"]["run"]["tags"]) == (
            updates,
            names,
            ["3e-4"],
        )


def test_a_finished_sweep_stays_finished_and_runs_of_the_two_learners_are_not_one_method(expected, capsys):
    Path("sweep.yaml").write_text(yaml.safe_dump(record.EXPERIMENTS))  # without `batch_size`
    entry.sweep("sweep.yaml", out="sweep", local=True)
    assert "0 to run, and 1 already finished" in capsys.readouterr().err
    lzero_marl.train("ma_muzero/config.yaml", out="again", seed=1, max_train_iter=8)
    lzero_marl.train("again/config.yaml", out="new", seed=2)
    assert sorted(len(method.runs) for method in gather(map(Path, ["ma_muzero", "again", "new"])).methods) == [1, 2]


@pytest.mark.parametrize("budget", [48_000, 16_000])  # its own, and a smaller one, as some of the zoo's now are
def test_a_sweep_of_the_old_defaults_stays_finished(budget, expected, capsys):
    Path("defaults.yaml").write_text(yaml.safe_dump(record.SMALL | {"exp_name": "runs/lbf_mz"}))
    changed = {"policy.learn.behaviour_weight": 2.0, "max_env_step": budget, "policy.eval.eval_freq": 250}
    experiment = record.EXPERIMENTS["swept"] | {"run": "defaults.yaml", "config": changed}
    Path("sweep.yaml").write_text(yaml.safe_dump({"swept": experiment}))
    entry.sweep("sweep.yaml", out="sweep", local=True)
    assert "0 to run, and 1 already finished" in capsys.readouterr().err


def test_an_old_run_still_refuses_another_model(expected):
    with pytest.raises(lzero_marl.UserError, match=r"policy.model.width is 4 there and 6 here"):
        lzero_marl.train(record.SMALL, out="ma_muzero", settings={"policy.model.width": 6})


# The first release's surface: the arguments in order, with `*` before those that only go by name.
SIGNATURES = {
    entry.train: "config * out seed max_env_step max_train_iter init stages note tags settings",
    entry.eval_policy: "run * tasks episodes seed simulations reward replay settings",
    entry.collect: "source task quality episodes * out until max_env_step seed settings",
    entry.adapt: "run task * out data episodes seed settings",
    entry.data_info: "path *",
    entry.diagnose: "run * task episodes positions rollouts seed simulations settings",
    entry.sweep: "file * out address local",
    entry.report: "folders * out tags figures",
    lzero_marl.make_configs: "values *",
    lzero_marl.train_script: "path *",
    Agent.load: "run task reward * simulations encoder entities settings",
    Agent.reset: "self seed *",
    Agent.act: "self observations masks *",
    Agent.explain: "self *",
    mcts.search: "root expand * num_simulations rng options tree threads",
    mcts.Root: "state logits value mask weights prefix_steps memory *",
    mcts.Step: "state logits value reward discount *",
    mcts.Result: "action policy prior visits value q psi action_psi tree *",
    mcts.SearchOptions: "algorithm temperature max_depth min_q_range max_considered rescale value_scale visit_offset "
    "pb_c_init pb_c_base dirichlet_fraction dirichlet_alpha *",
    mcts.Tree: "*",
    mcts.Fused: "network actions discount *",
    mcts.Network: "inputs layers * instructions trainable",
    mcts.Linear: "source target weight bias add relu *",
    mcts.Norm: "source target weight bias *",
    mcts.Match: "source target actions *",
}
COMMANDS = [
    "list",
    "train C k=1 --seed 1 --out D --init R --stages a,b --max-env-step 1 --max-train-iter 1 --note T --tag a b",
    "eval R k=1 --task a b --episodes 1 --seed 1 --simulations 1 --reward a=1,b=2 --replay F --json --opponent R",
    "eval R --partner a=R --out D",
    "train C --imitate R",
    "report D --out F --cross-play",
    "collect R k=1 --task a --quality q --episodes 1 --out D --until 0.5 --max-env-step 1 --seed 1",
    "adapt R k=1 --task a --data P --episodes 1 --out D --seed 1",
    "data info P --json",
    "diagnose R k=1 --task a --episodes 1 --positions 1 --rollouts 1 --seed 1 --simulations 1 --json",
    "sweep F --out D --address A",
    "sweep F --out D --local",
    "report D E --out F --tag a b --figures pdf --method N D --best a=1",
]


@pytest.mark.parametrize("function", SIGNATURES, ids=lambda function: function.__qualname__)
def test_a_released_function_takes_its_arguments(function):
    ordered, named = (part.split() for part in SIGNATURES[function].split("*"))
    signature = inspect.signature(function)
    assert list(signature.parameters)[: len(ordered)] == ordered
    signature.bind(*ordered, **dict.fromkeys(named))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_released_command_hands_its_flags_to_its_function(command, monkeypatch):
    class Called(Exception):
        pass

    def instead_of(function):
        def call(*ordered, **named):
            raise Called(*inspect.signature(function).bind(*ordered, **named).arguments)

        return call

    for name in entry.__all__:
        monkeypatch.setattr(entry, name, instead_of(getattr(entry, name)))
    monkeypatch.setattr(cli, "_list", instead_of(cli._list))
    with pytest.raises(Called) as call:
        cli.main(command.split())
    flags = {flag.replace("-", "_") for flag in re.findall(r"--(\S+)", command)} - {"json"}
    assert {name.removesuffix("s") for name in flags} <= {name.removesuffix("s") for name in call.value.args}


def test_every_released_config_key_is_still_one_or_has_its_upgrade_step(expected):
    def dotted(values, prefix=""):
        for name, value in values.items():
            yield from dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]

    released = set(dotted(torch.load("ma_q/ckpt/ckpt_best.pth.tar")["config"]))
    gone = released - set(key_names(Config))
    assert len(released) > 130 and all(f"`{name}`" in (ROOT / "CHANGELOG.md").read_text() for name in gone)


def test_the_manual_lists_the_whole_surface_and_no_more():
    page = (ROOT / "docs/api.md").read_text()
    assert set(re.findall(r"--[a-z][a-z-]*", page)) == set(re.findall(r"--[a-z][a-z-]*", " ".join(COMMANDS)))
    table = dict(re.findall(r"^\| `(\w+)\(.*?\)` \|(.*)\|$", page.partition("### Agent")[0], re.M))
    assert set(table) == set(entry.__all__) and lzero_marl.train is entry.train
    for name, cell in table.items():
        named = [
            p.name for p in inspect.signature(getattr(entry, name)).parameters.values() if p.kind == p.KEYWORD_ONLY
        ]
        assert re.findall(r"`(\w+)`", cell) == named
    assert all(f"`{name}" in page and hasattr(mcts, name) for name in mcts.__all__)
    extending = (ROOT / "docs/extending.md").read_text()
    assert all(f"`{name}" in extending and hasattr(extend, name) for name in extend.__all__)
    assert issubclass(lzero_marl.UserError, ValueError)
