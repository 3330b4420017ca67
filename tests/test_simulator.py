"""Planning in copies of the real environment."""

import pickle
import random
import threading
from functools import cache, partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiny
from lzero_marl import Agent, Script, UserError, train
from lzero_marl.agent.simulating.turns import best_of_the_well_tried
from lzero_marl.cli import main
from lzero_marl.entry import collect, data_info, eval_policy, report
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import find_task
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.sandbox import Sandbox

SIMULATOR = {"policy.search.model": "simulator"}
OUTSIDE = np.random.default_rng(0)


def untrained(task, out="run", policy="ma_muzero", updates=1, **settings):
    return train(tiny.config([task], policy, updates, env__n_evaluator_episode=0, **settings), out=out)


def scored(run, task, episodes=20, simulations=32, **options):
    (scores,) = eval_policy(
        run, tasks=[task], episodes=episodes, simulations=simulations, settings=SIMULATOR, **options
    )["tasks"].values()
    return scores


class Lock(gymnasium.Env):
    """Pays 1 for the digit that it drew at its reset, and shows nothing."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.digit, self.steps = int(self.np_random.integers(4)), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), float(action == self.wanted()), self.steps >= 2, False, {}

    def wanted(self):
        return self.digit


class Secret(Lock):
    def resample(self, rng):
        self.digit = int(rng.integers(4))


class Toss(Lock):
    """The digit is drawn in the step, from one of the places where a generator may be."""

    def __init__(self, source="np_random"):
        self.source, self.action_space = source, spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        hidden = np.random.default_rng(seed)
        self.deep = {"dice": [random.Random(seed), np.random.RandomState(seed), torch.Generator().manual_seed(seed)]}
        self.closure, self.method = lambda: hidden.integers(4), np.random.default_rng(seed + 1).integers
        return super().reset(seed)

    def wanted(self):
        python, legacy, of_torch = self.deep["dice"]
        return {
            "np_random": lambda: self.np_random.integers(4),
            "python": lambda: python.randrange(4),
            "legacy": lambda: legacy.randint(4),
            "torch": lambda: int(torch.randint(4, (), generator=of_torch)),
            "closure": self.closure,
            "method": lambda: self.method(4),
            "space": self.action_space.sample,
            "module": lambda: OUTSIDE.integers(4),
            "global python": lambda: random.randrange(4),
            "global numpy": lambda: np.random.randint(4),
            "global torch": lambda: int(torch.randint(4, ())),
        }[self.source]()


class Kept(Toss):
    """It cannot be copied, and has its generator's state in its own."""

    def __reduce_ex__(self, protocol):
        raise TypeError("it is wired to a machine")

    def get_state(self):
        return self.steps, self.np_random.bit_generator.state

    def set_state(self, state):
        self.steps, self.np_random.bit_generator.state = state


class KeptLock(Lock):
    def __init__(self):
        self.handle = (step for step in ())

    def get_state(self):
        return self.digit, self.steps

    def set_state(self, state):
        self.digit, self.steps = state


TOSSES = {
    source: partial(Toss, source)
    for source in (
        "np_random",
        "python",
        "legacy",
        "torch",
        "closure",
        "method",
        "space",
        "module",
        "global python",
        "global numpy",
        "global torch",
    )
} | {"get_state": Kept}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Every `Lock` has its spaces."""
    return untrained(Lock, tmp_path_factory.mktemp("lock") / "run")


@cache
def agent_of(run):
    return Agent.load(run, simulations=32, settings=SIMULATOR)


def returns_in_a_loop(agent, env, episodes):
    """With what the environment wanted, and the streams' next draws."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0), env.action_space.seed(0), np.random.normal()
    OUTSIDE.bit_generator.state = np.random.default_rng(0).bit_generator.state
    total, after = 0.0, []
    agent and agent.reset(0)
    for episode in range(episodes):
        (seen, _), done = env.reset(seed=episode), False
        while not done:
            seen, reward, done, _, _ = env.step(agent.act(seen, env=env) if agent else 0)
            total += reward
        after.append((env.steps, env.wanted()))
    return total / episodes, after, (random.random(), np.random.normal(), float(torch.rand(())))


@pytest.mark.parametrize("make", [Lock, KeptLock, lambda: gymnasium.wrappers.TimeLimit(KeptLock(), 2)])
def test_it_sees_what_the_simulator_holds(run, make):
    scores = scored(run, make)
    assert scores["return_mean"] == 2 and scores["centralised"] and 0 < scores["simulator_steps"] <= 20 * 2 * 32


def test_resample_hides_what_was_drawn_at_the_reset(run):
    assert scored(run, Secret, 60)["return_mean"] < 0.9  # chance is 0.5
    assert returns_in_a_loop(agent_of(run), Lock(), 5)[0] == 2


