"""Dataset files: ours, as others save them, and damaged."""

import json
import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tiny
from lzero_marl import UserError, train
from lzero_marl.cli import main
from lzero_marl.config import DataConfig
from lzero_marl.data.folders import parts_under, require_parts
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry import collect, data_info
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import find_task

TASK = "cn-3"


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    return collect("random", TASK, "random", 12, out=tmp_path_factory.mktemp("data")) / "part_0.h5"


@pytest.fixture
def arrays(part):
    with h5py.File(part) as file:
        return {name: field[:] for name, field in file.items()}


def save(path, arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return Path(path)


def load(path, task=TASK, most=None):
    return load_episodes(parts_under(Path(path)), find_task(task), most)


def assert_same(ours, theirs):
    for name in ("obs", "legal", "actions", "reward", "steps", "terminated"):
        assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)


def test_our_files_have_the_odis_layout(part, arrays, capsys):
    assert {name: (values.shape[2:], values.dtype.name) for name, values in arrays.items()} == {
        "obs": ((3, 12), "float32"),
        "state": ((12,), "float32"),
        "actions": ((3, 1), "int64"),
        "actions_onehot": ((3, 5), "float32"),
        "avail_actions": ((3, 5), "int32"),
        "reward": ((1,), "float32"),
        "terminated": ((1,), "uint8"),
        "filled": ((1,), "int64"),
        "truncated": ((1,), "uint8"),
        "features": ((1,), "float32"),
    }
    assert {values.shape[:2] for values in arrays.values()} == {(12, 51)}
    steps, won = arrays["filled"].sum((1, 2)) - 1, arrays["reward"].sum((1, 2))
    assert 0 < won.sum() < 12
    assert_array_equal(arrays["terminated"].argmax(1)[:, 0], steps - 1)
    assert_array_equal(arrays["truncated"].sum((1, 2)), 1 - won)
    assert part.parts[-4:-2] == (TASK, "random")
    with h5py.File(part) as file:
        about = json.loads(file.attrs["lzero_marl"])
    assert (about["format_version"], about["task"], about["policy"]) == (1, TASK, "random")
    main(["data", "info", str(part), "--json"])
    expected = {
        "episodes": 12,
        "steps": steps.sum(),
        "return_mean": pytest.approx(won.mean()),
        "agents": 3,
        "actions": 5,
    }
    assert json.loads(capsys.readouterr().out) == expected


def test_files_as_people_have_them_load_the_same(part, arrays):
    theirs = {name: arrays[name] for name in arrays.keys() - {"truncated", "features"}}
    spoiled = theirs | {
        name: np.where(theirs["filled"][..., None], theirs[name], np.nan) for name in ("obs", "actions")
    }
    for variant in [
        theirs,
        spoiled,  # the padding may hold anything
        {name: values for name, values in theirs.items() if name not in ("state", "actions_onehot")},
        {name: values[..., 0] if values.shape[-1] == 1 else values for name, values in theirs.items()},
        {name: np.concatenate([values, 0 * values[:2]]) for name, values in theirs.items()},  # unused slots
        theirs | {name: theirs[name].astype(bool) for name in ("filled", "terminated", "avail_actions")},
        *({name: values.astype(kind) for name, values in theirs.items()} for kind in ("u1", ">i2", "f2", "f8")),
    ]:
        assert_same(load(save("variant.h5", variant)), load(part))


@pytest.mark.parametrize("folder", ["my data/cn-3/medium-replay/a run", "my data/cn/cn-3/medium_replay/run"])
@pytest.mark.parametrize("quality", ["medium-replay", {TASK: "medium_replay"}])
def test_parts_layouts_and_spellings(part, arrays, folder, quality):
    for k in range(12):
        save(f"{folder}/part_{k}.h5", {name: values[k : k + 1] for name, values in arrays.items()})
    Path(folder, "loop").symlink_to(".")
    Path(folder, "._part_0.h5").write_text("from a Mac")
    parts = require_parts(DataConfig(root="my data", quality=quality), find_task(TASK))
    assert_same(load_episodes(parts, find_task(TASK)), load(part))
    assert data_info("my data") == data_info(part)
    assert_same(load(folder, most=3), load(part).pick([0, 4, 8]))


