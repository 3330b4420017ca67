"""Environments as people really write them: their copies, masks, rewards, endings, turns and global state."""

import json
from functools import partial
from pathlib import Path

import gym
import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit
from pettingzoo import AECEnv
from pettingzoo.classic import rps_v2

from lzero_marl import Agent, UserError, cli
from lzero_marl.entry import check, eval_policy
from lzero_marl.learner.experience import by_ending
from lzero_marl.play import checking
from lzero_marl.play.episodes import RandomPlayer, play
from lzero_marl.tasks.adapters.games import Gym
from lzero_marl.tasks.copies import ListEnv
from parallel import Cues
from test_adapters import episode, opened, small


@pytest.fixture(autouse=True)
def short_checks(monkeypatch):
    monkeypatch.setattr(checking, "EPISODES", 6)


def checked(make, **settings):
    (found,) = check(make, settings=settings)["tasks"].values()
    assert found["compared_steps"] and not found["difference"]
    return found


class Walk(gymnasium.Env):
    """Walks for five steps from where the seed puts it, and is paid its place."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(4)

    def __init__(self):
        self.board = {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.board.update(t=0, place=int(self.np_random.integers(50)))
        return np.float32([self.board["place"]]), {}

    def step(self, action):
        self.board.update(t=self.board["t"] + 1, place=self.board["place"] + action)
        return np.float32([self.board["place"]]), self.pay(), False, self.board["t"] == 5, {}

    def pay(self):
        return float(self.board["place"])


# Copies


def one_instance():
    env = Walk()
    env.close = lambda: pytest.fail("the user's own instance was closed")
    return lambda: TimeLimit(env, 9)


def shared_by_the_class():
    return type("Shared", (Walk,), {"board": {}, "__init__": lambda self: None})


def hidden_in_a_global():
    """Random play never finds what its reset has drawn."""
    secrets = {}

    class Hidden(Walk):
        def reset(self, seed=None, options=None):
            secrets["goal"] = 1000 + seed % 1000
            return super().reset(seed)

        def pay(self):
            return super().pay() + (self.board["place"] == secrets["goal"])

    return Hidden


def shared_in_a_file():
    class Filed(Walk):
        def step(self, action):
            self.board = json.loads(Path("board").read_text())
            return self.saved(super().step(action))

        def reset(self, seed=None, options=None):
            return self.saved(super().reset(seed))

        def saved(self, result):
            Path("board").write_text(json.dumps(self.board))
            return result

    return Filed


def licensed(reopens=True):
    clients = []

    class Licensed(Walk):
        def __init__(self):
            super().__init__()
            if clients:
                raise ConnectionRefusedError("it has a client")
            clients.append(1)

        def close(self):
            if reopens:
                clients.clear()

    return Licensed


SOLE = [one_instance, shared_by_the_class, hidden_in_a_global, shared_in_a_file, licensed, partial(licensed, False)]


@pytest.mark.parametrize("kind", SOLE)
def test_episodes_that_take_turns_at_one_environment_are_those_of_true_copies(kind):
    sole, true = opened(kind()), opened(Walk)
    assert sole.sole and not true.sole
    envs = [ListEnv(task, [0, 1, 2], task.options) for task in (sole, true)]
    ours, theirs = (play(env, RandomPlayer(true), 7, "test", 0) for env in envs)
    assert [each.record.reward.tolist() for each in ours] == [each.record.reward.tolist() for each in theirs]


def test_a_log_or_a_counter_is_no_shared_state():
    log = []

    class Logged(Walk):
        resets = 0

        def reset(self, seed=None, options=None):
            Logged.resets += 1
            log.append(seed)
            return super().reset(seed)

    assert not opened(Logged).sole


@pytest.mark.parametrize("reopens", [True, False])
def test_what_opens_once_trains_and_is_evaluated_and_is_then_free(reopens, capsys):
    make = licensed(reopens)
    run = small(make, **{"env.manager.type": "subprocess", "policy.eval.eval_freq": 2})
    assert "only one is played, since a second one cannot be opened" in capsys.readouterr().err
    assert len(*(row["returns"] for row in eval_policy(run, tasks=[make], episodes=3)["tasks"].values())) == 3
    assert not reopens or make()


def test_an_interrupted_episode_that_does_not_repeat_is_dropped():
    env, noise = Walk(), iter(range(10**6))
    env.pay, env.reset = lambda: next(noise), partial(lambda reset, seed: reset(next(noise)), env.reset)
    task = opened(lambda: env)
    first, second = task.simulator(), task.simulator()
    first.reset(0), second.reset(0)
    assert first.step(np.array([0])).info == {"dropped": True, "interrupted": True}


# Masks


class Fenced(Walk):
    def action_masks(self):
        assert self.board["t"] <= 5
        return torch.arange(4) % 2 == self.board["place"] % 2

    def step(self, action):
        assert self.action_masks()[action]
        return super().step(action)


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return [False, False, True, False] if self.env.board["place"] % 2 == 0 else [False, True, False, False]


class Halved(gymnasium.ActionWrapper):
    """The mask inside is of another space."""

    def __init__(self):
        super().__init__(Fenced())
        self.action_space = spaces.Discrete(2)

    def action(self, action):
        return 2 * action + self.env.board["place"] % 2


@pytest.mark.parametrize(
    ("make", "choices"),
    [(Fenced, 2), (lambda: TimeLimit(Fenced(), 9), 2), (lambda: TimeLimit(Masker(Fenced()), 9), 1), (Halved, 2)],
)
def test_masks_from_the_outermost_method(make, choices):
    assert {int(seen.legal.sum()) for seed in range(4) for seen, *_ in episode(opened(make), seed)} == {choices}


class ByMethod(Cues):
    def __init__(self, form):
        super().__init__(masks="method")
        self.action_masks = {
            "dict": lambda: self.legal,
            "rows": lambda: np.stack(list(self.legal.values())),
            "each": lambda agent: self.legal[agent],
        }[form]


@pytest.mark.parametrize("form", ["dict", "rows", "each"])
def test_a_teams_masks_from_a_method(form):
    task, env = opened(partial(ByMethod, form)), ByMethod(form)
    assert {int(seen.legal.sum()) for seen, *_ in episode(task, 0)} == {4}
    observations, _ = env.reset(3)
    with pytest.raises(UserError, match=r"masks=env\.action_masks"):
        task.read(observations)
    _, rows = task.read(observations, env.legal if form == "each" else env.action_masks())
    assert task.observe(rows).legal.tolist() == [mask.tolist() for mask in env.legal.values()]


@pytest.mark.parametrize("view", ["vector", "nested"])
@pytest.mark.parametrize("key", ["observation", "obs"])
def test_a_mask_beside_an_observation_of_the_declared_space(view, key):
    class Tutorial(Cues):
        def look(self, agents):
            seen, infos = super().look(agents)
            return {a: {key: seen[a], "action_mask": self.legal[a], "to_play": -1} for a in agents}, infos

    ours, theirs = (episode(opened(partial(kind, view, masks)), 1) for kind, masks in ((Tutorial, 1), (Cues, "info")))
    assert all(np.array_equal(a[2].observations, b[2].observations) for a, b in zip(ours, theirs, strict=True))


# Rewards and endings


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors_with_gradients_count_as_their_numbers(dtype):
    class Torched(Walk):
        def step(self, action):
            seen, _, ended, cut, _ = super().step(action)
            seen, reward = (torch.tensor(each, dtype=dtype, requires_grad=True) for each in (seen, [1.5]))
            return seen, reward, torch.tensor(ended), torch.tensor([cut]), {"part": reward / 3}

    steps = episode(opened(Torched, **{"env.features": ["part"]}), 0)
    assert [step.phi.tolist() for *_, step in steps] == [[0.5, 1.0]] * 5


class Ends(Cues):
    """Each earns 1 a step, until the step that terminates or truncates it."""

    def __init__(self, ends, cuts):
        super().__init__()
        self.ends, self.cuts = ends, cuts

    def step(self, actions):
        self.t += 1
        ended, cut = ({a: steps.get(a) == self.t for a in actions} for steps in (self.ends, self.cuts))
        self.agents = [a for a in actions if not ended[a] and not cut[a]]
        seen = {a: np.float32([self.t, 0, 0]) for a in actions}
        return seen, dict.fromkeys(actions, 1.0), ended, cut, {a: {} for a in actions}


@pytest.mark.parametrize(
    ("ends", "cuts", "rewards", "wanted"),
    [
        ({"ann": 2}, {"bob": 2}, "own", [([0], 2, True), ([1], 2, False)]),
        ({"ann": 3}, {"bob": 1}, "own", [([0], 3, True), ([1], 1, False)]),
        ({"ann": 1}, {"bob": 3}, "own", [([0], 3, True), ([1], 3, False)]),
        ({}, {"ann": 1, "bob": 2}, "own", [([0], 1, False), ([1], 2, False)]),
        ({"ann": 1, "bob": 2}, {}, "own", [([0, 1], 2, True)]),
        ({"ann": 2}, {"bob": 2}, "sum", [([0, 1], 2, False)]),
        ({"ann": 3}, {"bob": 1}, "sum", [([0, 1], 3, True)]),
    ],
)
def test_each_team_has_its_own_ending(ends, cuts, rewards, wanted):
    task = opened(partial(Ends, ends, cuts), **{"env.rewards": rewards})
    (played,) = play(ListEnv(task, [0], task.options), RandomPlayer(task), 1, "test", 0, whole=True)
    parts = by_ending(played.record, task)
    assert [(np.flatnonzero(p.active[0]).tolist(), p.steps[0], p.terminated[0]) for p in parts] == wanted
    for part in (part for part in parts if not part.terminated[0]):
        shown = part.in_play[-1] & part.active[-1]
        assert part.entities[-1, shown, 0, 2].tolist() == [part.steps[0]] and not part.rewards[-1].any()


class Two(gymnasium.Env):
    """Tuples of two, whose first is done after one step and whose second times out after three."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(4)] * 2)

    def __init__(self, reward=(1.0, 2.0), **attributes):
        vars(self).update(attributes, reward=reward)

    def reset(self, seed=None, options=None):
        self.t = 0
        return (0, 0), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.t += 1
        return (self.t % 4, 0), self.reward, [True, False], [False, self.t == 3], {}


