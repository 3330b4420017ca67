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
from lzero_marl.envs.managers import environments
from lzero_marl.worker.play import Played, TeamActions, optimum_share, planning_team, play, random_team, scores

from lzero_marl.agent.loading import load_planner
from lzero_marl.config import Config
from lzero_marl.config.parsing import parse
from lzero_marl.data.folders import find_parts
from lzero_marl.data.reading import data_info
from lzero_marl.entry.single_run import continued
from lzero_marl.entry.sweeps.experiments import Trial, read_trials
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.scores import Scores, read_scores
from lzero_marl.tasks import Task, TaskSet, find_task
from lzero_marl.tasks.fitting import new_rewards, spec_for

SEED = 2024  # of the starting states
HARDER = {"gobigger:t2p2": "gobigger:t2p2:bot2"}  # opponents that are played only here


def episodes_for(task: str) -> int:
    return {"gobigger": 20, "navigation": 500}.get(find_task(task).family, 200)


def played(task: str, team: TeamActions, frames: int, seed: int, count: int) -> list[Played]:
    """Each training seed gets starting states of its own, which are the same for every team."""
    config = parse({"env": {"tasks": [task], "evaluator_env_num": min(count, 48)}})
    tasks = TaskSet(config.env)
    with environments(config, tasks, "eval") as env:
        return play(env, team, tasks[task], frames, count, "test", SEED + seed)


def team_plays(run: Path, task: str, seed: int, episodes: int, reward: Any = None, **settings: Any) -> list[Played]:
    actor, _ = load_planner(run, {"run.threads": 1} | settings)
    return played(task, planning_team(actor, find_task(task), reward), actor.model.spec.frames, seed, episodes)


@cache
def random_plays(task: str, seed: int, episodes: int) -> list[Played]:
    """In GoBigger it only moves, since splitting and ejecting at random would make it too easy to beat."""

    def wander(rules: Task, observations: Any, rng: np.random.Generator) -> list[np.ndarray]:
        return [rng.integers(len(rules.action_names), rules.num_actions, rules.num_agents) for _ in observations]

    return played(task, wander if find_task(task).family == "gobigger" else random_team, 1, seed, episodes)


def summary(task: str, episodes: list[Played], reward: Any = None) -> dict[str, Any]:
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
    tasks = TaskSet(config.env)
    trained = [tasks[name] for name in config.online.tasks] if "online" in config.stages else tasks.trained
    names = [task.name for task in tasks.evaluated(trained)]
    yield from ((name, "trained", None) for name in names)
    yield from ((HARDER[name], "unseen", None) for name in names if name in HARDER)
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
