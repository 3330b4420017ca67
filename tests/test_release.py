"""The two promises: what a release wrote still opens, and a program written against it still works."""

import inspect
import json
import re
import tarfile
from pathlib import Path

import pytest
import torch
import yaml

import lzero_marl
import record
from lzero_marl import Agent, cli, entry, extend, mcts
from lzero_marl.config import Config, released
from lzero_marl.config.files import merged
from lzero_marl.config.keys import key_names
from lzero_marl.entry.catalog import load_config
from lzero_marl.report.gathering import gather

ROOT = Path(__file__).parents[1]


@pytest.fixture
def expected():
    """Unpacks what the first release wrote, and gives what it measured."""
    with tarfile.open(ROOT / "tests/release/format_1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # before Python 3.11.4 there is none
        archive.extractall()
    return json.loads(Path("expected.json").read_text())


def assert_plays_the_same(run, expected):
    found = record.behaviour(f"{run}@latest")
    assert found.pop("values", 0) == pytest.approx(expected[run].pop("values", 0), abs=1e-4)
    assert found == expected[run]


def assert_resumes_the_same(run, resume):
    """As the release did, within what another CPU's rounding explains."""
    before, after, wanted = record.weights(run), record.weights(resume()), torch.load("resumed.pt")[run]
    moved, missed = (sum((other[name] - wanted[name]).abs().sum() for name in wanted) for other in (before, after))
    assert list(after) == list(wanted) and missed < 0.02 * moved


@pytest.mark.parametrize("kind", record.TYPES)
def test_each_policy_types_run_plays_and_resumes(kind, expected):
    assert_plays_the_same(kind, expected)
    rows = Path(kind, "metrics.jsonl").read_text()
    assert_resumes_the_same(kind, lambda: record.train_plain(kind, record.FINISHED))
    now = Path(kind, "metrics.jsonl").read_text()
    old, new = (
        [row for row in map(json.loads, text.splitlines()) if row["kind"] == "train"][-1] for text in (rows, now)
    )
    assert now.startswith(rows) and old.keys() <= new.keys()


def test_a_staged_run_plays_and_resumes(expected):
    assert_plays_the_same("staged", expected)
    assert_resumes_the_same("staged", lambda: record.train_staged("offline,adapt,online", record.FINISHED))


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


def test_a_finished_sweep_stays_finished_and_old_and_new_runs_are_one_method(expected, capsys):
    entry.sweep("sweep.yaml", out="sweep", local=True)
    assert "0 to run, and 1 already finished" in capsys.readouterr().err
    lzero_marl.train("ma_muzero/config.yaml", out="again", seed=1, max_train_iter=8)
    lzero_marl.train(record.SMALL, out="new", seed=2, max_train_iter=8)
    assert [len(method.runs) for method in gather(map(Path, ["ma_muzero", "again", "new"])).methods] == [2, 1]


@pytest.mark.parametrize("budget", [48_000, 16_000])  # its own, and a smaller one, as some of the zoo's now are
def test_a_sweep_of_the_old_defaults_stays_finished(budget, expected, capsys):
    Path("defaults.yaml").write_text(yaml.safe_dump(record.SMALL | {"exp_name": "runs/lbf_mz"}))
    changed = {"policy.learn.behaviour_weight": 2.0, "max_env_step": budget, "policy.eval.eval_freq": 250}
    experiment = record.EXPERIMENTS["swept"] | {"run": "defaults.yaml", "config": changed}
    Path("sweep.yaml").write_text(yaml.safe_dump({"swept": experiment}))
    entry.sweep("sweep.yaml", out="sweep", local=True)
    assert "0 to run, and 1 already finished" in capsys.readouterr().err


def test_an_old_gobigger_run_keeps_its_settings_under_todays_config():
    learn = {"entropy_weight": 0.02, "behaviour_temperature": 0.05, "value_weight": 40, "reward_weight": 40}
    old = load_config("gobigger_ez", {"policy.discount": 0.9, "policy.learn": learn | {"optimiser": "adamw"}})
    assert released.is_format_1(old) and released.as_started(load_config("gobigger_ez"), old) == old


def test_an_old_main_job_keeps_its_settings_under_todays_config():
    learn = {"entropy_weight": 0.1, "weight_decay": 1e-4, "lr_schedule": "cosine", "consistency_weight": 2.0}
    first = {"env": {"collector_env_num": 16, "evaluator_env_num": 16}, "policy.learn": learn}
    first |= {"policy.discount": 0.95, "policy.collect.n_sample": 128}
    old = load_config("lbf_sf_mz", merged(merged({}, released.PER_AGENT), first))
    assert released.is_format_1(old) and released.as_started(load_config("lbf_sf_mz"), old) == old


def test_an_old_run_says_what_it_keeps_and_refuses_other_settings(expected, capsys):
    record.train_plain("ma_muzero", 22)
    assert "policy.learn.optimiser=adamw" in capsys.readouterr().err
    with pytest.raises(lzero_marl.UserError, match=r"value_weight is 40\.0 there and 3\.0 here\. Choose"):
        lzero_marl.train(record.SMALL, out="ma_muzero", settings={"policy.learn.value_weight": 3})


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


def test_every_released_config_key_is_still_one(expected):
    def dotted(values, prefix=""):
        for name, value in values.items():
            yield from dotted(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]

    released = set(dotted(torch.load("ma_q/ckpt/ckpt_best.pth.tar")["config"]))
    assert len(released) > 130 and released <= set(key_names(Config))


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
