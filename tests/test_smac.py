"""SMAX against jaxmarl itself, and the StarCraft adapter against a stand-in for the game."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl import UserError, train
from lzero_marl.config import EnvConfig
from lzero_marl.entry import collect, eval_policy
from lzero_marl.tasks import find_task
from lzero_marl.utils.actions import random_actions
from zoo.smac.envs import task as columns

pytestmark = pytest.mark.xdist_group("smax")  # compiling takes seconds, once in each process


def test_smax_has_jaxmarls_masks_and_endings_and_batching_changes_nothing():
    task, rng = find_task("smax:2s3z"), np.random.default_rng(0)
    alone, batch, envs = task.simulator(), task.vector_env(40, EnvConfig()), np.arange(3, 23)
    import jax

    game, attacks = batch.engine.env, 0
    masks = jax.jit(game.get_avail_actions)
    for seed in range(3):
        observations, over = alone.reset(seed), False
        batch.reset(envs, range(seed + len(envs) - 1, seed - 1, -1))
        while not over:
            legal, theirs = task.observe(observations).legal, masks(alone.env.lanes.state(0))
            assert_array_equal(legal, [theirs[agent] for agent in game.agents])
            attacks += legal[:, 5:].sum()
            actions = random_actions(legal, rng) if alone.env.lanes.steps(0) > 6 else np.ones(5, int)
            step = alone.step(actions)
            assert_array_equal(step.observations, batch.step(envs, np.tile(actions, (len(envs), 1))).seen.obs[-1])
            observations, over = step.observations, step.terminated or step.truncated
        assert step.terminated and step.info == {"won": False} and not task.alive(observations).any()
    assert attacks > 50


def test_importing_smax_prints_nothing():
    code = "import io, sys; out = sys.stdout = io.StringIO(); import zoo.smac.envs.smax; assert sys.stdout is out"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("3m", (3, 30, 9)),
        ("8m", (8, 80, 14)),
        ("5m_vs_6m", (5, 55, 12)),
        ("27m_vs_30m", (27, 285, 36)),
        ("2s3z", (5, 80, 11)),
        ("3s5z_vs_3s6z", (8, 136, 15)),
        ("3s_vs_5z", (3, 48, 11)),
        ("MMM", (10, 160, 16)),
        ("MMM2", (10, 176, 18)),
        ("protoss_5_vs_5", (5, 92, 11)),
        ("terran_5_vs_5", (5, 82, 11)),
        ("zerg_10_vs_11", (10, 170, 17)),
        ("1c3s5z", (9, 162, 15)),
        ("6h_vs_8z", (6, 78, 14)),
        ("2s_vs_1sc", (2, 17, 7)),
        ("2c_vs_64zg", (2, 332, 70)),
        ("2m_vs_1z", (2, 16, 7)),
        ("corridor", (6, 156, 30)),
        ("so_many_baneling", (7, 202, 38)),
        ("bane_vs_bane", (24, 336, 30)),
    ],
)
def test_starcraft_sizes_are_those_of_smac(name, sizes):
    task = find_task(f"sc2:{name}")
    assert (task.num_agents, task.observation_size, task.num_actions) == sizes


def test_a_marine_attacks_only_what_is_in_range():
    near, far, ally = [1, 0.5, 0.3, 0.4, 0.8], [0, 0.9, 0.9, 0, 1], [1, 0.1, 0, -0.1, 0.6]
    view = np.array([[1, 0, 1, 1, *far, *near, *ally, 0.7], [0] * 20], np.float32)
    seen = find_task("sc2:2m").observe(view)
    assert seen.legal.astype(int).tolist() == [[0, 1, 1, 0, 1, 1, 0, 1], [1, 0, 0, 0, 0, 0, 0, 0]]
    wanted = [[0, 0, 0.7], [0.9, 0, 1], [0.3, 0.4, 0.8], [0, -0.1, 0.6]]
    assert_allclose(seen.entities[0][:, [columns.X, columns.Y, columns.HEALTH]], wanted)


def test_time_limits_are_those_of_smac_and_odis():
    limits = {"3m": 60, "4m": 75, "5m": 90, "9m_vs_10m": 140, "corridor": 400, "zerg_5_vs_5": 200}
    assert {name: find_task(f"sc2:{name}").time_limit for name in limits} == limits


def test_smacv2s_masks_restore_the_attacks_that_its_observation_hides():
    task, view = find_task("sc2:zerg_2_vs_2"), np.zeros((1, 34), np.float32)
    view[0, -6:] = [1, 0.5, 0.5, 1, 0, 0]
    mask = [0, 1, 0, 0, 0, 0, 1, 0]
    assert task.observe(view).legal[0, 6:].tolist() == [False, False]
    assert task.observe(task.read({0: view[0]}, {0: mask})[1]).legal[0].tolist() == mask


@pytest.mark.parametrize(("name", "kinds"), [("6h_vs_8z", {5}), ("smacv2_5_units", set(range(6)))])
def test_smaxs_other_units(name, kinds):
    simulator = find_task(f"smax:{name}").simulator()
    assert {kind for seed in range(9) for kind in simulator.reset(seed)[:, -6:].argmax(1)} == kinds


def test_a_medivac_aims_at_allies():
    view, task = np.zeros((1, 160), np.float32), find_task("sc2:MMM")
    view[0, 4:12] = [0, 0.2, 0.2, 0, 1, 0, 1, 0]  # an enemy
    view[0, 84 + 8 * 3 : 84 + 8 * 5] = [1, 0.2, 0.2, 0, 0.5, 0, 1, 0, 1, 0.9, 0.9, 0, 0.5, 0, 1, 0]  # allies 3 and 4
    view[0, -4:] = [1, 0, 0, 1]
    seen = task.observe(view)
    assert np.flatnonzero(seen.legal[0]).tolist() == [1, 6 + 3]
    assert seen.entities[0, 1 + 3, columns.ALLY] == 1


GAME = """
import numpy as np

