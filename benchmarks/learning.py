"""Trains zoo configs from several seeds, and scores each best checkpoint on seeds that training never saw.

Scores come from `Agent` playing lbforaging's own registered environments, so they share no code with the evaluator.
Runs go in --out and resume, so scoring finished runs again costs no training.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import lbforaging  # noqa: F401
import numpy as np
from tabulate import tabulate

from lzero_marl import Agent
from lzero_marl.catalog import load_config
from lzero_marl.report.metrics import read_metrics
from lzero_marl.seeds import episode_seed
from lzero_marl.tasks import find_task


def train(name: str, seed: int, folder: Path, settings: list[str]) -> None:
    """Runs the command line, and keeps the first complete run's time and peak memory."""
    if not (folder / "cost.json").exists():
        command = [sys.executable, "-m", "lzero_marl", "train", name, "--seed", str(seed), "--out", str(folder)]
        start, fresh = time.monotonic(), not folder.exists()
        _, status, usage = os.wait4(subprocess.Popen([*command, *settings], stdout=sys.stderr).pid, 0)
        if status:
            raise SystemExit(f"Training {folder} failed.")
        cost = {"seconds": time.monotonic() - start, "GB": usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)}
        (folder / "cost.json").write_text(json.dumps(cost if fresh else {}))


def play(task: str, act: Callable[[Any], Any], episodes: int, signs: tuple[int, int] | None = None) -> float:
    """The mean team return; or, with signs for (west, east), the signed count of food eaten over the good food."""
    env, total, offered = gymnasium.make(task, disable_env_checker=True).unwrapped, 0.0, 0

    def foods() -> np.ndarray:
        west = 2 * np.nonzero(env.field)[1] < env.cols
        return np.array([west.sum(), (~west).sum()])

    for episode in range(episodes):
        for player in env.players:
            player.position = None
        (observations, _), done = env.reset(seed=episode_seed("test", 2024, episode)), False
        spawned = foods()
        while not done:
            observations, rewards, done, _, _ = env.step(act(observations))
            total += 0 if signs else sum(rewards)
        total += (spawned - foods()) @ signs if signs else 0
        offered += spawned[np.argmax(signs)] if signs else 1
    return float(total / offered)


def score(folder: Path, episodes: int) -> dict[tuple[str, str], float]:
    config, rng, scores = load_config(folder / "config.yaml"), np.random.default_rng(0), {}

    def team(task: str, **options: Any) -> Callable[[Any], Any]:
        agent = Agent.load(folder, task, **options)
        agent.reset(seed=0)
        return agent.act

    def random(task: str) -> Callable[[Any], Any]:
        observe = find_task(task).observe
        return lambda observations: [rng.choice(np.flatnonzero(row)) for row in observe(np.array(observations)).legal]

    cases = [(task, "trained", None) for task in config.env.tasks]
    cases += [(task, "unseen", None) for task in config.env.eval_tasks]
    cases += [
        (new.task, "new reward", new.reward) for new in config.env.eval_rewards if config.policy.successor_features
    ]
    for task, kind, reward in cases:
        signs = reward and (int(np.sign(reward["west"])), int(np.sign(reward["east"])))
        teams = {"search": team(task, reward=reward), "no search": team(task, reward=reward, simulations=0)}
        teams |= {"old reward": team(task)} if reward else {}
        row = f"{task}, {kind}" + (f" west={signs[0]},east={signs[1]}" if signs else "")
        for column, act in (teams | {"random": random(task)}).items():
            scores[row, column] = play(task, act, episodes, signs)
    return scores


def first_reach(folder: Path, level: float) -> str:
    tasks, means = load_config(folder / "config.yaml").env.tasks, {}
    for row in read_metrics(folder / "metrics.jsonl"):
        if row["kind"] == "eval" and row["task"] in tasks:
            means.setdefault(row["env_step"], []).append(row["return_mean"])
    return next((f"{step:,}" for step, returns in means.items() if np.mean(returns) >= level), "never")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    args = parser.parse_args()
    for name in args.configs:
        folders = [args.out / f"{name}_seed{seed}" for seed in args.seeds]
        for seed, folder in zip(args.seeds, folders, strict=True):
            train(name, seed, folder, args.set)
        runs, rows = [score(folder, args.episodes) for folder in folders], {}
        for row, column in runs[0]:
            values = [run[row, column] for run in runs]
            each = f" ({' '.join(f'{value:.2f}' for value in values)})" if column == "search" else ""
            rows.setdefault(row, {name: row})[column] = f"{np.mean(values):.3f}{each}"
        print(tabulate(rows.values(), "keys", "github", disable_numparse=True))
        for folder in folders:
            cost = ", ".join(
                f"{value:.3g} {unit}" for unit, value in json.loads((folder / "cost.json").read_text()).items()
            )
            print(f"{folder.name}: {cost}; steps to a return of 0.95 in training: {first_reach(folder, 0.95)}")


if __name__ == "__main__":
    main()
