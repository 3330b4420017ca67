"""Names and numbers are taken as they were typed."""

import json
import shutil
from functools import reduce
from pathlib import Path

import h5py
import pytest
import torch
import yaml

from lzero_marl import Agent, UserError, train
from lzero_marl.config.files import parse_settings, parse_yaml, to_yaml
from lzero_marl.entry import adapt, collect, data_info, diagnose, eval_policy, report, sweep
from lzero_marl.entry.catalog import load_config
from lzero_marl.report.curves import save_curves
from lzero_marl.report.reading import read_run
from lzero_marl.runs import saved_config
from parallel import Cues
from test_adapters import small

WORDS = ["010", "08", "1.10", "1e3", "0x1F", "1_000", "1:30", "1:30.5", "no", "ON", "2026-12-30", "St. Pauli"]


@pytest.mark.parametrize(("typed", "seed"), [("010", 10), ("09", 9), ("0", 0), ("0x10", 16), ("1_0", 10), ("1e1", 10)])
def test_a_number_is_decimal(typed, seed):
    Path("mine.yaml").write_text(f"seed: {typed}\nenv.tasks: [cn-3]")
    assert load_config("mine.yaml").seed == load_config("cn-3", parse_settings([f"seed={typed}"])).seed == seed


@pytest.mark.parametrize("setting", ["seed=1:30", "seed=yes", "policy.cuda=1"])
def test_what_only_looks_like_a_number_or_a_flag_is_refused(setting):
    with pytest.raises(UserError, match="must be"):
        load_config("cn-3", parse_settings([setting]))


def test_a_word_stays_text_where_a_key_wants_text():
    teams = ", ".join(f"{word}: [{word}]" for word in [*WORDS, "10", "1.1"])
    settings = [f"run.tags=[{', '.join(WORDS)}]", f"env.teams={{{teams}}}", "run.note=try #2", "env.global_state=on"]
    config = load_config("cn-3", parse_settings(settings))
    assert (config.run.tags, config.run.note, config.env.global_state) == (WORDS, "try #2", True)
    assert config.env.teams == {word: [word] for word in [*WORDS, "10", "1.1"]}
    assert parse_yaml(to_yaml({"words": WORDS}), "") == {"words": WORDS}


@pytest.mark.parametrize("names", [("St. Pauli", "St"), ("items", "1.")])
def test_a_team_has_any_name(names):
    for updates in (1, 2):
        run = small(Cues, updates, **{f"env.teams.{names[0]}": ["ann"], "env.teams": {names[1]: ["bob"]}})
    (row,) = eval_policy(run, episodes=2, opponent="random")["tasks"].values()
    assert tuple(row["team_returns"]) == tuple(read_run(run).config["env.teams"]) == names


class Road(Cues):
    def step(self, actions):
        *outcome, _ = super().step(actions)
        return *outcome, {"ann": {"km/h": 2.0, "../../up: 1.5": 1.0, "items": 0.0}}


def test_a_feature_has_any_name():
    features = {"env.features": ["km/h", "../../up: 1.5", "items"]}
    run = small("test_names:Road", 1, **features, **{"policy.task_vectors": [{"items": 1}]})
    task = "test_names:Road@km/h=5@../../up: 1.5=-1"
    assert eval_policy(run, tasks=task, episodes=2)["tasks"][task]["returns"] == [18, 18]
    folder = collect(run, task, "medium", 2, out="data")
    assert folder.resolve().parents[2] == Path("data").resolve() and data_info(folder)["return_mean"] == 18


@pytest.mark.filterwarnings("error")
def test_a_plot_shows_any_name(monkeypatch):
    names, shown = ["bids_$5_to_$9.py:Game", "_private:make", "市场:make"], []
    monkeypatch.setattr("matplotlib.text.Text.draw", lambda text, _: shown.append(text.get_text()))
    save_curves(
        Path("curves.png"), [{"kind": "eval", "task": n, "env_step": 0, "return_mean": 1} for n in names], names, False
    )
    assert set(names) <= set(shown)


def test_a_key_of_absurd_depth_is_refused():
    nested = reduce(lambda inner, _: {"policy": inner}, range(5000), 1)
    Path("deep.yaml").write_text("? " + "policy." * 5000 + "x\n: 1")
    for source, settings in [("cn-3", {"policy." * 5000: 1}), ("cn-3", nested), (nested, {}), ("deep.yaml", {})]:
        with pytest.raises(UserError, match="more than 32 parts"):
            load_config(source, settings)


@pytest.mark.parametrize(
    "call",
    [
        lambda run: eval_policy(Cues),
        lambda run: eval_policy(run, opponent=Cues),
        lambda run: eval_policy(run, replay=Cues),
        lambda run: Agent.load(Cues),
        lambda run: diagnose(Cues),
        lambda run: adapt(Cues, Cues, episodes=1, out="new"),
        lambda run: train(Cues, init=Cues),
        lambda run: train(Cues, out=Cues),
        lambda run: report(Cues, out="page.html"),
        lambda run: report(methods={"ours": [Cues]}, out="page.html"),
        lambda run: sweep(Cues, out="runs"),
        lambda run: data_info(Cues),
    ],
)
def test_a_function_in_place_of_a_path_is_refused(call, lbf_run):
    with pytest.raises(UserError, match=r"must be given as a path|Wrap a function in"):
        call(lbf_run)


@pytest.mark.parametrize("version", [0, "2", 99])
def test_only_a_later_format_asks_for_an_upgrade(version, lbf_run):
    def with_version(name, load, dump):
        run = Path(shutil.copytree(lbf_run, name.replace("/", "-")))
        text = (run / name).read_text() if (run / name).exists() else "{}"
        (run / name).write_text(dump(load(text) | {"format_version": version}))
        return run

    torch.save(torch.load(lbf_run / "ckpt/ckpt_best.pth.tar") | {"format_version": version}, "old.pth.tar")
    with h5py.File(part := collect("random", "tiny:delay", "random", 1, out="data") / "part_0.h5", "a") as file:
        file.attrs["lzero_marl"] = json.dumps({"format_version": version})
    run = with_version("config.yaml", yaml.safe_load, yaml.safe_dump)
    others = [with_version(name, json.loads, json.dumps) for name in ("scores.json", ".trial.json", ".identities.json")]
    for read, path in [
        (eval_policy, "old.pth.tar"),
        (data_info, part),
        (saved_config, run),
        *((read_run, r) for r in [run, *others]),
    ]:
        with pytest.raises(UserError) as refusal:
            read(path)
        assert ("upgrade" in str(refusal.value).lower()) == (version == 99), refusal.value
