"""Records what a release writes, for tests/test_release.py. Run it once, with that release installed:

python tests/release/record.py tests/release/format_1.tar.xz

The archive was made with `policy.learn.batch_size=16` among these settings, which is no key today.
"""

import json
import os
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import torch
import yaml

from lzero_marl import Agent, train
from lzero_marl.entry import collect, data_info, eval_policy, sweep

TYPES = ["ma_muzero", "ma_efficientzero", "ma_sampled_efficientzero", "sf_muzero", "sf_efficientzero"]
TYPES += ["ma_q", "sf_q", "ma_bc"]
TASK, VIEW = "Foraging-5x5-2p-1f-v3", [[2, 2, 1, 2, 1, 1, 4, 4, 1], [2, 2, 1, 4, 4, 1, 2, 1, 1]]
SMALL = {
    "env": {"tasks": [TASK], "collector_env_num": 4, "evaluator_env_num": 4, "n_evaluator_episode": 2},
    "policy": {
        "model": {"width": 4, "heads": 2, "latent_size": 6, "hidden_size": 8, "action_size": 4, "memory_size": 3},
        "learn": {"learning_rate": 0.01, "lr_schedule": "cosine", "lr_decay_iters": 48},
        "collect": {"n_sample": 32, "segment_steps": 10},
        "eval": {"final_episodes": 0},
    },
    "run": {"threads": 1},
}
STAGED = {"policy.type": "sf_muzero", "data.quality": "random", "data.episodes": 6, "adapt.episodes": 4}
STAGED |= {"pretrain.max_train_iter": 16, "offline.max_train_iter": 24}
EXPERIMENTS = {"swept": {"run": "lbf_mz", "stop": {"train_iter": 8}, "config": SMALL}}
STOPPED, FINISHED = 21, 32  # updates; the first is in the middle of a round


def train_plain(kind, updates):
    return train(SMALL, out=kind, max_train_iter=updates, settings={"policy.type": kind})


def train_staged(stages, updates):
    return train(SMALL, out="staged", stages=stages, max_train_iter=updates, settings=STAGED)


def train_own(updates):
    """A function whose argument the first release left out of its name, and a tag that it wrote as a number."""
    from parallel import Cues

    settings = SMALL | {"env": {name: value for name, value in SMALL["env"].items() if name != "tasks"}}
    make = partial(Cues, masks=[])
    return train(make, out="own", max_train_iter=updates, tags=["3e-4"], settings=settings)


def record_from_teacher(episodes):
    return collect(SMALL, TASK, "medium", episodes, out="taught", max_env_step=64, settings={"data.check_episodes": 1})


def behaviour(run):
    """Returns, the actions in one position and, if it plans, their values."""
    agent = Agent.load(run, TASK)
    agent.reset(seed=0)
    found = {
        "returns": eval_policy(run, episodes=8)["tasks"][TASK]["returns"],
        "actions": [list(agent.act(VIEW)) for _ in range(6)],
    }
    if "_q" not in run and "_bc" not in run:
        found["values"] = [reasons["value"] for reasons in agent.explain().values()]
    return found


def weights(run):
    return torch.load(Path(run, "ckpt", "ckpt_latest.pth.tar"), weights_only=True)["model"]


def record():
    for kind in TYPES:
        train_plain(kind, STOPPED)
    train_staged("collect,pretrain,offline", STOPPED)
    train_own(STOPPED)
    Path("sweep.yaml").write_text(yaml.safe_dump(EXPERIMENTS))
    sweep("sweep.yaml", out="sweep", local=True)
    expected = {run: behaviour(f"{run}@latest") for run in [*TYPES, "staged"]}
    expected |= {"data": data_info("data"), "taught": str(record_from_teacher(2))}
    Path("expected.json").write_text(json.dumps(expected))


def portable(member):
    """Leaves out pictures, and what names the machine."""
    member.uname = member.gname = ""
    return None if member.name.endswith((".png", ".gif")) or "tfevents" in member.name else member


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "kept").mkdir()
        os.chdir(Path(scratch, "kept"))
        record()
        with tarfile.open(archive, "w:xz") as file:
            file.add(Path(scratch, "kept"), ".", filter=portable)
