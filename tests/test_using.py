"""Using a result: `Agent`, `eval` and replays."""

import json
import runpy
import subprocess
import sys

import gymnasium
import imageio_ffmpeg
import lbforaging  # noqa: F401
import numpy as np
import pytest
from PIL import Image, ImageSequence

from lzero_marl import Agent, UserError
from lzero_marl.cli import main
from lzero_marl.entry import eval_policy

TASK = "Foraging-6x6-3p-3f-coop-v3"
EASY = "Foraging-5x5-3p-2f-v3"  # an untrained team scores here


def test_an_agent_plays_the_native_environment_repeatably(lbf_run):
    agent, games = Agent.load(lbf_run, task=TASK, reward={"west": 1, "east": -1}), []
    for seed in (1, 1, 2):
        env = gymnasium.make(TASK, disable_env_checker=True)
        (observations, _), done, game = env.reset(seed=0), False, []
        agent.reset(seed=seed)
        while not done:
            game.append(agent.act(observations))
            assert env.action_space.contains(game[-1])
            observations, _, done, _, _ = env.step(game[-1])
        games.append(game)
    assert games[0] == games[1] != games[2]


def test_some_agents_and_masks(lbf_run):
    agent = Agent.load(f"{lbf_run}@latest", task=TASK, settings={"policy.eval.temperature": 0})
    observations, _ = gymnasium.make(TASK, disable_env_checker=True).reset(seed=0)
    team = agent.act(observations)
    assert agent.act({2: observations[2], 0: observations[0]}) == {2: team[2], 0: team[0]}
    assert agent.act(observations, masks=np.eye(6)[[4, 0, 2]]) == (4, 0, 2)
    assert agent.act({"x": observations[1]}, masks={"x": np.eye(6)[3]}) == {"x": 3}
    for bad, masks, message in [
        (observations[:2], None, "has 3 agents"),
        ([row[:-3] for row in observations], None, "one observation of 18 numbers"),
        ((observations, {}), None, "one array of numbers per agent"),
        (np.array(observations) * np.nan, None, "NaN"),
        (observations, np.ones((3, 5)), "6 flags"),
        (observations, np.zeros((3, 6)), "allows no action"),
    ]:
        with pytest.raises(UserError, match=message):
            agent.act(bad, masks=masks)
    with pytest.raises(UserError, match="Say which task"):
        Agent.load(lbf_run)


def test_di_engine_brings_no_library_that_we_never_use_and_those_still_import_afterwards():
    code = "import sys, lzero_marl.envs.runtime; assert not {'jax', 'sklearn'} & set(sys.modules); import jax, sklearn"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_agent_needs_no_di_engine(lbf_run):
    code = (
        f"import sys, lzero_marl; lzero_marl.Agent.load({str(lbf_run)!r}, {TASK!r}); assert 'ding' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_eval_prints_only_json_and_no_warning(lbf_run):
    words = ["eval", str(lbf_run), "--task", EASY, "--episodes", "5", "--seed", "4", "--simulations", "0", "--json"]
    done = subprocess.run([sys.executable, "-m", "lzero_marl", *words], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    scores = json.loads(done.stdout)
    assert scores == eval_policy(lbf_run, tasks=[EASY], episodes=5, seed=4, simulations=0)
    returns = scores["tasks"][EASY]["returns"]
    assert len(returns) == 5 and 0 < scores["tasks"][EASY]["return_mean"] == pytest.approx(np.mean(returns))


def test_a_new_reward_scores_phi_dot_w(lbf_run):
    once, twice = (
        eval_policy(lbf_run, tasks=EASY, episodes=8, reward=reward)["tasks"][EASY]["returns"]
        for reward in (None, {"west": 2, "east": 2})
    )
    assert any(once) and twice == pytest.approx([2 * value for value in once])


@pytest.mark.parametrize("kind", ["gif", "mp4"])
def test_a_replay_needs_no_display_and_moves(lbf_run, kind, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    path = f"a folder/team.{kind}"
    words = [str(lbf_run), "--task", TASK, "Foraging-40x40-2p-1f-v3", "--episodes", "1", "--replay", path]
    monkeypatch.setattr(sys, "argv", ["lbf_eval.py", *words])
    runpy.run_module("zoo.lbf.entry.lbf_eval", run_name="__main__")
    if kind == "gif":
        frames = [frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(Image.open(path))]
    else:
        _, *frames = imageio_ffmpeg.read_frames(path)
    assert len(set(frames)) > 50
    assert all(100 < np.frombuffer(frame, np.uint8).mean() < 250 for frame in frames)


def test_list(capsys):
    main(["list"])
    text = capsys.readouterr().out
    assert all(word in text for word in ("lbf_sf_mz", "lbf_mz", "lbf_ez", "sf_efficientzero", "Foraging-"))