@pytest.mark.parametrize("source", TOSSES)
def test_a_toss_scores_chance_and_the_real_future_stays_as_it_was(run, source):
    earned, *future = returns_in_a_loop(agent_of(run), TOSSES[source](), 16)
    assert earned < 1.1 and future == list(returns_in_a_loop(None, TOSSES[source](), 16)[1:])


@pytest.mark.parametrize("source", ["np_random", "global numpy", "get_state"])
def test_a_toss_scores_chance_in_eval(run, source):
    assert scored(run, TOSSES[source], 40)["return_mean"] < 0.9


def test_the_real_environment_is_not_touched(run):
    env = Lock()
    seen, _ = env.reset(seed=0)
    before = pickle.dumps(vars(env))
    assert agent_of(run).act([seen, seen], env=[env, env]) == [env.digit] * 2 and pickle.dumps(vars(env)) == before
    why = agent_of(run).explain()[0][0]
    assert (
        why["plan"] == [str(env.digit)]
        and why["value"] >= 1
        and sum(each["visits"] for each in why["actions"].values()) <= 16
    )


class Forgetful(Lock):
    def __getstate__(self):
        return vars(self) | {"digit": 0}


class Incomplete(KeptLock):
    def set_state(self, state):
        self.digit = state[0]


class Wired(Lock):
    def __init__(self):
        self.handle, self.lock = (step for step in ()), threading.Lock()


@pytest.mark.parametrize(
    ("make", "cause"),
    [(Forgetful, "does not play like"), (Incomplete, "share some state"), (Wired, "cannot be copied")],
)
def test_a_copy_that_does_not_play_like_its_original_is_refused(run, make, cause):
    with pytest.raises(UserError, match=f"{cause}.*get_state"):
        scored(run, make)


def test_what_cannot_plan_there_is_refused(run):
    seen = np.zeros(1, np.float32)
    with pytest.raises(UserError, match="env=env"):
        agent_of(run).act(seen)
    with pytest.raises(UserError, match=r"policy\.search\.model"):
        Agent.load(run).act(seen, env=Lock())
    with pytest.raises(UserError, match="needs a trained run"):
        eval_policy("random", tasks=[Lock], settings=SIMULATOR)
    with pytest.raises(UserError, match="model-free"):
        untrained(Lock, "other", "ma_q", policy__search__model="simulator")


@pytest.mark.parametrize(
    ("policy", "settings"),
    [
        ("ma_muzero", {}),
        ("ma_sampled_efficientzero", {"policy__model__recurrent": True, "env__frames": 2}),
        ("ma_muzero", {"policy__search__coordinated": True}),
        ("ma_muzero", {"policy__model__shared": False}),
    ],
)
def test_any_planner_finds_the_best_joint_action(policy, settings):
    run = untrained("tiny:climbing", policy=policy, **settings)
    assert scored(run, "tiny:climbing", 8, 256)["return_mean"] == 11


def test_a_new_reward():
    run = untrained("tiny:fruit:1", policy="sf_muzero")
    for reward, best in [
        ({"apples": 2, "pears": -1}, 2),
        ({"apples": -1, "pears": 3}, 3),
        ({"apples": 1, "pears": 1}, 1.4),
    ]:
        assert scored(run, "tiny:fruit:1", 4, reward=reward)["return_mean"] == pytest.approx(best)


def test_every_table_says_that_it_is_centralised(run, capsys):
    main(
        [
            "eval",
            str(run),
            "policy.search.model=simulator",
            "--task",
            "test_simulator:Lock",
            "--episodes",
            "2",
            "--out",
            "planned",
            "--replay",
            "page.html",
        ]
    )
    assert "centralised, using the simulator" in capsys.readouterr().out
    assert (
        "centralised, using the simulator for 64 steps a decision" in report(["planned"], out="report.html").read_text()
    )
    assert data_info(collect(run, Lock, "expert", 4, out="data", settings=SIMULATOR))["return_mean"] == 2


@pytest.mark.parametrize("name", ["Foraging-6x6-3p-2f-v3", "cn-3", "spread-2"])
def test_a_fork_of_the_zoos_plays_on_like_its_original(name):
    task, rng = find_task(name), np.random.default_rng(0)
    simulator = task.simulator()
    seen, done = simulator.reset(0), False
    while not done:
        actions = random_actions(task.observe(task.flatten(seen)).legal, rng)
        with Sandbox(0) as sandbox:
            other, fork = simulator.forks([1, 2], sandbox)
            other.step(np.zeros_like(actions))
            ahead = fork.step(actions)
        real = simulator.step(actions)
        np.testing.assert_equal(ahead, real)
        seen, done = real.observations, real.terminated or real.truncated


