"""Each library's environment against a plain loop over it, and as a task from one command."""

import json
from functools import partial
from pathlib import Path

import gym
import gymnasium
import mo_gymnasium
import numpy as np
import pytest
import rware  # noqa: F401
from gymnasium import spaces
from momaland.envs.beach import mobeach_v0
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.classic import tictactoe_v3
from PIL import Image

import tiny
from lzero_marl import Agent, UserError, cli, train
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.envs.runtime import BaseEnv, BaseEnvTimestep
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.actions import random_actions
from parallel import Cues

SIDES = {"env.teams": {"x": ["player_1"], "o": ["player_2"]}}
TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"


def opened(make, **settings):
    return TaskSet(load_config(make, settings).env).trained[0]


def episode(task, seed):
    """Random play: for each step, what the agents saw and did, and what came of it."""
    simulator, rng, steps = task.simulator(), np.random.default_rng(seed), []
    rows = simulator.reset(seed)
    while not steps or not (steps[-1][2].terminated or steps[-1][2].truncated):
        seen = task.observe(rows)
        actions = random_actions(seen.legal, rng, task.action_parts)
        steps.append((seen, simulator.native_actions(actions), simulator.step(actions)))
        rows = steps[-1][2].observations
    return steps


def small(make, updates=8, **settings):
    config = tiny.config([make], updates=updates, env__n_evaluator_episode=2, env__time_limit=40)
    del config["policy"]["type"], config["env"]["tasks"]
    return train(make, out="run", settings=tiny.merged(config, settings))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("gym:CartPole-v1", partial(gymnasium.make, "CartPole-v1")),
        ("gym:Pendulum-v1", partial(gymnasium.make, "Pendulum-v1")),
        ("gym:mo_gymnasium:deep-sea-treasure-v0", partial(mo_gymnasium.make, "deep-sea-treasure-v0")),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_one_agent_of_gymnasium(name, make, seed):
    theirs = make()
    observation, _ = theirs.reset(seed=seed)
    for seen, actions, step in episode(opened(name), seed):
        assert_allclose(seen.entities[0, 0, 1:], observation)
        observation, reward, terminated, truncated, _ = theirs.step(actions[0])
        assert_allclose(step.phi, np.ravel(reward))
        assert (step.terminated, step.truncated) == (terminated, truncated and not terminated)


def test_a_tuple_of_agents():
    theirs = gymnasium.make("rware-tiny-2ag-v2", disable_env_checker=True)
    observations, _ = theirs.reset(seed=3)
    steps = episode(opened("gym:rware:rware-tiny-2ag-v2"), 3)
    for seen, actions, step in steps:
        assert_allclose(seen.entities[:, 0, 2:], observations)
        observations, rewards, terminated, truncated, _ = theirs.step((actions[0], actions[1]))
        assert (step.phi[0], step.terminated, step.truncated) == (sum(rewards), terminated, truncated)
    assert len(steps) == 500


