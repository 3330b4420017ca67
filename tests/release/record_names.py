"""Records how a release names the user's environments, for tests/test_identity.py. Run it with that release installed:

python tests/release/record_names.py tests/release/format_2_names.tar.xz
"""

import json
import os
import runpy
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from lzero_marl import train
from lzero_marl.entry import collect, sweep
from record import SMALL, portable

QUICK = {"env": {"collector_env_num": 2, "evaluator_env_num": 2, "n_evaluator_episode": 1}, "run.threads": 1}
QUICK |= {"policy": {"model": SMALL["policy"]["model"], "collect.n_sample": 32, "eval.final_episodes": 0}}
SHOP = """
from parallel import Cues

PRIZE = 1


class Shop(Cues):
    def pay(self, agent, action):
        return PRIZE


def make_env(*extras):
    return Shop()


def closure(table):
    return lambda: make_env(table)
"""
CONFIG = f"""
import runpy
from lzero_marl import make_configs

task = runpy.run_path("shop.py")["closure"]([3])
main_config, create_config = make_configs({QUICK} | {{"env.tasks": [task], "max_train_iter": 1}})
"""


def work(updates, episodes):
    """Trains and records, or goes on with both, and gives the folders."""
    Path("shop.py").write_text(SHOP), Path("config.py").write_text(CONFIG)
    Path("sweep.yaml").write_text("shop: {run: config.py}")
    script = runpy.run_path("shop.py", run_name="__main__")
    plain, closure = script["make_env"], script["closure"]({"prices": np.arange(3)})
    twins = [partial(plain, torch.tensor(n)) for n in (1, 2)]
    runs = [
        train(plain, max_train_iter=updates, settings=QUICK),
        train(closure, out="closure", max_train_iter=updates, settings=QUICK),
        train(twins[0], out="twins", max_train_iter=updates, settings=QUICK | {"env.eval_tasks": twins[1:]}),
    ]
    datasets = [collect("random", task, "random", episodes, out="data") for task in (plain, closure)]
    teaching = QUICK | {"data.check_episodes": 1}
    datasets.append(collect(closure, closure, "medium", episodes, out="data", max_env_step=32, settings=teaching))
    sweep("sweep.yaml", out="sweep", local=True)
    return {"runs": list(map(str, runs)), "datasets": list(map(str, datasets))}


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve()
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("expected.json").write_text(json.dumps(work(updates=1, episodes=2)))
        with tarfile.open(archive, "w:xz") as file:
            file.add(scratch, ".", filter=portable)
