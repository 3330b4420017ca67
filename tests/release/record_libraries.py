"""Records runs on environments that a new run would read otherwise. Run it with the release of format 2 installed:

python tests/release/record_libraries.py tests/release/format_2_libraries.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import gymnasium
from gymnasium import spaces

from lzero_marl import train
from lzero_marl.entry import eval_policy
from record import portable
from record_names import QUICK


class Pair(gymnasium.Env):
    """Tuples with one reward, and nothing that says how many agents they are."""

    observation_space = action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        self.bits = seed % 2, seed // 2 % 2
        return self.bits, {}

    def step(self, actions):
        return self.bits, float(actions == self.bits), True, False, {}


def scaled_pendulum():
    from ding.envs import DingEnvWrapper

    return DingEnvWrapper(gymnasium.make("Pendulum-v1", max_episode_steps=5), cfg={"act_scale": True})


TASKS = {
    "pair": "record_libraries:Pair",
    "pendulum": "record_libraries:scaled_pendulum",
    "riddle": "jaxmarl:switch_riddle",
}


def trained(name, updates):
    return train(TASKS[name], out=name, max_train_iter=updates, settings=QUICK)


def returns(name):
    (row,) = eval_policy(f"{name}@latest", tasks=[TASKS[name]], episodes=12)["tasks"].values()
    return row["returns"]


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("expected.json").write_text(json.dumps({name: trained(name, 2) and returns(name) for name in TASKS}))
        with tarfile.open(archive, "w:xz") as file:
            file.add(scratch, ".", filter=portable)