def poke(value, step=0):
    def change(values):
        values = values.astype(float)
        values[5, step] = value
        return values

    return change


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        *((name, None, "is missing") for name in ("obs", "actions", "avail_actions", "reward", "terminated", "filled")),
        *((name, poke(np.nan), "a NaN or an infinity, in episode 5 at step 0") for name in ("obs", "reward", "state")),
        ("obs", poke(1e300), "a NaN or an infinity"),
        ("features", poke(-np.inf), "a NaN or an infinity"),
        *(("actions", poke(value), "not one of 0 to 4") for value in (5, -1, 0.5)),
        ("avail_actions", poke(2), "other than 0 and 1"),
        ("filled", poke(0), "has a gap"),
        ("terminated", poke(1), "before the episode's end"),
        ("reward", lambda values: values[:-1], "does not fit"),
        ("obs", lambda values: values[..., :8], "another task's or engine's"),
        ("avail_actions", lambda values: values[..., [0] * 9], "another task's or engine's"),
        ("reward", lambda values: values.astype("S4"), "must be numbers"),
        ("obs", lambda _: h5py.ExternalLink("other.h5", "obs"), "Links are not followed"),
        ("obs", lambda _: h5py.SoftLink("/state"), "Links are not followed"),
    ],
)
def test_a_bad_field_is_refused_by_file_and_field(part, arrays, name, change, message):
    shutil.copy(part, "other.h5")
    good = arrays.pop(name)
    with pytest.raises(UserError, match=f"^bad.h5: '{name}' .*{message}"):
        load(save("bad.h5", arrays | ({name: change(good)} if change else {})))


def test_a_file_with_no_step_is_refused(arrays):
    with pytest.raises(UserError, match=r"^empty\.h5: .*'filled' marks no steps"):
        load(save("empty.h5", arrays | {"filled": 0 * arrays["filled"]}))


def test_data_kept_elsewhere_or_declared_too_large_is_not_read(part, arrays):
    obs = arrays.pop("obs")
    obs.tofile("raw")
    layout = h5py.VirtualLayout(obs.shape, "f4")
    layout[:] = h5py.VirtualSource(part, "obs", obs.shape)
    for make, message in [
        (lambda file: file.create_dataset("obs", obs.shape, "f4", external=[("raw", 0, obs.nbytes)]), "not followed"),
        (lambda file: file.create_virtual_dataset("obs", layout), "not followed"),
        (lambda file: file.create_dataset("obs", (10**10, 51, 3, 12), "f4", chunks=obs.shape), "limit of 16 GiB"),
        (lambda file: file.create_dataset("obs", (1, 10**7, 3, 12), "f4", chunks=(1, 1, 3, 12)), "256 MiB"),
    ]:
        with h5py.File(save("bad.h5", arrays), "a") as file:
            make(file)
        with pytest.raises(UserError, match=f"'obs' .*{message}"):
            data_info("bad.h5")


def test_another_map_of_the_same_shapes_is_refused():
    folder = collect("random", "lbforaging:Foraging-5x5-2p-2f-v2", "random", 1, out="data")
    assert len(load(folder, "Foraging-5x5-2p-2f-v3").starts) == 1
    with pytest.raises(UserError, match="recorded on Foraging-5x5-2p-2f-v3"):
        load(folder, "Foraging-6x6-2p-2f-v3")


def test_a_fuzzed_file_is_refused_or_reads_the_same(part):
    data, rng, good, refused = part.read_bytes(), np.random.default_rng(0), load(part), 0
    for trial in range(600):
        mutant = np.frombuffer(data, np.uint8).copy()
        mutant[rng.integers(len(data), size=1 + trial % 4)] = rng.integers(256)
        Path("fuzzed.h5").write_bytes(mutant[: rng.integers(len(data))] if trial % 10 == 0 else mutant)
        try:
            assert_same(load("fuzzed.h5"), good)
        except UserError as error:
            assert str(error).startswith("fuzzed.h5")
            refused += 1
    assert refused > 150


