"""Team steps per second with the collector in the learner's process, and with 1 and 2 Ray collectors.

The learner's limit is the rate that it would reach if steps cost nothing. Writes results/collectors.json.
"""

import tempfile
import time
from typing import Any
from unittest.mock import patch

from keeping import keep

from lzero_marl import train
from lzero_marl.runs import cluster
from lzero_marl.worker.trainer import Trainer

ROUNDS = {"lbf_ez": (20, 100), "gobigger_ez": (8, 14)}  # to warm up, and to time


def rates(name: str, collectors: int) -> tuple[float, float]:
    """Steps per second of the whole loop, and of its updates alone."""
    (skipped, timed), learn, rounds = ROUNDS[name], Trainer._learn, []

    def timed_learn(trainer: Any) -> None:
        start = time.perf_counter()
        learn(trainer)
        rounds.append((trainer.envstep, time.perf_counter(), time.perf_counter() - start))

    settings = {"run": {"threads": 1, "collectors": collectors, "save_seconds": 1e9}, "env.n_evaluator_episode": 0}
    with tempfile.TemporaryDirectory() as out, patch.object(Trainer, "_learn", timed_learn):
        train(name, out=out, max_env_step=128 * (skipped + timed), settings=settings)
    (first, began, _), *rest = rounds[skipped - 1 :]
    steps = rest[-1][0] - first
    return steps / (rest[-1][1] - began), steps / sum(seconds for _, _, seconds in rest)


def main() -> None:
    with cluster.connected(None):
        for name in ROUNDS:
            measured = [rates(name, collectors) for collectors in range(3)]
            keep("collectors", name, {"steps_per_s": [whole for whole, _ in measured], "learner": measured[0][1]})


if __name__ == "__main__":
    main()
