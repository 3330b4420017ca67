"""Other projects' datasets: flat files, Vaults, and files with no final observation."""

import os
from functools import partial
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import tensorstore
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl import UserError, train
from lzero_marl.config import DataConfig
from lzero_marl.data.folders import named_parts, require_parts
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry import collect, data_info, eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import TaskSet, find_task
from parallel import Cues

SINGLE = Path(os.environ.get("SINGLE_AGENT_DATA", "nowhere")).resolve()
OFFLINE = {"stages": ["offline"], "run.threads": 1, "env.n_evaluator_episode": 0, "policy.eval.final_episodes": 0}


class Dial(gymnasium.Env):
    """One step, which earns more the nearer the action is to the first number seen."""

    observation_space = spaces.Box(-9, 9, (2,))

    def __init__(self, axes=1, seen=None):
        self.action_space = spaces.Box(-1, 1, (axes,))
        self.observation_space = seen or self.observation_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.seen = self.observation_space.sample()
        return self.seen, {}

    def step(self, action):
        reward = -abs(action[0] - self.seen[0] / 9) if isinstance(self.seen, np.ndarray) else 0
        return self.seen, float(reward), True, False, {}


def load(path, task):
    return load_episodes(named_parts(path), TaskSet(load_config(task).env).trained[0])


def save(path, arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def flat(**changes):
    """Episodes of 2, 3 and 1 steps: a termination, a time-out, and one that the file cuts short."""
    arrays = {
        "observations": np.arange(12.0).reshape(6, 2) / 2,
        "actions": np.array([[-1], [-0.78], [0.09], [0.11], [1], [0.4]]),
        "rewards": np.array([1.0, 2, 4, 8, 16, 32]),
        "terminals": np.array([0, 1, 0, 0, 0, 0]),
        "timeouts": np.array([0, 0, 0, 0, 1, 0]),
    }
    return {name: values for name, values in (arrays | changes).items() if values is not None}


def test_a_flat_file_counts_every_reward_and_learns_only_from_steps_with_a_known_future():
    sticky = {"terminals": np.array([1, 1, 0, 0, 0, 0]), "episode_terminals": np.array([0, 1, 0, 0, 1, 1])}
    for changes in ({}, sticky | {"timeouts": None}):
        save("d.hdf5", flat(**changes))
        assert data_info(".") == {"episodes": 3, "steps": 6, "return_mean": 21, "agents": 1, "actions": 1}
        episodes = load("d.hdf5", Dial)
        assert episodes.obs[:, 0, -2].tolist() == [0, 1, 1, 2, 3, 4]
        assert episodes.actions[:, 0].tolist() == [0, 22, 0, 109, 111, 0]  # the nearest of 201 values
        assert episodes.reward.tolist() == [1, 2, 0, 4, 8, 0]
        assert (episodes.steps.tolist(), episodes.terminated.tolist()) == ([2, 1, 0] * 2, [True] * 3 + [False] * 3)


@pytest.mark.parametrize("flagged", [True, False])
def test_next_observations_give_the_final_ones_and_show_time_outs_that_are_not_flagged(flagged):
    following = np.array([[1, 1.5], [-1, 0], [3, 3.5], [4, 4.5], [-4, 0], [-5, 0]]) * (1 + 1e-8)
    episodes = load(save("d.hdf5", flat(next_observations=following, **{} if flagged else {"timeouts": None})), Dial)
    assert episodes.obs[:, 0, -2].tolist() == [0, 1, -1, 2, 3, 4, -4, 5, -5]
    assert (episodes.returns.tolist(), episodes.terminated[episodes.starts].tolist()) == ([3, 28, 32], [1, 0, 0])


def test_with_neither_flags_nor_next_observations_an_episode_ends_at_the_tasks_limit():
    steps = {"observations": np.zeros((1100, 4)), "actions": np.zeros(1100), "rewards": np.ones(1100)}
    episodes = load(save("d.h5", steps | {"terminals": np.arange(1100) == 19}), "gym:CartPole-v1")
    assert episodes.steps[episodes.starts].tolist() == [20, 499, 499, 79]  # a time-out's last step has no future


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-1, 1, (1,)),
        spaces.Box(0, 20, (2,)),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([2, 3], start=[4, 1]),
    ],
)
def test_what_collect_wrote_is_read_as_the_actions_that_were_played(space):
    class Echo(Dial):
        def __init__(self):
            self.action_space = space

        def step(self, action):
            return self.seen, float(np.sum(action)), True, False, {}

    episodes = load(collect("random", Echo, "random", 40, out="data"), Echo)
    task = TaskSet(load_config(Echo).env).trained[0]
    played = [np.sum(task.native_actions([0], action)[0]) for action in episodes.actions[episodes.starts]]
    assert_allclose(played, episodes.returns, atol=1e-6)
    assert len(set(played)) > 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "'rewards' is missing"),
        ({"rewards": np.array([0, 0, 0, np.nan, 0, 0])}, "'rewards' holds a NaN.*episode 1 at step 1"),
        ({"actions": np.full((6, 1), 1.5)}, "'actions' is outside the action space, in episode 0"),
        ({"actions": np.zeros((6, 2))}, r"'actions' is \(1, 2\) at each step"),
        ({"actions": np.zeros((5, 1))}, "'actions' has shape.*does not fit 6 steps"),
        (
            {"observations": np.zeros((6, 3))},
            "'observations' does not fit.*3 numbers for an agent, and the space has 2",
        ),
        ({"terminals": np.full(6, 2)}, "'terminals' holds something other than 0 and 1"),
        ({"observations": h5py.SoftLink("/actions")}, "Links are not followed"),
    ],
)
def test_a_bad_flat_file_is_refused_by_field(changes, message):
    with pytest.raises(UserError, match=f"^bad.h5: .*{message}"):
        load(save("bad.h5", flat(**changes)), Dial)


