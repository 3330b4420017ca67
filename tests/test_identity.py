"""One environment has one identity, and two have two."""

import importlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import pyarrow
import pytest
import torch
import yaml
from gymnasium import spaces

import record_names
from lzero_marl import UserError, train
from lzero_marl.entry import collect, data_info, eval_policy, sweep
from lzero_marl.report.gathering import gather
from lzero_marl.runs import saved_config
from lzero_marl.utils.fingerprints import fingerprint
from parallel import Cues
from record_names import QUICK, SHOP

OFFLINE = QUICK | {"stages": ["offline"], "data.quality": "random"}
VARIED = '''
import argparse, dataclasses, enum, functools, logging, pathlib, random, threading
import numpy as np, pandas, torch
from gymnasium import spaces
from parallel import Cues

ARGS = argparse.Namespace(size=3, seed=random.random())
PRICES = pandas.DataFrame({"price": [1.0, 2.0], "shop": ["a", "b"]})
LOCK, RNG = threading.Lock(), np.random.default_rng()
HERE, LOG, UNUSED = pathlib.Path(__file__).resolve().parent, logging.getLogger(__name__), random.random()


class Kind(enum.Enum):
    RED, BLUE = 1, 2


@dataclasses.dataclass
class Terms:
    rate: float = 0.5


@functools.cache
def helper(x):
    return x + 7


class Game(Cues):
    """A game."""

    board, kinds, shelf = torch.eye(2).bfloat16(), {Kind.RED: {"x", "y", "z"}, Kind.BLUE: set()}, spaces.Discrete(4)

    @property
    def bonus(self):
        return 11

    def pay(self, agent, action):
        with LOCK:
            LOG.info(HERE / "log")
            return PRICES.price[action] * ARGS.size + RNG.random() + Terms().rate + helper(agent in {"ann", "bob"})


def make_env():
    return Game(view="vector")
'''


def digest_of(source, folder="project"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "varied.py").write_text(source)
    return fingerprint(runpy.run_path(f"{folder}/varied.py")["make_env"]).digest


def last_iter(run):
    return torch.load(Path(run, "ckpt/ckpt_latest.pth.tar"))["last_iter"]


def script(file, prize=1):
    """The `make_env` of a script that is running."""
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(SHOP.replace("PRIZE = 1", f"PRIZE = {prize}"))
    return runpy.run_path(str(file), run_name="__main__")["make_env"]


def test_a_digest_is_the_same_in_any_process_and_folder_and_however_the_file_is_loaded():
    wanted = digest_of(VARIED)
    assert (
        digest_of("# A comment\n\n" + VARIED.replace("A game.", "Another docstring.") + "STEPS = 9", "moved") == wanted
    )
    code = "import varied; from lzero_marl.utils.fingerprints import *; print(fingerprint(varied.make_env).digest)"
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "PYTHONHASHSEED": "1"}
    done = subprocess.run([sys.executable, "-c", code], cwd="project", env=env, capture_output=True, text=True)
    assert done.stdout.strip() == wanted, done.stderr


def test_any_change_to_what_it_reaches_changes_the_digest():
    edits = [
        ("2.0]", "2.5]"),
        ('"b"]', '"c"]'),
        ("size=3", "size=4"),
        ("eye(2)", "eye(3)"),
        ('"z"', '"w"'),
        ("0.5", "0.6"),
    ]
    edits += [
        ("+ 7", "- 7"),
        ("11", "12"),
        ("Discrete(4)", "Discrete(5)"),
        ('"vector"', '"image"'),
        ("1, 2\n", "1, 3\n"),
    ]
    assert all(VARIED.count(old) == 1 for old, _ in edits)
    assert len({digest_of(VARIED), *(digest_of(VARIED.replace(*edit)) for edit in edits)}) == len(edits) + 1


class Depot:
    def __init__(self, stock):
        self.stock = stock


def depots_that_all_know_each_other(stock):
    depots = {Depot(stock * number) for number in range(40)}
    for depot in depots:
        depot.others = depots - {depot}
    return depots


def long_box(middle):
    return spaces.Box(0, np.insert(np.ones(3000, np.float32), 1500, middle))


@pytest.mark.parametrize(
    "data",
    [
        lambda n: pandas.DataFrame({"price": [1.0, n]}),
        lambda n: pandas.Series([1, 2], index=[0, n]),
        lambda n: torch.full((2000,), 1.0).index_fill(0, torch.tensor([1000]), n).requires_grad_(),
        lambda n: pyarrow.table({"price": [1, n]}),
        lambda n: torch.nn.PReLU(init=n),
        lambda n: [threading.Lock(), {"deep": [np.array([None, n])]}],
        lambda n: pandas.DataFrame([[1, n]], columns=["price", "price"]),
        lambda n: np.ma.masked_equal([1, 2, 3], n),
        lambda n: {"price": n}.values(),
        lambda n: spaces.Dict(stock=long_box(n)),
        depots_that_all_know_each_other,
    ],
)
def test_a_closure_counts_by_its_data(data):
    first, equal, other = (fingerprint((lambda held: lambda: Cues(held))(data(n))) for n in (2, 2, 3))
    assert first == equal and first.digest != other.digest and first.name != other.name


def test_an_installed_librarys_code_counts_only_where_it_has_no_name():
    source = "def make(): return {}\nfirst, second = lambda: make(), lambda: make(2)"
    old, new = ({"__name__": "library"} for _ in range(2))
    for version, names in enumerate((old, new)):
        exec(compile(source.format(version), "/lib/site-packages/library.py", "exec"), names)
    assert fingerprint(old["make"]) == fingerprint(new["make"])
    assert fingerprint(old["first"]) == fingerprint(new["first"]) != fingerprint(new["second"])


