"""`env.shaping`."""

from functools import partial

import numpy as np
import pytest

import tiny
from lzero_marl import UserError, train
from lzero_marl.entry import eval_policy
from parallel import Cues


class Hinted(Cues):
    """It never pays, and hints at the cue with a `bonus`."""

    def __init__(self, bonus=1.0):
        super().__init__()
        self.bonus = bonus

    def step(self, actions):
        seen, right, ended, cut, _ = super().step(actions)
        infos = {agent: {"hint": self.bonus * own, "right": own} for agent, own in right.items()}
        return seen, dict.fromkeys(right, 0.0), ended, cut, infos


def test_replay_adds_what_is_left_of_it_along_z():
    shaping, z = np.float32([[4, 0], [2, 2], [0, 0]]), np.float32([[1, 1]] * 3)
    replay = tiny.replay(tiny.record(np.zeros((3, 2, 1, 1)), [[1, 0], [0, 0], [0, 0]], shaping=shaping, z=z))
    for share, phi in ((1, [[2, 1], [1, 1]]), (0.5, [[1.5, 0.5], [0.5, 0.5]]), (0, [[1, 0], [0, 0]])):
        replay.shaping_share = share
        assert replay.window(np.array([0]), 1).phi[0].tolist() == phi


@pytest.mark.learns
def test_it_teaches_then_fades_and_no_return_holds_it():
    class Watch:
        def __init__(self):
            self.returns, self.values = set(), []

        def on_episode(self, event):
            self.returns.add(event.values["return"])

        def on_update(self, event):
            self.values.append(event.values["target_value"])

    config = tiny.config([Hinted], updates=240, env__shaping="hint", env__metrics=["right"], run__checkpoint_iters=120)
    run = train(config, out="run", callbacks=[watch := Watch()], settings={"policy.model.recurrent": False})
    (halfway,) = eval_policy(f"{run}@120", tasks=[Hinted], settings={"policy.eval.temperature": 0})["tasks"].values()
    assert halfway["right"] > 0.9 and halfway["return_mean"] == 0 and watch.returns == {0}
    assert np.mean(watch.values[:20]) > 0.5 > 10 * abs(np.mean(watch.values[-20:]))


@pytest.mark.parametrize(
    ("task", "key", "cause"),
    [
        (Hinted, "hnit", "env.shaping: 'hnit' was in no info.*'hint'"),
        (partial(Hinted, np.nan), "hint", "env.shaping: 'hint' in the info of ann is NaN"),
        (partial(Hinted, np.ones(2)), "hint", "must be one number"),
        ("tiny:delay", "hint", "for your own environment"),
    ],
)
def test_a_bad_key_is_refused(task, key, cause):
    with pytest.raises(UserError, match=cause):
        train(tiny.config([task], updates=1, env__shaping=key), out="run")