def test_minari_with_nested_observations_and_too_many_axes_for_eleven_values():
    seen = spaces.Dict(goal=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 9, (1,))]), arm=spaces.Box(0, 9, (1,)))
    arrays = {}
    for number, steps in ((10, 1), (2, 2)):
        episode = {
            "observations/goal/_index_0": np.full(steps + 1, 2),
            "observations/goal/_index_1": np.full((steps + 1, 1), 7.0),
            "observations/arm": np.arange(steps + 1.0)[:, None],
            "actions": np.ones((steps, 28)),
            "rewards": np.full(steps, number),
            "terminations": np.arange(steps) == 1,
        }
        arrays |= {f"episode_{number}/{name}": values for name, values in episode.items()}
    save("set-v0/data/main_data.hdf5", arrays)
    assert data_info("set-v0") == {"episodes": 2, "steps": 3, "return_mean": 7, "agents": 1, "actions": 28}
    with pytest.warns(UserWarning, match="28 axes, so each gets 4 values"):
        episodes = load("set-v0", task := partial(Dial, 28, seen))
        train(task, out="run", max_train_iter=2, settings=OFFLINE | {"data.paths": {task: Path("set-v0")}})
    assert episodes.obs[1, 0, -5:].tolist() == [0, 0, 1, 7, 1]
    assert (episodes.actions[0, 0], episodes.terminated.tolist()) == (4**28 - 1, [True] * 3 + [False] * 2)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Random play on cn-3, with wins and time-outs: its file, and its arrays less the final observations."""
    part = collect("random", "cn-3", "random", 12, out=tmp_path_factory.mktemp("data")) / "part_0.h5"
    with h5py.File(part) as file:
        arrays = {name: file[name][:] for name in ("obs", "actions", "avail_actions", "reward", "terminated", "filled")}
    return part, arrays | {"filled": np.roll(arrays["filled"], -1, 1) * (np.arange(51) < 50)[:, None]}


def save_vault(folder, arrays):
    """As flashbax lays one out."""
    acted = arrays["filled"][..., 0] > 0
    steps = {name: values[acted][None].astype("f4") for name, values in arrays.items()}
    terminals = steps["terminated"].repeat(3, 2)
    columns = {"observations.": steps["obs"], "actions.": steps["actions"][..., 0], "terminals.": terminals}
    columns |= {"rewards.": steps["reward"].repeat(3, 2), "truncations.": 0 * terminals}
    columns |= {"infos.legals.": steps["avail_actions"], "vault_index": np.array([acted.sum()], "i4")}
    for name, values in columns.items():
        store = {"driver": "ocdbt", "base": f"file://{Path(folder).resolve()}", "path": name}
        shape = (1, 10**13, *values.shape[2:]) if values.ndim > 1 else (1,)
        array = tensorstore.open({"driver": "zarr", "kvstore": store}, create=True, shape=shape, dtype=values.dtype)
        array.result()[tuple(map(slice, values.shape))] = values
    return folder


@pytest.mark.parametrize("write", [partial(save, "d/part_0.h5"), partial(save_vault, "d/Good")])
def test_no_reward_is_lost_with_the_final_observations(whole, write):
    part, arrays = whole
    write(arrays)
    assert data_info("d") == data_info(part)
    ours, theirs = load(part, "cn-3"), load("d", "cn-3")
    won = ours.terminated[ours.starts]
    assert 0 < won.sum() < 12 and theirs.returns.tolist() == won.tolist()
    kept = ours.terminated | (ours.steps > 0)
    assert_array_equal(theirs.terminated, ours.terminated[kept])
    assert_array_equal(theirs.actions[theirs.steps > 0], ours.actions[kept][theirs.steps > 0])
    assert_array_equal(theirs.obs[theirs.steps > 0], ours.obs[kept][theirs.steps > 0])


@pytest.mark.parametrize(
    ("ending", "settings", "returns"),
    [("terminated", {}, [18]), ("terminated", {"env.rewards": "shared"}, [6]), ("time", {}, [6])],
)
def test_a_vault_is_counted_and_bootstrapped_as_its_task_is_online(ending, settings, returns):
    class Three(Cues):
        def __init__(self):
            super().__init__(ending=ending)
            self.possible_agents = ["ann", "bob", "cy"]
            self.views, self.answers = (
                dict.fromkeys(self.possible_agents, "vector"),
                dict.fromkeys(self.possible_agents, 3),
            )

        def reset(self, seed=None, options=None):
            super().reset(seed)
            self.agents = list(self.possible_agents)
            return self.look(self.agents)

    arrays = {"obs": np.zeros((1, 2, 3, 3)), "actions": np.zeros((1, 2, 3, 1)), "avail_actions": np.ones((1, 2, 3, 3))}
    arrays |= {"reward": np.array([[[2], [4]]]), "terminated": np.array([[[0], [1]]]), "filled": np.ones((1, 2, 1))}
    task = TaskSet(load_config(Three, settings).env).trained[0]
    episodes = load_episodes(named_parts(save_vault("d/Good", arrays)), task)
    assert (episodes.returns.tolist(), episodes.terminated[0]) == (returns, ending == "terminated")


def test_a_file_with_final_observations_for_only_some_episodes_is_refused(whole):
    arrays = whole[1] | {"filled": whole[1]["filled"].copy()}
    arrays["filled"][0, arrays["filled"][0].sum()] = 1
    with pytest.raises(UserError, match="an observation is lacking, in episode 1"):
        data_info(save("mixed.h5", arrays))


def test_a_damaged_vault_is_refused_and_reading_writes_nothing(whole):
    folder = Path(save_vault("v.vlt/Good", whole[1]))
    files = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    data_info("v.vlt")
    assert files == {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    for file in (folder / "d").iterdir():
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(UserError, match="Good is a cut off or damaged Vault"):
        data_info("v.vlt")


@pytest.mark.parametrize(
    ("task", "quality", "part"),
    [
        ("sc2:3m", "medium", "3m/medium/run/part_0.h5"),
        ("sc2:3m", "poor", "sc2/3m/poor/run/part_0.h5"),
        ("sc2:zerg_5_vs_5", "expert", "sc2_v2/10gen_zerg_5_vs_5/expert/run/part_0.h5"),
        ("Foraging-5x5-2p-1f-v3", "expert", "lbforaging/Foraging-5x5-2p-1f-v2/expert/run/part_0.h5"),
        ("sc2:3m", "expert", "og_marl/smac_v1/3m.vlt/Good/manifest.ocdbt"),
    ],
)
def test_other_projects_folders_are_found(task, quality, part):
    file = Path("data", part)
    file.parent.mkdir(parents=True)
    file.touch()
    assert require_parts(DataConfig(quality=quality), find_task(task)) == [
        file if file.suffix == ".h5" else file.parent
    ]
    with pytest.raises(UserError, match="There is no random data"):
        require_parts(DataConfig(quality="random"), find_task(task))
    with pytest.raises(UserError, match="There is no"):  # StarCraft's data is not SMAX's
        require_parts(DataConfig(quality=quality), find_task("smax:3m"))


def test_data_paths_must_name_the_runs_tasks_and_may_hold_dots():
    name = "Foraging-5x5-2p-1f-v3@west=0.5"
    assert load_config(name, {"data.paths": {name: "a.h5"}}).data.paths == {name: "a.h5"}
    with pytest.raises(UserError, match="names cn-4, which is no task of this run"):
        train("cn-3", out="run", settings=OFFLINE | {"data.paths": {"cn-4": "a.h5"}})


@pytest.mark.learns
def test_continuous_actions_are_learned_offline():
    rng = np.random.default_rng(0)
    seen, actions = rng.uniform(-9, 9, (3000, 2)), rng.uniform(-1, 1, (3000, 1))
    rewards = -abs(actions[:, 0] - seen[:, 0] / 9)
    save("d.h5", {"observations": seen, "actions": actions, "rewards": rewards, "terminals": np.ones(3000)})
    run = train(Dial, out="run", max_train_iter=150, settings=OFFLINE | {"data.paths": {Dial: "d.h5"}})
    (scores,) = eval_policy(run)["tasks"].values()
    assert rewards.mean() < -0.6 < -0.2 < scores["return_mean"]


@pytest.mark.skipif(not SINGLE.is_dir(), reason="set SINGLE_AGENT_DATA to a folder with AgileRL's datasets")
@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("cartpole_random_v1.1.0.h5", (4512, 99_999, 22.163)),
        ("pendulum_v1.1.0.h5", (500, 99_500, -180.48)),
        ("door/human-v2", (25, 6729, 802.81)),
    ],
)
def test_real_single_agent_files(name, facts):
    info = data_info(SINGLE / name)
    assert_allclose([info["episodes"], info["steps"], info["return_mean"]], facts, atol=0.005)


@pytest.mark.skipif(not SINGLE.is_dir(), reason="set SINGLE_AGENT_DATA to a folder with AgileRL's datasets")
@pytest.mark.filterwarnings("ignore:.*28 axes")
def test_the_door_dataset_trains():
    door = partial(Dial, 28, spaces.Box(-np.inf, np.inf, (39,)))  # its spaces, since nothing is played
    settings = OFFLINE | {"data.paths": {door: SINGLE / "door/human-v2"}, "run.log_iters": 16}
    rows = read_metrics(train(door, out="run", max_train_iter=300, settings=settings) / "metrics.jsonl")
    losses = [row["behaviour_loss"] for row in rows if row["kind"] == "train"]
    assert losses[-1] < 0.9 * losses[0]