class Pair(gymnasium.Env):
    """Two agents, with masks in one info."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(3)] * 2)
    n_agents = 2

    def __init__(self, reward):
        self.reward = reward

    def reset(self, seed=None, options=None):
        return (0, 1), {"action_mask": ([0, 1, 0], [0, 0, 1])}

    def step(self, actions):
        assert actions == (1, 2)
        return (0, 1), self.reward, True, False, {}


@pytest.mark.parametrize(("reward", "phi"), [([1, 4], [5]), (3.0, [3]), ([[1, 2], [3, 5]], [4, 7])])
def test_a_tuples_reward_is_each_agents_or_the_teams(reward, phi):
    assert episode(opened(partial(Pair, reward)), 0)[0][2].phi.tolist() == phi


def test_momalands_vector_rewards():
    theirs, task = mobeach_v0.parallel_env(num_agents=4), opened(partial(mobeach_v0.parallel_env, num_agents=4))
    theirs.reset(seed=1)
    for _, actions, step in episode(task, 1):
        _, rewards, terminations, truncations, _ = theirs.step(actions)
        assert_allclose(step.phi, sum(rewards.values()), rtol=1e-6)
        assert (step.terminated or step.truncated) == (any(terminations.values()) or any(truncations.values()))
    assert task.features == ("reward_0", "reward_1") and step.phi.any()


@pytest.mark.parametrize("seed", range(6))
def test_turns(seed):
    theirs, steps = tictactoe_v3.env(), episode(opened(TIC_TAC_TOE, **SIDES), seed)
    theirs.reset(seed=seed)
    moves, earned = iter(steps), {}
    for agent in theirs.agent_iter():
        observation, earned[agent], terminated, _, _ = theirs.last()
        if terminated:
            theirs.step(None)
            continue
        seen, actions, _ = next(moves)
        mover = theirs.possible_agents.index(agent)
        assert_array_equal(seen.legal[mover], [*observation["action_mask"], False])
        assert seen.legal[1 - mover].tolist() == [False] * 9 + [True] and list(actions) == [agent]
        theirs.step(actions[agent])
    assert next(moves, None) is None and steps[-1][2].terminated
    assert sum(step.info["own_phi"][:, 0] for *_, step in steps).tolist() == [earned["player_1"], earned["player_2"]]


@pytest.mark.xdist_group("jaxmarl")
def test_jaxmarl():
    task = opened("jaxmarl:switch_riddle")
    import jax
    import jaxmarl

    theirs, steps = jaxmarl.make("switch_riddle"), episode(task, 5)
    observations, state = theirs.reset(jax.random.PRNGKey(5))
    for t, (seen, actions, step) in enumerate(steps):
        wanted = [np.ravel(observations[agent]) for agent in theirs.agents]
        assert_allclose(seen.entities[:, 0, task.num_agents :], wanted)
        key = jax.random.fold_in(jax.random.PRNGKey(5), t)
        observations, state, rewards, dones, _ = theirs.step(key, state, actions)
        assert step.phi[0] == rewards["agent_0"]
        assert (step.terminated or step.truncated) == dones["__all__"]


class Counting(BaseEnv):
    """In DI-engine's form. Agent i may play only i or 2, and the team earns the sum of the actions."""

    observation_space, action_space, reward_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(3), None

    def __init__(self, team=False):
        self.team = team

    def seed(self, seed, dynamic_seed=True):
        self.start = 99 if dynamic_seed else seed % 50

    def reset(self):
        self.t = 0
        return self.look()

    def look(self):
        seen = np.float32([self.start + self.t])
        return {"agent_state": np.stack([seen, -seen]), "action_mask": [[1, 0, 1], [0, 1, 1]]} if self.team else seen

    def step(self, action):
        assert action.shape == (1 + self.team,) and not (self.team and (action == [1, 0]).any())
        self.t += 1
        return BaseEnvTimestep(
            self.look(), np.float32([action.sum()]), self.t == 9, {"TimeLimit.truncated": self.team and self.t == 9}
        )

    def close(self):
        pass

    def __repr__(self):
        return "Counting"


@pytest.mark.parametrize("team", [False, True])
def test_di_engines_base_env(team):
    make = partial(Counting, team)
    steps = episode(opened(make), 7)
    assert [seen.entities[0, 0, -1] for seen, *_ in steps] == list(range(7, 7 + len(steps)))
    assert [step.phi[0] for *_, step in steps] == [sum(actions.values()) for _, actions, _ in steps]
    assert (len(steps), steps[-1][2].terminated, steps[-1][2].truncated) == (9, not team, team)
    agent, env = Agent.load(small(make)), make()
    env.seed(0)
    assert not env.step(agent.act(env.reset())).done


class Older(Cues):
    """No seed, no infos, and one flag for both endings."""

    def reset(self):
        return super().reset(0)[0]

    def step(self, actions):
        seen, rewards, _, cut, _ = super().step(actions)
        return seen, rewards, cut, {agent: {"TimeLimit.truncated": done} for agent, done in cut.items()}


class Ported(Cues):
    """Ends as in RLlib, with its agents still listed."""

    def __init__(self, place):
        super().__init__(ending="")
        self.place = place

    def step(self, actions):
        result = super().step(actions)
        result[self.place]["__all__"] = self.t == 2
        return result


@pytest.mark.parametrize(
    ("make", "ending"),
    [(partial(Older, ending="time"), (False, True)), (partial(Ported, 2), (True, False)), (partial(Ported, 3), (0, 1))],
)
def test_older_and_ported_endings(make, ending):
    assert [step[2:4] for *_, step in episode(opened(make), 0)] == [(False, False), ending]