def test_the_zoos_native_environments_are_adopted():
    import lbforaging  # noqa: F401
    from mpe2 import simple_spread_v4

    for name, env in [
        ("Foraging-5x5-2p-1f-v3", gymnasium.make("Foraging-5x5-2p-1f-v3", disable_env_checker=True)),
        ("spread-3", simple_spread_v4.parallel_env()),
    ]:
        task = find_task(name)
        seen, _ = env.reset(seed=3)
        agents, flat = task.read(seen)
        actions = random_actions(task.observe(flat).legal, np.random.default_rng(0))
        with Sandbox(0) as sandbox:
            ahead = task.simulator_around(env, flat).forks([0], sandbox)[0].step(actions)
        np.testing.assert_allclose(
            ahead.observations, task.read(env.step(task.answer(seen, agents, actions.tolist()))[0])[1]
        )


def tic_tac_toe():
    from pettingzoo.classic import tictactoe_v3

    return tictactoe_v3.env()


class Reused(KeptLock):
    """It shows the latest action in an array that every step writes over, and pays for playing its digit twice."""

    observation_space = spaces.Box(0, 3, (1,))

    def __init__(self):
        self.shown = np.zeros(1, np.float32)

    def step(self, action):
        _, paid, over, *rest = super().step(action)
        self.shown[0], self.right = action, self.right + paid
        return self.shown, float(self.right == 2), over, *rest

    def reset(self, seed=None, options=None):
        self.right = 0
        return super().reset(seed)

    def get_state(self):
        return super().get_state(), self.right

    def set_state(self, state):
        super().set_state(state[0])
        self.right = state[1]


class Dial(Lock):
    """Its script's 0.123 is best, and lies between the bins."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        seen, _, *rest = super().step(0)
        return seen, -abs(float(action[0]) - 0.123), *rest


ALWAYS_0, AGAIN = Script(lambda agent, seen: 0), Script(lambda agent, seen: int(seen[0]))


@pytest.mark.parametrize("make", [Lock, KeptLock])
def test_a_script_is_improved_within_its_budget(make):
    scores = scored(ALWAYS_0, make, simulations=32)
    assert scores["returns"] == [2] * 20 and scores["centralised"] and 0 < scores["simulator_steps"] <= 20 * 2 * 32


def test_a_script_sees_its_own_copy():
    assert scored(AGAIN, Reused)["returns"] == [1] * 20


@pytest.mark.parametrize("make", [Secret, TOSSES["np_random"], TOSSES["global python"], Kept])
def test_a_script_does_not_see_the_future(make):
    assert 0.25 < scored(ALWAYS_0, make, episodes=60)["return_mean"] < 0.8


def test_a_script_that_is_best_keeps_its_exact_actions():
    scores = scored(Script(lambda agent, seen: np.array([0.123], np.float32)), Dial)
    assert scores["simulator_steps"] > 0 and scores["return_mean"] == pytest.approx(0, abs=1e-6)


def test_a_move_needs_both_visits_and_value():
    visits, q = np.array([[317, 263, 5, 0], [900, 100, 0, 0]]), np.array([[-0.02, 0.07, 0.9, 1], [0, 0.5, 1, 1]])
    assert best_of_the_well_tried(visits, q).tolist() == [1, 0]


def test_each_side_of_a_game_of_turns_plays_for_itself():
    agent = Agent.load(untrained(tic_tac_toe), simulations=150, settings=SIMULATOR)
    for moves, best in [([0, 3, 1, 4], 2), ([0, 4, 1], 2), ([0, 3, 8, 4], 5)]:  # a win, and a block on either side
        env = tic_tac_toe()
        env.reset(seed=0)
        for move in moves:
            env.step(move)
        agent.reset(0)
        mover = env.agent_selection
        assert agent.act({mover: env.last()[0]}, env=env) == {mover: best} and env.agent_selection == mover


@pytest.mark.learns
@pytest.mark.long
def test_expert_iteration_counts_its_steps_resumes_and_then_plays_apart():
    config = tiny.config(["tiny:climbing"], policy__search={"model": "simulator", "num_simulations": 40})
    for out, updates in (("whole", 120), ("parts", 40), ("parts", 120)):
        train(config, out=out, max_train_iter=updates)
    whole, parts = (torch.load(f"{out}/ckpt/ckpt_latest.pth.tar")["model"] for out in ("whole", "parts"))
    torch.testing.assert_close(parts, whole, rtol=0, atol=0)
    last = [
        row
        for row in read_metrics(train(config, out="whole", max_train_iter=120) / "metrics.jsonl")
        if row["kind"] == "eval"
    ][-1]
    assert last["env_step"] < last["simulator_steps"] <= 40 * last["env_step"]
    apart = eval_policy("whole@latest", episodes=4, simulations=0, settings={"policy.eval.temperature": 0})["tasks"][
        "tiny:climbing"
    ]
    assert apart["return_mean"] == 11 and "centralised" not in apart  # the learned search settles on 7
