"""A seed covers all that an environment draws from."""

import random
import time

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiny
from lzero_marl import train
from lzero_marl.entry import eval_policy
from lzero_marl.utils.global_streams import GlobalStreams
from test_faults import weights


def draws():
    return [random.random(), random.gauss(), np.random.rand(), np.random.normal(), torch.rand(()).item()]


def seed_everything(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


class Dice(gymnasium.Env):
    """It ignores the seed that `reset` is given."""

    render_mode = "rgb_array"

    def __init__(self):
        self.observation_space, self.action_space = spaces.Box(-9, 9, (8,)), spaces.Discrete(3)
        self.built = sum(draws())
        self.new, self.old, self.python = np.random.default_rng(), np.random.RandomState(), random.Random()
        self.torch = torch.Generator().manual_seed(time.time_ns())

    def roll(self):
        own = [self.action_space.sample(), self.np_random.random(), self.observation_space.sample()[0]]
        own[0] += (
            self.new.random() + self.old.rand() + self.python.random() + torch.rand((), generator=self.torch).item()
        )
        return np.array(draws() + own, np.float32)

    def reset(self, seed=None, options=None):
        self.t = 0
        return self.roll(), {}

    def step(self, action):
        self.t += 1
        return self.roll(), self.roll().sum() + self.built, self.t == 7, False, {}

    def render(self):
        return np.full((4, 4, 3), 200 * draws()[0], np.uint8)


def trained(out, updates, **settings):
    return train(tiny.config([Dice], updates=updates, env__n_evaluator_episode=2, **settings), out=out)


def returns(run, **options):
    (row,) = eval_policy(run, episodes=12, **options)["tasks"].values()
    return row["returns"]


def test_own_streams_give_what_a_plain_loop_draws_and_leave_the_programs_alone():
    seed_everything(5)
    plain = [draws() for _ in range(4)]
    own, other, found = GlobalStreams(), GlobalStreams(), []
    seed_everything(6)
    wanted = draws()
    seed_everything(6)
    with own.installed(0), other.installed(0):
        pass
    with own.installed():
        seed_everything(5)
    for _ in range(4):
        with own.installed():
            found.append(draws())
        with own.installed():  # a step that draws nothing
            pass
        with other.installed():
            draws()
    assert found == plain and draws() == wanted


def test_an_evaluation_depends_on_its_seed_alone():
    run, found = trained("run", 1), []
    for earlier, options in enumerate([{}, {"replay": "drawn.gif"}, {"settings": {"env.manager.type": "subprocess"}}]):
        seed_everything(earlier)
        found.append(returns(run, seed=3, **options))
    assert found[0] == found[1] == found[2] != returns(run, seed=4) and len(set(found[0])) == 12
    seed_everything(0)
    wanted = draws()
    seed_everything(0)
    returns(run)
    assert draws() == wanted


@pytest.mark.parametrize("threads", [1, 2])
def test_a_resumed_run_is_the_same_run(threads, capsys):
    for earlier, (out, updates) in enumerate([("whole", 24), ("parts", 8), ("parts", 24)]):
        seed_everything(earlier)
        trained(out, updates, run__threads=threads)
    assert weights("parts") == weights("whole") and "did not replay" not in capsys.readouterr().err
