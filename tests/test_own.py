"""The user's own PettingZoo environment."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import tiny
from lzero_marl import Agent, UserError, train
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.tasks import TaskSet
from parallel import Cues, Sacrifice, mean_return

GREEDY = {"policy.eval.temperature": 0}


def trained(make, updates=160, until=None, **settings):
    """With `until`, it stops as soon as greedy play reaches that return."""
    if until is not None:
        settings |= {"env__stop_value": until, "env__n_evaluator_episode": 48}
        settings |= {
            "policy__eval__eval_freq": 40,
            "policy__eval__temperature": 0,
            "policy__search__num_simulations": 5,
        }
    small = tiny.config([make], updates=updates, policy__collect__warmup_episodes=updates, **settings)
    del small["policy"]["type"], small["env"]["tasks"]
    return train(make, out="run", settings=small)


def simulator(make, **settings):
    return TaskSet(load_config(make, settings).env).trained[0].simulator()


@pytest.mark.parametrize(
    ("options", "best"),
    [
        ({"view": "image"}, 4),
        ({"view": "nested", "masks": "observation"}, 4),
        ({"unlike": True, "masks": "info"}, 4),
        ({"shifts": True}, 2),
        ({"action": spaces.MultiDiscrete([3, 3])}, 4),
    ],
)
@pytest.mark.learns
@pytest.mark.long
def test_it_learns_and_acts_in_the_users_loop(options, best):
    trained(partial(Cues, **options), 800, until=best)
    assert mean_return(Agent.load("run@latest", settings=GREEDY), Cues(**options)) > 0.95 * best  # random: half at most


@pytest.mark.learns
@pytest.mark.long
def test_continuous_actions():
    make = partial(Cues, action=spaces.Box(-1, 1, (2,)))
    trained(make, 400, until=2.9, env__action_bins=11)
    assert mean_return(Agent.load("run@latest", settings=GREEDY), make()) > 2.5  # of 4; blind to the cue, 4/3


@pytest.mark.parametrize(("rewards", "total"), [("sum", 5), ("own", 1)])
@pytest.mark.learns
@pytest.mark.long
def test_an_agent_that_leaves_is_paid_what_its_team_earns_later(rewards, total):
    trained(
        Sacrifice, 400, until=5 if rewards == "sum" else None, env__rewards=rewards, policy__learn__learning_rate=3e-3
    )
    assert mean_return(Agent.load("run@latest", settings=GREEDY), Sacrifice(), 12) == total  # blind to the cue, 7/3


@pytest.mark.parametrize(("rewards", "phi"), [("sum", 2), ("shared", 1)])
def test_a_shared_reward_counts_once(rewards, phi):
    game = simulator(Cues, **{"env.rewards": rewards})
    game.reset(0)
    assert game.step(np.array(list(game.game.env.cues.values()))).phi == [phi]


@pytest.mark.parametrize(("ending", "flags"), [("terminated", (True, False)), ("time", (False, True))])
def test_a_time_out_is_not_a_termination(ending, flags):
    game = simulator(partial(Cues, ending=ending))
    game.reset(0)
    assert [game.step(np.zeros(2, int))[2:4] for _ in range(2)] == [(False, False), flags]


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (dict, {}, "must make an environment of PettingZoo.*not a dict"),
        (partial(Cues, "text"), {}, "observation of ann is a Text space"),
        (partial(Cues, action=spaces.Box(-np.inf, 1, (2,))), {}, "finite bounds"),
        (partial(Cues, action=spaces.Box(-1, 1, (40,))), {}, "lower env.action_bins"),
        (partial(Cues, action=spaces.Box(-1, 1, (2,))), {"policy.type": "ma_muzero"}, "ma_sampled_efficientzero"),
        (partial(Cues, 1, 2, 3, 4, 5, 6, 7), {}, "raised TypeError"),
        (Cues, {"stages": ["offline"]}, "There is no expert data"),
        (Cues, {"env.entities": lambda agent, seen: seen}, r"gave the shape \(3,\)"),
        (Cues, {"env.rewards": "own", "policy.search.coordinated": True}, "may be rivals"),
        ("nowhere:make", {}, "Cannot import nowhere:make"),
    ],
)
def test_what_is_not_supported_is_refused_before_training(make, settings, words):
    with pytest.raises(UserError, match=words):
        train(make, out="run", settings=settings)
    assert not Path("run").exists()


def test_masks_that_come_in_the_infos_must_be_given():
    trained(partial(Cues, masks="info"), 1)
    with pytest.raises(UserError, match="masks=infos"):
        Agent.load("run").act(Cues(masks="info").reset()[0])


def test_two_environments_from_one_class_are_different_runs():
    trained(lambda: Cues("image"), 1)
    with pytest.raises(UserError, match="different run"):
        trained(lambda: Cues("nested"), 1)


MODULE = """
import pathlib, torch
from parallel import Cues as make
pathlib.Path("imported").touch()

class Encoder(torch.nn.Linear):
    def forward(self, rows, present):
        return super().forward(rows[:, 0])
"""


@pytest.mark.long
def test_the_command_line_imports_only_what_it_is_given():
    def run(*words):
        return subprocess.run([Path(sys.executable).with_name("lzero-marl"), *words], capture_output=True, text=True)

    Path("mine.py").write_text(f"import sys; sys.path.append({str(Path(__file__).parent)!r})" + MODULE)
    encoder = "policy.model.encoder=mine:Encoder"
    done = run("train", "mine:make", encoder, "--max-train-iter", "8", "--out", "run")
    assert done.returncode == 0 and "fused" in done.stderr and "encoder in torch" in done.stderr, done.stderr
    assert torch.load("run/ckpt/ckpt_best.pth.tar")["config"]["policy"]["model"]["encoder"] == "mine:Encoder"
    Path("imported").unlink()
    with pytest.raises(UserError, match=r"never imports code.*encoder= in Agent.load"):
        eval_policy("run")
    assert not Path("imported").exists()
    done = run("eval", "run", encoder, "--task", "mine:make", "--episodes", "3", "--json")
    assert len(json.loads(done.stdout)["tasks"]["mine:make"]["returns"]) == 3