SEEDS, RUNNING, CRASHES = [], set(), lambda episode: episode % 3 == 0

class StarCraft2Env:
    "Every third episode crashes, and every other one times out. Like the real one, it raises on a wrong call."
    force_restarts = 0
    def __init__(self, map_name, seed, continuing_episode):
        assert map_name == "3m" and continuing_episode
        self.episodes, self.t = 0, None
        SEEDS.append(seed), RUNNING.add(self)
        assert len(RUNNING) <= 4, "too many games"
    get_obs_size, get_total_actions, close = lambda _: 30, lambda _: 9, lambda self: RUNNING.remove(self)
    get_state, get_avail_actions = lambda self: [self.t] * 48, lambda _: [[0, 1, 1] + [0] * 6] * 3
    def reset(self):
        assert self.t != 0 and not self.force_restarts, "reset twice, or after a crash"
        self.episodes, self.t = self.episodes + 1, 0
    def get_obs(self):
        return [np.r_[1, 0, 0, 0, np.zeros(25), 1]] * 3
    def step(self, actions):
        assert all(type(action) is int and action in (1, 2) for action in actions), "an unavailable action"
        self.t += 1
        if self.t < 4:
            return 1.0, False, {"battle_won": False}
        late = self.episodes % 2 == 0
        self.force_restarts += CRASHES(self.episodes)
        return (0, True, {}) if self.force_restarts else (1.0, True, {"battle_won": not late, "episode_limit": late})
    def save_replay(self):
        open(self.replay_dir + "/3m_today.SC2Replay", "w").write("recorded")
"""


@pytest.fixture
def smac(monkeypatch):
    """The folder of an importable `smac`, which is empty like the optimiser of that name."""
    Path("packages/smac").mkdir(parents=True)
    Path("packages/smac/__init__.py").touch()
    monkeypatch.syspath_prepend(Path("packages").resolve())
    monkeypatch.setenv("SC2PATH", str(Path("game").resolve()))
    yield Path("packages/smac")
    for name in [name for name in sys.modules if name.partition(".")[0] == "smac"]:
        del sys.modules[name]


def test_each_missing_piece_gives_its_command_and_then_it_runs(smac):
    def refused(task, words):
        with pytest.raises(UserError, match=words):
            train("smac_ez", out="run", settings={"env.tasks": [task]})

    refused("sc2:zerg_5_vs_5", r"pip install git\+https://github.com/oxwhirl/smacv2.git")
    refused("sc2:3m", "hyper-parameter optimiser. Run: pip uninstall smac && pip install git")
    (smac / "env/starcraft2/maps").mkdir(parents=True)
    (smac / "env/__init__.py").write_text(GAME)
    (smac / "env/starcraft2/maps/smac_maps.py").write_text("map_param_registry = {'3m': {}}")
    refused("sc2:3m", "smax:3m needs no game.*export SC2PATH")
    Path("game/Versions").mkdir(parents=True)
    refused("sc2:3m", "Run: cp 3m.SC2Map")
    refused("smax:MMM", "no healing")
    refused("smax:1c3s5z", "no colossus")
    refused("sc2:2m2z", "cannot mix marine and zealot")
    Path("game/Maps/SMAC_Maps").mkdir(parents=True)
    Path("game/Maps/SMAC_Maps/3m.SC2Map").touch()

    train(tiny.config(["sc2:3m"], updates=32, env__evaluator_env_num=16, env__collector_env_num=None), out="run")
    game = sys.modules["smac.env"]
    assert not game.RUNNING and len(set(game.SEEDS)) > 8 and 0 not in game.SEEDS
    scores = eval_policy("run", episodes=4, replay="team.SC2Replay")["tasks"]["sc2:3m"]
    assert scores == {"returns": [4] * 4, "return_mean": 4, "win_rate": 0.5}  # a crashed episode does not count
    assert Path("team.SC2Replay").read_text() == "recorded"
    with h5py.File(collect("random", "sc2:3m", "random", 1, out="data") / "part_0.h5") as file:
        assert file["state"].shape == (1, 61, 48) and file["state"][0, :5, 0].tolist() == [0, 1, 2, 3, 4]
    game.CRASHES = lambda _: True
    with pytest.raises(UserError, match="crashed in 4 episodes in a row"):
        train(tiny.config(["sc2:3m"], env__collector_env_num=2, env__n_evaluator_episode=0), out="crashing")
