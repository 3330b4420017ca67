"""The planner against QMIX, independent Q or itself with no search, with the same encoder, steps and updates.

    python benchmarks/suite.py                                  # every task
    python benchmarks/suite.py --tasks spread-3 --methods planner qmix --seeds 0
    python benchmarks/suite.py --report                         # only the tables and the plot

It resumes, and several processes can share the work. Each run's last checkpoint plays 200 episodes that training never
saw, and its scores go to results/suite.json. A run that has scores there is skipped. To measure again, or with
KEY=VALUE settings, name another --out: the scores then stay there.
"""

import argparse
import json
import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from keeping import RESULTS, keep
from suite_report import plot, tables
from suite_tasks import METHODS, TASKS, Entry

from lzero_marl import train
from lzero_marl.config.files import merged, parse_settings
from lzero_marl.entry import eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.entry.single_run import completed
from lzero_marl.runs.metrics import read_metrics

EPISODES, CURVE_EPISODES, CURVE_POINTS, TEST_SEED = 200, 32, 8, 2024
OUT, PLOT = Path("runs/suite"), RESULTS.parent / "docs/plots/suite.png"


def measure(entry: Entry, method: str, seed: int, folder: Path, changes: dict[str, Any]) -> dict[str, Any]:
    """Trains or resumes a run, and scores it."""
    config = METHODS[method] | {"env.tasks": [entry.task], "max_env_step": entry.steps}
    config |= entry.model_free if config.get("policy.type") == "ma_q" else {}
    policy = completed(load_config(config, changes))[0].policy
    updates = entry.steps * policy.learn.update_per_collect / policy.collect.n_sample
    settings = {
        "env": {"evaluator_env_num": CURVE_EPISODES, "n_evaluator_episode": CURVE_EPISODES},
        "policy.eval": {"eval_freq": math.ceil(updates / CURVE_POINTS), "final_episodes": 0},
        "run.threads": 1,
    }
    train(config, out=folder, seed=seed, settings=merged(merged({}, settings), changes))

    def score(simulations: int | None = None) -> float:
        options: dict[str, Any] = {"episodes": EPISODES, "seed": TEST_SEED + seed, "simulations": simulations}
        return eval_policy(f"{folder}@latest", tasks=[entry.task], **options)["tasks"][entry.task][entry.measure]

    logged = [row for row in read_metrics(folder / "metrics.jsonl") if row["kind"] == "eval"]
    row = {"score": score(), "random": random_score(entry.task, entry.measure, seed), "seconds": logged[-1]["seconds"]}
    if method == "planner":
        row["unsearched"] = score(simulations=0)
    return row | {"curve": [[each["env_step"], each[entry.measure]] for each in logged]}


@cache
def random_score(name: str, measure: str, seed: int) -> float:
    """From the same starting states."""
    from lzero_marl.play.episodes import RandomPlayer, evaluating, play, scores
    from lzero_marl.tasks import TaskSet

    config = load_config({"env.tasks": [name]})
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        (task,) = tasks.trained
        return scores(task, play(envs[task], RandomPlayer(task), EPISODES, "test", TEST_SEED + seed))[measure]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["planner", "qmix"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=OUT, help="the folder of the runs")
    parser.add_argument("--report", action="store_true", help="train nothing")
    args = parser.parse_args(argv)
    if args.settings and args.out == OUT:
        parser.error("settings need an --out of their own")
    file, picture = (
        (RESULTS / "suite.json", PLOT)
        if args.out == OUT
        else (args.out.resolve() / "suite.json", args.out / "suite.png")
    )
    args.out.mkdir(parents=True, exist_ok=True)

    def scored() -> dict[str, Any]:
        with FileLock(args.out / ".lock"):
            return json.loads(file.read_text()) if file.exists() else {}

    for seed, task, method in () if args.report else product(args.seeds, args.tasks, args.methods):
        name = f"{task}/{method}/seed{seed}"
        try:
            with FileLock(args.out / ".locks" / name, blocking=False):
                if name not in scored():
                    row = measure(TASKS[task], method, seed, args.out / name, parse_settings(args.settings))
                    with FileLock(args.out / ".lock"):
                        keep(file, name, {"task": task, "method": method} | row)
        except Timeout:
            print(f"{name} is running in another process.")
    if not (rows := list(scored().values())):
        parser.error(f"there are no scores in {file} yet")
    print(tables(rows))
    plot(rows, picture)


if __name__ == "__main__":
    main()
