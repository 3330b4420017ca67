"""Files that this project did not write. ODIS_DATA names ODIS's `dataset` folder; without it these are skipped."""

import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from lzero_marl.data.folders import parts_under
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry import data_info
from lzero_marl.tasks import find_task

ROOT = Path(os.environ.get("ODIS_DATA", Path(__file__).parents[2] / "shared/data/odis"))
pytestmark = pytest.mark.skipif(not ROOT.is_dir(), reason="needs the ODIS datasets")


@pytest.mark.parametrize(
    ("folder", "facts"),
    [
        ("cn-2/expert", (2000, 3984, 1.0, 2, 5)),
        ("cn-4/expert", (2000, 65392, 0.447, 4, 5)),
        ("3m/medium", (2000, 50450, 14.0041, 3, 9)),
    ],
)
def test_info(folder, facts):
    info = data_info(ROOT / folder)
    assert info == data_info(parts_under(ROOT / folder)[0])
    assert tuple(round(info[name], 4) for name in ("episodes", "steps", "return_mean", "agents", "actions")) == facts


@pytest.mark.parametrize(("name", "time_outs"), [("cn-2", 0), ("cn-4", 1106)])
def test_our_navigation_reproduces_every_recorded_step(name, time_outs):
    task, (part,) = find_task(name), parts_under(ROOT / name / "expert")
    with h5py.File(part) as file:
        obs, legal, actions, reward, filled = (
            file[key][:] for key in ("obs", "avail_actions", "actions", "reward", "filled")
        )
    simulator, endings = task.simulator(), []
    for e, steps in enumerate(filled.sum((1, 2)) - 1):
        views = [simulator.place(*obs[e, 0, 0].reshape(2, -1, 2).astype(int))]
        for t in range(steps):
            step = simulator.step(actions[e, t, :, 0])
            views.append(step.observations)
            assert step.phi == reward[e, t] and (step.terminated or step.truncated) == (t == steps - 1)
        endings.append(step.terminated)
        assert_array_equal(views, obs[e, : steps + 1])
        assert_array_equal(task.observe(np.concatenate(views)).legal, np.concatenate(legal[e, : steps + 1]))
    episodes = load_episodes([part], task)
    assert episodes.terminated[episodes.starts].tolist() == endings and endings.count(False) == time_outs


def test_the_starcraft_decoder_gives_every_recorded_mask():
    task = find_task("sc2:3m")
    episodes = load_episodes(parts_under(ROOT / "3m/medium"), task)
    seen = task.observe(episodes.obs.reshape(-1, task.observation_size))
    legal = episodes.legal.reshape(seen.legal.shape)
    assert_array_equal(seen.legal, legal)
    assert legal[:, 6:].sum() > 100_000 and seen.present[:, 1:4][legal[:, 6:]].all()
