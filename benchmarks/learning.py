"""Scores the trials of sweep files on test seeds, which training never saw, and keeps the scores beside each file.

    lzero-marl sweep results/foraging.yaml --out runs/results
    python benchmarks/learning.py results/foraging.yaml

Each trial's best checkpoint plays its trained, unseen and adapted tasks, beside a random team. A trial with trained
tasks only has done that for its closing table, and its own scores are kept.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from keeping import keep

from lzero_marl.agent.actor import Actor, Decision, Player
from lzero_marl.agent.loading import load_planner
from lzero_marl.config import Config
from lzero_marl.config.parsing import parse
from lzero_marl.data.folders import find_parts
from lzero_marl.data.reading import data_info
from lzero_marl.entry.single_run import continued
from lzero_marl.entry.sweeps.experiments import Trial, read_trials
from lzero_marl.play.episodes import RandomPlayer, evaluating, optimum_share, play, scores
from lzero_marl.play.rollouts import Episode
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.scores import Scores, read_scores
from lzero_marl.tasks import Seen, TaskSet, find_task
from lzero_marl.tasks.deriving import derived
from lzero_marl.tasks.fitting import new_rewards, spec_for

SEED = 2024  # of the starting states


def episodes_for(task: str) -> int:
    return {"gobigger": 20, "navigation": 500}.get(find_task(task).family, 200)


def played(task: str, team: Player, seed: int, count: int) -> list[Episode]:
    """Each training seed gets starting states of its own, which are the same for every team."""
    config = parse({"env": {"tasks": [task], "evaluator_env_num": min(count, 48)}})
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        return play(envs[tasks[task]], team, count, "test", SEED + seed)


def team_plays(run: Path, task: str, seed: int, episodes: int, reward: Any = None, **settings: Any) -> list[Episode]:
    planner, _ = load_planner(run, {"run.threads": 1} | settings)
    return played(task, Actor(planner, find_task(task), reward), seed, episodes)


class Wanderer(RandomPlayer):
    """It only moves, since splitting and ejecting at random would make a GoBigger team too easy to beat."""

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        moves = seen.legal.copy()
        moves[..., : len(find_task("gobigger:t2p2").action_names)] = False
        return super().act(envs, seen._replace(legal=moves), rng)


@cache
def random_plays(task: str, seed: int, episodes: int) -> list[Episode]:
    rules = find_task(task)
    return played(task, Wanderer(rules) if rules.family == "gobigger" else RandomPlayer(rules), seed, episodes)


def summary(task: str, episodes: list[Episode], reward: Any = None) -> dict[str, Any]:
    """With a reward, the mean is the share of the optimum."""
    if reward:
        return {"mean": optimum_share(find_task(task), episodes, reward)}
    result = scores(find_task(task), episodes)
    error = np.std(result["returns"], ddof=1) / len(episodes) ** 0.5
    return {"mean": result["return_mean"], "error": error} | (
        {"wins": result["win_rate"]} if "win_rate" in result else {}
    )


def cases(config: Config) -> Iterator[tuple[str, str, Any]]:
    """Task, role and reward."""
    if config.stages[-1:] == ["adapt"]:
        for name in config.adapt.tasks:
            yield name, "adapted", dict(zip(find_task(name).features, find_task(name).weights, strict=True))
        return
    config = derived(config, tasks := TaskSet(config.env))
    trained = [tasks[name] for name in config.online.tasks] if "online" in config.stages else tasks.trained
    yield from ((task.name, "trained", None) for task in tasks.evaluated(trained))
    others = [task for task in config.env.tasks + config.env.eval_tasks if tasks[task] not in trained]
    yield from ((task, "source" if task in config.env.tasks else "unseen", None) for task in others)
    yield from ((new.task, "new reward", new.reward) for new in new_rewards(tasks, spec_for(config, tasks)))


def unadapted(trial: Trial, folder: Path) -> Path:
    """The offline stage that a trial's adapt stage started from: its own, or its parent's."""
    if trial.parent is not None and "offline" not in trial.config.stages:
        folder = folder.parents[len(trial.path.parts) - 1] / trial.parent.path
    return folder / "offline"


def closing_table(scored: Scores) -> list[dict[str, Any]]:
    def shown(means: dict[str, float]) -> dict[str, float]:
        return {"mean": means["return_mean"]} | ({"wins": means["win_rate"]} if "win_rate" in means else {})

    return [
        {"task": task, "role": "trained", "reward": None, "team": shown(own.means), "random": shown(own.random)}
        for task, own in scored.tasks.items()
    ]


def played_again(trial: Trial, folder: Path) -> list[dict[str, Any]]:
    config, seed, rows = trial.config, trial.config.seed, []
    for task, role, reward in cases(config):
        count = episodes_for(task)
        teams = {"team": team_plays(folder, task, seed, count, reward if role == "new reward" else None)}
        teams["random"] = random_plays(task, seed, count)
        if reward:  # without the new reward: the old one, or the mean of the trained w
            teams["before"] = team_plays(unadapted(trial, folder) if role == "adapted" else folder, task, seed, count)
        row = {"task": task, "role": role, "reward": reward}
        row |= {name: summary(task, episodes, reward) for name, episodes in teams.items()}
        if role == "trained" and "offline" in config.stages:
            parts = [data_info(part) for part in find_parts(config.data, find_task(task))]
            row["data"] = {
                "mean": np.average([p["return_mean"] for p in parts], weights=[p["episodes"] for p in parts])
            }
        rows.append(row)
    return rows


def score(trial: Trial, folder: Path) -> dict[str, Any]:
    config, seed = trial.config, trial.config.seed
    continued(replace(config, run=replace(config.run, init=None)), folder)  # refuses a folder of another run
    scored = None if config.env.eval_tasks or config.env.eval_rewards else read_scores(folder)
    rows = closing_table(scored) if scored else played_again(trial, folder)
    logged, curve = read_metrics(folder / "metrics.jsonl"), {}
    for row in logged:
        if row["kind"] == "eval" and row["task"] in {each["task"] for each in rows if each["role"] == "trained"}:
            curve.setdefault(row["env_step"] or row["train_iter"], []).append(row["return_mean"])
    about = {"experiment": trial.experiment, "grid": trial.grid, "seed": seed, "seconds": logged[-1].get("seconds")}
    return about | {"scores": rows, "curve": [[step, np.mean(returns)] for step, returns in curve.items()]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="the sweep's --out")
    parser.add_argument("--only", nargs="+", metavar="EXPERIMENT", help="score these, and keep the others' scores")
    args = parser.parse_args()
    for file in args.files:
        for trial in read_trials(file):
            if trial.experiment in (args.only or [trial.experiment]) and trial.config.stages[-1:] != ["pretrain"]:
                keep(file.resolve(), str(trial.path), score(trial, args.runs / trial.path))


if __name__ == "__main__":
    main()