def test_memory_follows_the_steps_and_not_the_padding():
    """20,000 episodes of two steps, as in ODIS's cn-2, against 2,000: the peak of a whole offline run."""
    with h5py.File(collect("random", "cn-2", "random", 1, out="seed") / "part_0.h5") as file:
        one = {
            name: field[:] * (np.arange(51) < 3).reshape(-1, *[1] * (field.ndim - 2)) for name, field in file.items()
        }
    save("one.h5", {name: values.astype("f4").repeat(2000, 0) for name, values in one.items() if name != "truncated"})
    peaks = []
    for parts in (1, 1, 10):  # the first run imports what the others need
        (folder := Path(f"data{len(peaks)}/cn-2/expert/run")).mkdir(parents=True)
        for k in range(parts):
            (folder / f"part_{k}.h5").hardlink_to("one.h5")
        settings = {"env.tasks": ["cn-2"], "env.n_evaluator_episode": 0, "data.root": f"data{len(peaks)}"}
        if peaks:
            tracemalloc.start()
        train("navigation_sf_offline", out=f"run{len(peaks)}", max_train_iter=2, settings=settings)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 5e6 < peaks[2] - peaks[1] < 45e6  # padded, the observations alone are 70 MB


@pytest.mark.long
def test_a_killed_collect_leaves_whole_parts_and_goes_on():
    words = ["collect", "random", "--task", "cn-2", "--quality", "random", "--episodes", "520", "--out"]
    process = subprocess.Popen([sys.executable, "-m", "lzero_marl", *words, "cut"])
    while not list(Path("cut").rglob("part_0.h5")):
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    process.wait()
    kept = {file: file.stat().st_mtime_ns for file in Path("cut").rglob("*.h5")}
    assert data_info("cut")["episodes"] == 250 * len(kept) < 520
    for root in ("cut", "whole"):
        main([*words, root])
    assert_same(load("cut", "cn-2"), load("whole", "cn-2"))
    assert len(np.unique(load("cut", "cn-2").obs[load("cut", "cn-2").starts], axis=0)) > 490
    assert all(file.stat().st_mtime_ns == when for file, when in kept.items())


@pytest.mark.learns
@pytest.mark.long
def test_each_quality_from_a_config():
    config = tiny.config(
        ["tiny:delay"],
        data__check_iters=8,
        data__medium_score=0.6,
        data__expert_score=0.9,
        data__max_env_step=3000,
        env__evaluator_env_num=64,
    )
    returns = {}
    for quality in ("medium", "expert", "medium-replay", "expert_replay", "medium-expert"):
        folder = collect(config, "tiny:delay:2", quality, 300, out="data")
        returns[quality] = load(folder, "tiny:delay:2").returns
    means = {quality: values.mean() for quality, values in returns.items()}
    assert means["medium-replay"] < means["medium"] < means["medium-expert"] < means["expert"]
    assert means["medium-replay"] < means["expert_replay"] < means["expert"]
    assert 0.5 < means["medium"] < 0.8 and means["expert"] > 0.85
    assert [len(returns[quality]) for quality in ("medium", "expert", "medium-expert")] == [300] * 3


@pytest.mark.learns
@pytest.mark.long
def test_a_step_cap_records_the_best_policy_and_a_run_can_be_recorded(capsys):
    config = tiny.config(["tiny:delay"], data__check_iters=40, env__evaluator_env_num=64)
    folder = collect(config, "tiny:delay", "expert", 200, out="capped", until=5, max_env_step=1200)
    rows = read_metrics(next(Path("capped").rglob("metrics.jsonl")))
    best = max(row["return_mean"] for row in rows if row["kind"] == "eval")
    assert f"The step cap came before a score of 5. The best policy scored {best:.3g}." in capsys.readouterr().err
    assert best > 0.8 and data_info(folder)["return_mean"] == pytest.approx(best, abs=0.1)  # random: 1/3
    greedy = {"policy.eval.temperature": 0}
    folder = collect(
        train(config, out="run", max_train_iter=200), "tiny:delay:3", "expert", 50, out="data", settings=greedy
    )
    assert data_info(folder)["agents"] == 3 and data_info(folder)["return_mean"] > 0.8
