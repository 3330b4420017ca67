"""Minari's datasets, in each of its formats."""

import io
import json
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from PIL import Image

from lzero_marl import UserError
from lzero_marl.entry import data_info
from test_formats import load

FORMATS = ["hdf5", "arrow", "parquet"]
MASKS = np.int8([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
TABLES = np.arange(18, dtype=np.float32).reshape(3, 2, 3)
SPACE = {"type": "Tuple", "subspaces": [{"type": "Box", "shape": [2, 3]}, {"type": "Discrete", "n": 3}]}
SPACE = {"type": "Dict", "subspaces": {"camera": {"type": "Box", "shape": [32, 32, 3]}, "parts": SPACE}}


class Camera(gymnasium.Env):
    action_space = spaces.Discrete(3, start=5)
    observation_space = spaces.Dict(
        camera=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        parts=spaces.Tuple([spaces.Box(0, 99, (2, 3)), spaces.Discrete(3)]),
    )

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, True, False, {}


def jpeg(shade, rows):
    """Dark, but for its top `rows`."""
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[:rows] = shade
    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def lists(values):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values[0].size)


def write(kind, actions=(5, 7)):
    """Episodes 2 and 10, of two steps. The first terminates, and its pictures' bytes are all of one length."""
    folder = Path("set-v0/data")
    folder.mkdir(parents=True)
    (folder / "metadata.json").write_text(json.dumps({"observation_space": json.dumps(SPACE)}))
    for number in (10, 2):
        pictures = [jpeg(255, 16)] * 3 if number == 2 else [jpeg(255, rows) for rows in (0, 12, 32)]
        steps = {"actions": actions, "rewards": [number, 1.0], "terminations": [False, number == 2]}
        if kind == "hdf5":
            with h5py.File(folder / "main_data.hdf5", "a") as file:
                group, codes = file.create_group(f"episode_{number}"), [np.frombuffer(p, np.uint8) for p in pictures]
                group.update(steps | {"infos/action_mask": MASKS, "observations/parts/_index_0": TABLES})
                group["observations/parts/_index_1"] = [0, 1, 2]
                group.create_dataset(
                    "observations/camera", data=codes, dtype=h5py.vlen_dtype("u1") if number > 2 else None
                )
            continue
        parts = pa.StructArray.from_arrays([lists(TABLES), pa.array([0, 1, 2])], ["0", "1"])
        columns = {name: np.pad(values, (0, 1)) for name, values in steps.items()}
        columns["observations"] = pa.StructArray.from_arrays([pa.array(pictures), parts], ["camera", "parts"])
        columns["infos"] = pa.StructArray.from_arrays([lists(MASKS), pa.array(list("abc"))], ["action_mask", "note"])
        (folder / str(number)).mkdir()
        save = pyarrow.feather.write_feather if kind == "arrow" else pyarrow.parquet.write_table
        save(pa.table(columns), folder / f"{number}/part-0.{kind}")
    return "set-v0"


@pytest.mark.parametrize("kind", FORMATS)
def test_pictures_nested_spaces_masks_and_offset_actions_are_read(kind):
    assert data_info(write(kind)) == {"episodes": 2, "steps": 4, "return_mean": 7, "agents": 1, "actions": 3}
    episodes = load("set-v0", Camera)
    assert (episodes.reward.tolist(), episodes.actions.ravel().tolist()) == ([2, 1, 0, 10, 1, 0], [0, 2, 0] * 2)
    assert episodes.terminated.tolist() == [True] * 3 + [False] * 3
    assert episodes.legal[:, 0].tolist() == np.tile(MASKS > 0, (2, 1)).tolist()
    assert episodes.obs[4, 0, -9:].tolist() == [6, 7, 8, 9, 10, 11, 0, 1, 0]
    assert_allclose(episodes.obs[:, 0, 5:-9].mean(1), [0.5, 0.5, 0.5, 0, 12 / 32, 1], atol=0.01)


@pytest.mark.parametrize("kind", FORMATS)
def test_an_action_that_its_mask_rules_out_is_refused(kind):
    with pytest.raises(UserError, match="'action_mask' rules out, in episode 2 at step 1"):
        load(write(kind, actions=(5, 5)), Camera)


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_a_cut_off_or_missing_table_is_named(kind):
    table = Path(write(kind), f"data/10/part-0.{kind}")
    table.write_bytes(table.read_bytes()[:200])
    with pytest.raises(UserError, match="data/10 is cut off or damaged"):
        data_info("set-v0")
    table.unlink()
    with pytest.raises(UserError, match="data/10 has no Arrow or Parquet file"):
        data_info("set-v0")
