"""`adapt`: fits only w to a few episodes of a new task."""

import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lzero_marl import runs
from lzero_marl.buffer import Record
from lzero_marl.config import Config
from lzero_marl.data.folders import named_parts
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry.sizes import check_episodes
from lzero_marl.errors import UserError
from lzero_marl.runs.metrics import write_metrics
from lzero_marl.runs.scores import forget_scores
from lzero_marl.targets import fit_weights
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.fitting import check_fit, check_one_team, layouts_of, reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path

if TYPE_CHECKING:
    from lzero_marl.agent.acting import AnyPlanner

SAME_REWARD = 0.05  # of the reward: so much more must a fitted w explain to count as another reward


@command
def adapt(
    run: str | os.PathLike[str],
    task: TaskName,
    *,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    episodes: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Writes a run folder whose checkpoint plays `task` under a fitted w, and returns it.

    The episodes are those under `data` (at most `episodes` of them), or else `episodes` that the checkpoint plays.
    """
    if data is None and episodes is None:
        raise UserError("Say what to adapt to: --data PATH, or --episodes N to play.")
    if episodes is not None:
        check_episodes(episodes)
    folder, source = as_path(out, "new run"), runs.find_checkpoint(run)
    if runs.saved_config(folder):
        raise UserError(f"{folder} already holds a run. Choose another --out.")

    from lzero_marl.agent.loading import given_tasks, load_config_of

    config = load_config_of(source, settings or {})
    (name,) = given_tasks(source, config, [task])
    opened = TaskSet(with_tasks(config, [name]).env)[name]
    recorded = None if data is None else load_episodes(named_parts(data), opened, episodes)
    played = {} if episodes is None else {"adapt.episodes": episodes}
    adapt_tasks(source, {name: recorded}, folder, {"seed": seed, **played, **(settings or {})})
    return folder


def adapt_tasks(
    source: Path,
    tasks: Mapping[str, Record | None],
    folder: Path,
    settings: Mapping[str, Any],
    may_keep_w: bool = False,
) -> None:
    """Fits each task's w, to its episodes or to new ones. If `may_keep_w`, one that would hardly differ stays."""
    from lzero_marl.agent.loading import load_planner
    from lzero_marl.learner.experience import encoded_task, model_features, perceived
    from lzero_marl.model import checkpoint

    planner, config = load_planner(source, settings)
    spec, rows, is_stage = planner.model.spec, [], "stages" in settings
    fitted: dict[str, list[float]] = {}
    if not spec.features:
        raise UserError(f"{source} predicts one scalar reward, so it has no w to adapt. Use an sf_ policy.")
    if config.adapt.fit == "task_encoder" and not spec.task_encoder:
        raise UserError(f"{source} has no task encoder for adapt.fit. Pretrain with policy.features.task_encoder=true.")
    for name, recorded in tasks.items():
        task = TaskSet(with_tasks(config, [name]).env)[name]
        check_fit(spec, task)
        check_one_team(task)
        spec = replace(spec, layouts=spec.layouts | layouts_of([task]))
        episodes = _explore(planner, with_tasks(config, [name])) if recorded is None else recorded
        episodes = perceived(episodes, planner.model, task)
        phi = model_features(planner.model, task, episodes, residual=False)[episodes.steps > 0]
        reward, count = episodes.reward[episodes.steps > 0], len(episodes.starts)
        if task.has_rest and not spec.learned:  # with it any reward is fitted exactly, and nothing is learned
            phi[:, -1] = 0
        if reward.any():
            trained = reward_weights(spec, task, None)
            if config.adapt.fit == "task_encoder":
                w = encoded_task(planner.model, episodes, phi)
            else:
                w = fit_weights(phi, reward, trained, config.adapt.ridge)
            if may_keep_w and spec.learned and _differs_only_in_size(phi @ w, phi @ trained, reward):
                print(f"{name}: the reward is the trained one but for its size, so its w stays as it was.")
                w = trained
            fitted[name], explained = w.tolist(), _explained(phi @ w, reward)
            rows.append({"kind": "adapt", "task": name, "episodes": count, "w": fitted[name], "explained": explained})
            print(f"{name}: w = {w.round(3)} explains {explained:.0%} of the reward in {count} episodes.")
        elif is_stage:
            print(f"{name}: no reward in {count} episodes, so its w stays as it was.")
        else:
            raise UserError(f"There is no reward in these {count} episodes of {name} to fit w to. Use more episodes.")
    config = replace(
        config, env=replace(config.env, tasks=list(tasks), judged_tasks=[], eval_tasks=[], eval_rewards=[])
    )
    outdated = ("training", "score", "digest")
    state = {name: value for name, value in checkpoint.load(source).state.items() if name not in outdated}
    state |= {"config": asdict(config), "spec": asdict(replace(spec, task_weights=spec.task_weights | fitted))}
    with runs.claim(folder, config):
        forget_scores(folder)
        runs.write_config(folder, config)
        write_metrics(folder / "metrics.jsonl", rows)
        for name in (runs.LATEST, runs.BEST):
            checkpoint.save(folder / "ckpt" / name, state)


def _explained(predicted: np.ndarray, reward: np.ndarray) -> float:
    return float(1 - np.square(reward - predicted).sum() / np.square(reward).sum())


def _differs_only_in_size(fitted: np.ndarray, trained: np.ndarray, reward: np.ndarray) -> bool:
    """Whether a multiple of the trained w's predictions is as good as the fitted w's.

    Fine-tuning under the fitted one would then grow a policy of its own for no gain, which unseen tasks might follow.
    """
    size = (trained @ reward) / (trained @ trained + 1e-30)
    return bool(size > 0) and _explained(size * trained, reward) > _explained(fitted, reward) - SAME_REWARD


def _explore(planner: "AnyPlanner", config: Config) -> Record:
    """Episodes shared among the trained task vectors, so that every feature turns up."""
    from lzero_marl.agent.actor import Actor
    from lzero_marl.buffer.record import joined
    from lzero_marl.play.episodes import evaluating, record

    vectors = np.unique(np.array(planner.model.spec.task_vectors, np.float32), axis=0)
    shares = np.array_split(np.arange(config.adapt.episodes), len(vectors))
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        (task,) = tasks.trained
        parts = [
            record(envs[task], Actor(planner, task, vectors=z[None], w=z), len(share), config.seed, int(share[0]))
            for z, share in zip(vectors, shares, strict=True)
            if len(share)
        ]
    return joined(parts)