@pytest.mark.parametrize(
    ("space", "mask", "legal"),
    [
        (spaces.MultiDiscrete([2, 3]), [np.int8([0, 1]), np.int8([1, 0, 1])], [0, 1, 0, 1, 0, 1]),
        (spaces.MultiDiscrete([[2], [2]]), (([0, 1],), ([1, 0],)), [0, 1, 1, 0]),
        (spaces.MultiBinary(3), np.int8([1, 0, 2]), [0, 1, 1, 0, 1, 1]),
        (spaces.MultiBinary(2), [1, 1, 0, 1], [1, 1, 0, 1]),
    ],
)
def test_masks_as_gymnasium_samples_with_them(space, mask, legal):
    task = opened(partial(Cues, action=space))
    assert task.observe(task.row("ann", np.zeros(3), mask)[None]).legal[0].tolist() == legal


@pytest.mark.parametrize(
    ("space", "pictures", "columns"),
    [
        (spaces.Box(0, 1, (40, 32)), [], 1280),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), [], 147),
        (spaces.Box(0, 255, (4, 32, 32), np.uint8), [[2, 32, 32, 4]], 4096),
        (spaces.Dict(a=spaces.Discrete(5), b=spaces.Box(0, 255, (16, 16), np.uint8)), [[7, 16, 16, 1]], 261),
    ],
)
def test_only_pixels_are_a_picture(space, pictures, columns):
    class Shown(Cues):
        def observation_space(self, agent):
            return space

        def show(self, view, cue):
            return space.sample()

    task = opened(Shown)
    assert (task.pictures, task.entity_size) == (pictures, 2 + columns)


@pytest.mark.parametrize(
    "words",
    [
        "gym:rware:rware-tiny-2ag-v2",
        "gym:CartPole-v1",
        pytest.param("jaxmarl:overcooked", marks=pytest.mark.xdist_group("jaxmarl")),
        TIC_TAC_TOE + " env.teams={x:\t[player_1],o:\t[player_2]}",
        "cn-2",
    ],
)
@pytest.mark.replay
@pytest.mark.long
def test_one_command_trains_resumes_evaluates_and_replays(words, capsys):
    task, *settings = (word.replace("\t", " ") for word in words.split(" "))
    quick = "env.time_limit=12 env.n_evaluator_episode=2 policy.eval.final_episodes=2 policy.learn.batch_teams=4"
    for updates in ("2", "4"):
        cli.main(["train", task, *settings, *quick.split(), "--out", "run", "--max-train-iter", updates])
    assert "Resuming" in capsys.readouterr().err and Path("run/replay.gif").exists()
    cli.main(["eval", "run", "--episodes", "2", "--replay", "replay.gif", "--json"])
    assert len(json.loads(capsys.readouterr().out)["tasks"][task]["returns"]) == 2
    assert Image.open("replay.gif").n_frames > 3


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gym:CartPoll-v1", "Did you mean: `CartPole`"),
        ("gym:no_such_package:Game-v0", "pip install no-such-package"),
        ("jaxmarl:overcoked", "Did you mean 'overcooked'"),
    ],
)
def test_a_wrong_id_is_refused(name, words):
    with pytest.raises(UserError, match=words):
        train(name, out="run")


def test_an_id_in_a_checkpoint_imports_nothing():
    with pytest.raises(UserError, match="never imports code"):
        TaskSet(load_config("cn-2").env)["gym:antigravity_games:Fly-v0"]


class Unseeded(Cues):
    """Its picture is brighter for each reward."""

    render_mode, stream = "rgb_array", np.random.default_rng(0)

    def reset(self, seed=None, options=None):
        self.paid = 0
        return super().reset(int(self.stream.integers(2**31)))

    def pay(self, agent, action):
        self.paid += (paid := super().pay(agent, action))
        return paid

    def render(self):
        return np.full((16, 16, 3), 60 * self.paid, np.uint8)


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_replay_is_the_episode_that_was_scored(manager):
    small(Unseeded, 1)
    for seed in range(5):
        settings = {"env.manager.type": manager, "env.evaluator_env_num": 1}
        (row,) = eval_policy("run", episodes=1, seed=seed, replay="replay.gif", settings=settings)["tasks"].values()
        picture = Image.open("replay.gif")
        picture.seek(picture.n_frames - 1)
        assert round(picture.convert("L").getpixel((0, 0)) / 60) == row["return_mean"]
