"""Records what a47173a writes, for tests/test_release.py. Run it once, with that release installed:

python tests/release/record_2.py tests/release/format_2.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import yaml
from gymnasium import spaces

from lzero_marl import Agent, train
from lzero_marl.config.files import merged
from lzero_marl.entry import collect, data_info, sweep
from record import SMALL, STAGED, STOPPED, TASK, portable

sys.path.append(str(Path(__file__).resolve().parents[1]))
from parallel import Cues


class Table(Cues):
    """A small 3-D table of large numbers, with its channels first."""

    def observation_space(self, agent):
        return spaces.Box(0, 900, (2, 5, 6))

    def show(self, view, cue):
        return (np.arange(60).reshape(2, 5, 6) * 5 * (cue + 1)).astype(np.float32)


class Crowd(Cues):
    def __init__(self):
        super().__init__()
        self.possible_agents = [f"agent_{n:02}" for n in range(34)]
        self.views, self.answers = dict.fromkeys(self.possible_agents, "vector"), dict.fromkeys(self.possible_agents, 3)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.look(self.agents)


TWO_SIZES = {"env.tasks": [TASK, "Foraging-5x5-3p-1f-v3"], "policy.other.replay_buffer.capacity": 150}
RUNS = {
    "sizes": TWO_SIZES | {"policy.type": "sf_muzero"},
    "baseline": {"policy.type": "ma_q", "env.frames": 2},
    "coordinated": TWO_SIZES | {"policy.search.coordinated": True},
    "options": {"policy.model": {"recurrent": True, "recurrent_size": 3, "shared": False}, "env.global_state": True},
    "population": {"population.size": 2},
    "rivals": {"env.tasks": ["parallel:Dilemma"], "env.rewards": "own"},
    "table": {"env.tasks": ["record_2:Table"]},
    "raw": {"env.tasks": ["parallel:Cues"]},
    "crowd": {"env.tasks": ["record_2:Crowd"], "policy.learn.batch_teams": 1, "policy.collect.n_sample": 8},
}
REMOVED = {"table": {"env.pictures": "flat", "env.standardise": False}, "raw": {"env.standardise": False}}
RECORDED = {"raw": "parallel:Cues", "crowd": "record_2:Crowd"}
EXPERIMENTS = {"swept": {"run": "lbf_mz", "stop": {"train_iter": 8}, "config": SMALL}}


def train_plain(name, updates, settings=None):
    return train(merged(SMALL, RUNS[name]), out=name, max_train_iter=updates, settings=settings)


def train_staged(stages, updates):
    return train(SMALL, out="staged", stages=stages, max_train_iter=updates, settings=STAGED)


def record_from_teacher(episodes):
    settings = {"data.check_episodes": 1}
    return collect(SMALL, TASK, "medium-replay", episodes, out="taught", max_env_step=320, until=2, settings=settings)


def values(name):
    """What each agent makes of the first two steps of an episode: its value if it plans, and else its action."""
    own = {"rivals": Cues, "table": Table, "raw": Cues, "crowd": Crowd}.get(name)
    if own:
        views = [own().reset(seed)[0] for seed in (0, 1)]
    else:
        views = [[[2, 2, 1, row, 1, 1, 4, 4, 1], [2, 2, 1, 4, 4, 1, row, 1, 1]] for row in (1, 2)]
    agent = Agent.load(f"{name}@latest", None if own else TASK, simulations=0, settings={"policy.eval.temperature": 0})
    found = []
    for view in views:
        actions = agent.act(view)
        found += actions if name == "baseline" else [reasons["value"] for reasons in agent.explain().values()]
    return found


def record():
    for name in RUNS:
        train_plain(name, STOPPED, REMOVED.get(name))
    train_staged("collect,pretrain,offline", STOPPED)
    Path("sweep.yaml").write_text(yaml.safe_dump(EXPERIMENTS))
    sweep("sweep.yaml", out="sweep", local=True)
    expected = {name: values(name) for name in [*RUNS, "staged"]}
    for name, task in RECORDED.items():
        collect("random", task, "random", 2, out=f"{name}_data", settings=REMOVED.get(name))
    expected |= {"data": data_info("data"), "taught": str(record_from_teacher(2))}
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        record()
        with tarfile.open(archive, "w:xz") as file:
            file.add(scratch, ".", filter=portable)