def test_a_tuples_agents_end_apart():
    steps = [step for *_, step in episode(opened(Two), 0)]
    assert [step.observations[:, 0].tolist() for step in steps] == [[0, 1]] * 3 and steps[-1].truncated
    checked(Two)


@pytest.mark.parametrize(
    ("make", "agents", "count"),
    [
        (partial(Two, 1.0), None, None),
        (partial(Two, reward_space=spaces.Box(0, 9, (2,))), None, None),
        (partial(Two, 1.0, n_agents=2), None, 2),
        (partial(Two, 1.0), 2, 2),
        (Two, 1, 1),
        (Two, 3, None),
    ],
)
def test_tuples_are_split_only_if_something_says_so(make, agents, count):
    if count is None:
        with pytest.raises(UserError, match=r"env\.agents"):
            opened(make, **{"env.agents": agents})
    else:
        assert opened(make, **{"env.agents": agents}).num_agents == count


# Turns


class Ledger(AECEnv):
    """Three take turns for six moves. A move pays the mover its action, and the next agent 10."""

    metadata, possible_agents = {}, ["a", "b", "c"]

    def __init__(self, rewards="none", waiting="own", dead_step=True):
        self.kept, self.waiting, self.dead_step = rewards, waiting, dead_step

    def observation_space(self, agent):
        return spaces.Box(0, 999, (1,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        if agent != self.agent_selection and self.waiting != "own":
            self.t += 100 * (self.waiting == "disturbs")
            return {"none": None, "disturbs": np.zeros(1), "shape": np.zeros(5)}[self.waiting]
        return np.float32([self.t + 100 * self.possible_agents.index(agent)])

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.t = list(self.possible_agents), "a", 0
        self.rewards, self._cumulative_rewards = dict.fromkeys("abc", 0), dict.fromkeys("abc", 0)
        self.terminations, self.truncations = dict.fromkeys("abc", False), dict.fromkeys("abc", False)
        self.infos = {agent: {} for agent in "abc"}

    def step(self, action):
        mover, following = self.agent_selection, "bca"["abc".index(self.agent_selection)]
        if self.terminations[mover] and self.dead_step:
            return self._was_dead_step(action)
        if not self.terminations[mover]:
            paid = dict.fromkeys("abc", 0) | {mover: action, following: 10}
            self.rewards = {"none": self.rewards, "stale": dict.fromkeys("abc", 7), "only": paid}[self.kept]
            self._cumulative_rewards[mover], self.t = 0, self.t + 1
            for agent in "abc" if self.kept != "only" else ():
                self._cumulative_rewards[agent] += paid[agent]
        self.agent_selection, self.terminations = following, dict.fromkeys("abc", self.t >= 6)


@pytest.mark.parametrize(
    ("options", "second_sees"),
    [
        ({}, 100),
        ({"rewards": "stale"}, 100),
        ({"dead_step": False}, 100),
        *(({"waiting": kind}, 0) for kind in ("none", "raises", "shape", "disturbs")),
    ],
)
def test_last_is_the_contract(options, second_sees):
    steps = episode(opened(partial(Ledger, **options)), 0)
    moves = [action for _, actions, _ in steps for action in actions.values()]
    earned = sum(step.info["own_phi"][:, 0] for *_, step in steps)
    assert earned.tolist() == [20 + moves[n] + moves[n + 3] for n in range(3)] and steps[-1][2].terminated
    assert steps[0][0].entities[1, 0, 3] == second_sees
    checked(partial(Ledger, **options))


def test_rewards_that_never_reach_last_are_refused():
    with pytest.raises(UserError, match=r"last\(\) never"):
        small(partial(Ledger, "only"))


# The global state


@pytest.mark.parametrize("wrap", [lambda a: a, torch.from_numpy, lambda a: {"z": a[2:], "y": (a[0], [a[1]])}])
def test_the_global_state_is_copied_and_flattened(wrap):
    array = np.zeros(3, np.float32)
    simulator = opened(type("Kept", (Cues,), {"state": lambda self: wrap(array)})).simulator()
    array[:] = 1, 2, 3
    state = simulator.training_state()
    array[:] = 0
    assert state.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "make",
    [rps_v2.parallel_env, *(type("Odd", (Cues,), {"state": s}) for s in ({}, lambda _: "text", lambda _: 1 / 0))],
)
def test_a_state_that_is_none_is_refused_for_that(make):
    with pytest.raises(UserError, match=r"\bstate\b"):
        small(make, **{"env.global_state": True})


# DI-engine


@pytest.mark.parametrize(("library", "name"), [(gymnasium, "Pendulum-v1"), (gym, "Pendulum-v1")])
def test_di_engines_wrapper_times_out_and_scales_its_actions(library, name):
    from ding.envs import DingEnvWrapper

    def make():
        return DingEnvWrapper(library.make(name, max_episode_steps=30), cfg={"act_scale": True})

    task, torques = opened(make), set()
    simulator = task.simulator()
    simulator.reset(0)
    for number in range(30):
        step = simulator.step(np.array([number % 11 * 20]))
        torques.add(round(float(simulator.game.env._env.unwrapped.last_u), 3))
    assert (step.terminated, step.truncated) == (False, True)
    assert sorted(torques) == np.linspace(-2, 2, 11).round(3).tolist()
    checked(make)


def test_a_termination_inside_di_engines_wrapper_stays_one():
    from ding.envs import DingEnvWrapper

    *_, (*_, last) = episode(opened(lambda: DingEnvWrapper(gymnasium.make("CartPole-v1"))), 0)
    assert (last.terminated, last.truncated) == (True, False)


# The command


def test_check_says_what_it_understood_and_train_opens_with_it(capsys):
    make = partial(Cues, "image", "info", ending="time")
    found = checked(make)
    assert (found["episode_lengths"], found["time_outs"], found["seed_repeats"]) == ([2] * 6, 6, True)
    wanted = {"agents": "ann, bob", "observations": "a picture of 30 x 30 x 3", "masks": "info", "rewards": "sum"}
    assert all(words in found["understood"][topic] for topic, words in wanted.items())
    agent, said = Agent.load(small(make, 1)), capsys.readouterr().err
    assert agent and all(text in said for text in found["understood"].values())


def test_check_notices_a_seed_that_does_not_repeat():
    noise = iter(range(10**6))
    (found,) = check(type("Noisy", (Walk,), {"pay": lambda _: next(noise)}))["tasks"].values()
    assert not found["seed_repeats"] and not found["compared_steps"]


@pytest.mark.parametrize("field", ["rewards", "terminations"])
def test_check_fails_if_the_adapter_is_wrong(field, monkeypatch, capsys):
    step = Gym.step
    monkeypatch.setattr(Gym, "step", lambda self, actions: step(self, actions)._replace(**{field: {0: 2}}))
    with pytest.raises(SystemExit, match="1"):
        cli.main(["check", "gym:CartPole-v1"])
    assert "DIFFERENT. At step 1 " in capsys.readouterr().out