def test_a_long_chain_or_a_cycle_has_a_digest():
    chain = cycle = []
    for _ in range(5000):
        chain = [chain]
    cycle.append(chain)
    assert fingerprint(partial(Cues, chain)) == fingerprint(partial(Cues, chain))


def test_data_that_the_user_changes_in_place_is_another_run():
    options = {"view": "vector"}
    make = lambda: Cues(**options)  # noqa: E731
    train(make, out="run", max_train_iter=1, settings=QUICK)
    options["ending"] = "time"
    with pytest.raises(UserError, match="different run"):
        train(make, out="run", max_train_iter=2, settings=QUICK)


def test_every_spelling_is_one_run_one_dataset_and_one_task(monkeypatch):
    monkeypatch.syspath_prepend(".")
    as_script = script("corner.py")
    spellings = ["corner.py:make_env", "corner:make_env", f"{Path.cwd()}/corner.py:make_env", as_script]
    spellings.append(importlib.import_module("corner").make_env)
    for number, task in enumerate(spellings, 1):
        assert last_iter(train(task, max_train_iter=number, settings=QUICK)) == number
        assert data_info(collect("random", task, "random", number, out="data"))["episodes"] == number
    assert (os.listdir("runs"), len(list(Path("data").glob("[!.]*/random/*")))) == (["corner-make_env_seed0"], 1)
    assert list(eval_policy("runs/corner-make_env_seed0", tasks=spellings[1], episodes=1)["tasks"]) == [spellings[1]]
    with monkeypatch.context() as patch, pytest.raises(UserError, match="different run"):
        patch.setattr("corner.PRIZE", 5)
        train(spellings[1], max_train_iter=9, settings=QUICK)
    train(spellings[1], out="runs/other", seed=1, max_train_iter=1, settings=QUICK | {"env.eval_tasks": [as_script]})
    for forget in (False, True):  # a run of format 2 has no digests
        if forget:
            Path("runs/other/.identities.json").unlink()
        gathered = gather([Path("runs")])
        assert {cell for method in gathered.methods for cell in method.cells()} == {("trained", spellings[0])}
        assert gathered.spellings[spellings[1]] == spellings[0]


@pytest.mark.parametrize("files", [("maze.py", "market.py"), ("old/env.py", "new/env.py"), ("env.py", "env.py")])
def test_two_environments_share_no_run_no_dataset_and_no_task(files):
    first, second = script(files[0], 1), script(files[1], 5)
    train(first, out="runs/first", max_train_iter=1, settings=QUICK)
    with pytest.raises(UserError, match="different run"):
        train(second, out="runs/first", max_train_iter=2, settings=QUICK)
    folders = [collect("random", first, "random", 3, out="data")]
    with pytest.raises(UserError, match=r"no random data|other code or data"):
        train(second, out="offline", max_train_iter=1, settings=OFFLINE)
    folders.append(collect("random", second, "random", 3, out="data"))
    assert [data_info(folder)["return_mean"] for folder in folders] == [4, 20]
    train(second, out="runs/second", max_train_iter=1, settings=QUICK)
    assert len({cell for method in gather([Path("runs")]).methods for cell in method.cells()}) == 2


def test_scripts_get_folders_of_their_own_and_find_each_others_data_of_one_environment():
    runs = [train(script(*each), max_train_iter=1, settings=QUICK) for each in (("maze.py", 1), ("market.py", 5))]
    assert [run.name for run in runs] == ["maze-make_env_seed0", "market-make_env_seed0"]
    collect("random", script("recorder.py"), "random", 3, out="data")
    assert last_iter(train(script("learner.py"), out="run", max_train_iter=1, settings=OFFLINE)) == 1


def test_an_edited_environment_resumes_after_a_failure_or_once_its_record_is_deleted():
    def trained(source, updates):
        Path("shop.py").write_text(source)
        os.utime("shop.py", (updates, updates))
        return last_iter(train("shop.py:make_env", out="run", max_train_iter=updates, settings=QUICK))

    with pytest.raises(ArithmeticError):
        trained(SHOP.replace("Cues", "Breaks"), 200)
    assert trained(SHOP, 100) >= 100
    with pytest.raises(UserError, match=r"other code or data.*delete run/\.identities\.json"):
        trained(SHOP.replace("PRIZE = 1", "PRIZE = 2"), 101)
    Path("run/.identities.json").unlink()
    assert trained(SHOP.replace("PRIZE = 1", "PRIZE = 2"), 201) == 201


def test_a_finished_trial_of_an_edited_environment_is_not_taken_as_finished():
    script("shop.py")
    experiment = {"run": "shop.py:make_env", "stop": {"train_iter": 1}, "config": QUICK}
    Path("sweep.yaml").write_text(yaml.safe_dump({"shop": experiment}))
    sweep("sweep.yaml", out="runs", local=True)
    script("shop.py", 5), os.utime("shop.py", (1, 1))
    with pytest.raises(UserError, match="other code or data"):
        sweep("sweep.yaml", out="runs", local=True)


def test_what_format_2_stored_keeps_its_identity(capsys):
    with tarfile.open(Path(__file__).parent / "release/format_2_names.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()
    stored = json.loads(Path("expected.json").read_text())
    names = {run: saved_config(Path(run)).env for run in stored["runs"]}
    assert record_names.work(updates=2, episodes=3) == stored
    assert "0 to run, and 1 already finished" in capsys.readouterr().err
    assert all(last_iter(run) == 2 and saved_config(Path(run)).env.tasks == names[run].tasks for run in stored["runs"])
    assert [data_info(folder)["episodes"] for folder in stored["datasets"]] == [3] * len(stored["datasets"])
    shutil.rmtree("sweep")
    assert train(script("market.py", 5), max_train_iter=1, settings=QUICK) == Path("runs/market-make_env_seed0")
