"""Offline transfer from several seeds, beside cloning, a conservative Q-learner and a random team.

navigation  ODIS's cn-2 and cn-4 expert files, under --odis.
foraging    The main job's three tasks with learned features, from expert and from medium data.
adapt       A new mix of two source rewards, from 20 episodes.
finetune    From the medium checkpoints of `foraging`, against training from scratch.

Runs go in --out and resume. Each has one thread, and --jobs of them run side by side.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from tabulate import tabulate

from lzero_marl import train
from lzero_marl.agent import load_actor
from lzero_marl.catalog import load_config
from lzero_marl.entry import adapt, data_info
from lzero_marl.entry.parts import compiled, environments
from lzero_marl.report.metrics import read_metrics
from lzero_marl.worker.play import optimum_share, planning_team, play, random_team, scores

QUIET = {"run.threads": 1, "policy.eval.final_episodes": 0, "env.eval_tasks": [], "run.checkpoint_iters": None}
METHODS = {
    "SF-MuZero": {},
    "cloning": {"policy.type": "ma_bc"},
    "SF-Q with CQL": {"policy.type": "sf_q", "policy.q.cql_weight": 0.1},
}
HALVES, FOUR = "Foraging-6x6-2p-3f-coop-v3", "Foraging-5x5-4p-2f-coop-v3"
SOURCES = {"env.tasks": [f"{HALVES}@west=1", f"{HALVES}@east=1"], "data.quality": "expert", "data.expert_score": 0.42}
Scores = dict[tuple[str, str], float]  # by row and column


def played(run: Path, task: str, episodes: int, random: bool = False) -> list[Any]:
    actor, config = load_actor(run, {"run.threads": 1, "env.evaluator_env_num": 50})
    with environments(compiled(config), "eval") as env:
        return play(env, random_team if random else planning_team(actor, task), task, 1, episodes, "test", 2024)


def compare(name: str, out: Path, seed: int, settings: dict[str, Any], episodes: int) -> Scores:
    """Every method on the same data, with the same number of updates. The two with psi share the learned features."""
    env, results = load_config(name).env, {}
    settings, pretrained = QUIET | settings, None
    if "pretrain" in load_config(name).stages:
        pretrained = train(name, out=out / "features", seed=seed, stages="pretrain", settings=settings)
    for method, changes in METHODS.items():
        init = None if method == "cloning" else pretrained
        run = train(name, out=out / method, seed=seed, stages="offline", init=init, settings=settings | changes)
        for task in env.tasks + env.eval_tasks:
            row = f"{task}, {'trained' if task in env.tasks else 'unseen'}"
            results[row, method] = scores(task, played(run, task, episodes))["return_mean"]
            if method == "SF-Q with CQL":
                results[row, "random"] = scores(task, played(run, task, episodes, random=True))["return_mean"]
        results["seconds of offline training", method] = read_metrics(run / "metrics.jsonl")[-1]["seconds"]
    return results


def navigation(args: argparse.Namespace, seed: int) -> Scores:
    return compare("navigation_sf_offline", args.out / f"navigation{seed}", seed, {"data.root": str(args.odis)}, 500)


def foraging(args: argparse.Namespace, seed: int, quality: str) -> Scores:
    settings = {"data.root": str(args.out / "data"), "data.quality": quality}
    results = compare("lbf_sf_transfer", args.out / f"{quality}{seed}", seed, settings, 200)
    for task in load_config("lbf_sf_transfer").env.tasks:
        results[f"{task}, trained", "the data"] = data_info(args.out / "data" / task / quality)["return_mean"]
    return results


def adapting(args: argparse.Namespace, seed: int) -> Scores:
    settings, results = QUIET | SOURCES | {"data.root": str(args.out / "data")}, {}
    run = train(
        "lbf_sf_transfer", out=args.out / f"halves{seed}", seed=seed, stages="pretrain,offline", settings=settings
    )
    for west, east in [(1, -1), (-1, 1)]:
        task, folder = f"{HALVES}@west={west}@east={east}", run / f"adapted{west}"
        if not folder.exists():
            adapt(run, task, episodes=20, out=folder, seed=seed)
        for column, source, random in [("adapted", folder, False), ("mean w", run, False), ("random", run, True)]:
            share = optimum_share(task, played(source, task, 200, random), {"west": west, "east": east})
            results[f"west={west},east={east}: share of the optimum", column] = share
    return results


def finetuning(args: argparse.Namespace, seed: int) -> Scores:
    """Judged by 200 episodes. From scratch stops at 0.95; a run that never gets there counts as all its steps."""
    common = QUIET | {"env.n_evaluator_episode": 200, "env.evaluator_env_num": 50}
    start = args.out / f"medium{seed}" / "SF-MuZero"
    tuned = train(
        "lbf_sf_transfer", out=args.out / f"tuned{seed}", seed=seed, stages="online", init=start, settings=common
    )
    common |= {"env.tasks": [FOUR], "env.eval_rewards": [], "policy.task_vectors": [{"west": 1, "east": 1}]}
    common |= {"max_env_step": args.scratch_steps, "policy.eval.eval_freq": 400, "env.stop_value": 0.95}
    scratch, results = train("lbf_sf_mz", out=args.out / f"scratch{seed}", seed=seed, settings=common), {}
    for column, run in {"fine-tuned": tuned, "from scratch": scratch}.items():
        rows = [row for row in read_metrics(run / "metrics.jsonl") if row["kind"] == "eval"]
        returns = [row["return_mean"] for row in rows]
        steps = next((row for row in rows if row["return_mean"] >= 0.95), rows[-1])["env_step"]
        values = {"first return": returns[0], "lowest return": min(returns), "last return": returns[-1]}
        results |= {(row, column): value for row, value in (values | {"steps to 0.95": steps}).items()}
    return results


def record(args: argparse.Namespace, name: str, settings: dict[str, Any]) -> None:
    settings = {"run.threads": 1, "data.root": str(args.out / "data")} | settings
    train("lbf_sf_transfer", out=args.out / f"collect_{name}", stages="collect", settings=settings)


def to_stderr(job: Callable[..., Any], *arguments: Any) -> Any:
    with contextlib.redirect_stdout(sys.stderr):
        return job(*arguments)


def table(title: str, runs: list[Scores]) -> str:
    rows: dict[str, dict[str, str]] = {}
    for row, column in runs[0]:
        values, style = [run[row, column] for run in runs], ",.0f" if row.startswith(("steps", "seconds")) else ".2f"
        each = f" ({' '.join(format(value, style) for value in values)})" if len(set(values)) > 1 else ""
        rows.setdefault(row, {title: row})[column] = format(np.mean(values), style.replace("2", "3")) + each
    return tabulate(rows.values(), "keys", "github", disable_numparse=True)


def main() -> None:
    parts = ["navigation", "foraging", "adapt", "finetune"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--odis", type=Path, default=Path("data"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--scratch-steps", type=int, default=40_000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/transfer"))
    args = parser.parse_args()
    datasets = {quality: {"data.quality": quality} for quality in ("expert", "medium") if "foraging" in args.parts}
    datasets |= {"halves": SOURCES} if "adapt" in args.parts else {}
    tables = {
        "navigation": ("navigation", navigation),
        "medium data": ("foraging", foraging, "medium"),
        "expert data": ("foraging", foraging, "expert"),
        "adapting": ("adapt", adapting),
        "fine-tuning": ("finetune", finetuning),
    }
    with ProcessPoolExecutor(args.jobs) as pool:
        for future in [pool.submit(to_stderr, record, args, *dataset) for dataset in datasets.items()]:
            future.result()
        futures: dict[str, list[Any]] = {}
        for title, (part, job, *more) in tables.items():
            if part in args.parts:
                for needed in futures.get("medium data", []) if part == "finetune" else []:
                    needed.result()
                futures[title] = [pool.submit(to_stderr, job, args, seed, *more) for seed in args.seeds]
        for title, runs in futures.items():
            print(table(title, [future.result() for future in runs]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
