"""The time and memory of reading a dataset into the replay buffer and training on it briefly, at three sizes.

    python benchmarks/data_size.py

Each size has a process of its own. The smallest shows the fixed cost. Writes results/data_size.json.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from keeping import keep

from lzero_marl import train
from lzero_marl.entry import collect

TASK, PART_EPISODES, PARTS = "cn-4", 250, (1, 11, 101)
SETTINGS = {"stages": ["offline"], "run.threads": 1, "env.n_evaluator_episode": 0, "policy.eval.final_episodes": 0}


def cost(part: Path, copies: int, folder: Path) -> tuple[float, float]:
    """Seconds of CPU, and the peak in megabytes."""
    (data := folder / "data").mkdir(parents=True)
    for index in range(copies):
        (data / f"part_{index}.h5").hardlink_to(part)
    warm_up = {"data.paths": {TASK: str(part)}}  # the imports, whose time varies by more than the data's
    train(TASK, out=folder / "warm_up", max_train_iter=8, settings=SETTINGS | warm_up)
    start = time.process_time()
    train(TASK, out=folder / "run", max_train_iter=8, settings=SETTINGS | {"data.paths": {TASK: str(data)}})
    bytes_in_unit = 1 if sys.platform == "darwin" else 1024
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_in_unit / 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        part = collect("random", TASK, "random", PART_EPISODES, out=name) / "part_0.h5"
        for copies in PARTS:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                seconds, megabytes = pool.submit(cost, part, copies, Path(name, str(copies))).result()
            row = {"episodes": copies * PART_EPISODES, "seconds": seconds, "megabytes": megabytes}
            keep("data_size", f"{copies:03} parts", row)


if __name__ == "__main__":
    main()
