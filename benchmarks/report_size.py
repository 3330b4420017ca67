"""Seconds for a report on 10 runs and on 100, with the command's imports. Writes results/report_size.json."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from keeping import keep

from lzero_marl import runs
from lzero_marl.config.parsing import parse
from lzero_marl.runs.scores import Scores, TaskScore, write_scores

TASKS, SEEDS, EVALUATIONS, EPISODES = ["cn-2", "cn-3"], 5, 50, 200


def made_up_run(folder: Path, method: int, seed: int, rng: np.random.Generator) -> None:
    """It has a long run's rows of losses and evaluations, and no checkpoints, which a report never reads."""
    folder.mkdir()
    runs.write_config(folder, parse({"seed": seed, "env": {"tasks": TASKS}, "run": {"method": f"method {method}"}}))
    with (folder / "metrics.jsonl").open("w") as file:
        for point in range(EVALUATIONS):
            when = {"env_step": 8000 * point, "train_iter": 1000 * point, "seconds": 20 * point + rng.random()}
            rows = [{"kind": "eval", "task": task, "return_mean": rng.random()} for task in TASKS]
            rows += [{"kind": "train"} | {f"loss_{i}": rng.random() for i in range(14)} for _ in range(10)]
            file.writelines(json.dumps(when | row) + "\n" for row in rows)
    returns = {task: rng.random(EPISODES) for task in TASKS}
    tasks = {
        task: TaskScore(own.tolist(), {"return_mean": own.mean()}, {"return_mean": 0}) for task, own in returns.items()
    }
    write_scores(folder, Scores(1000, 8000, False, tasks))


def main() -> None:
    rng = np.random.default_rng(0)
    for count in (10, 100):
        with tempfile.TemporaryDirectory() as root:
            for number in range(count):
                made_up_run(Path(root, f"run{number}"), *divmod(number, SEEDS), rng)
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "lzero_marl", "report", root, "--out", f"{root}/page.html"], check=True
            )
            keep("report_size", f"{count:03}", {"runs": count, "seconds": time.perf_counter() - start})


if __name__ == "__main__":
    main()
