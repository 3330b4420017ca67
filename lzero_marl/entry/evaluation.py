"""`eval_policy`: the scores of a checkpoint."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.config.parsing import own_code
from lzero_marl.entry.sizes import check_episodes
from lzero_marl.errors import UserError
from lzero_marl.report.replay import check_replay_path, save_replay
from lzero_marl.runs import find_checkpoint
from lzero_marl.tasks import Task, TaskSet, find_task
from lzero_marl.tasks.adapters.libraries import is_library_id
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path
from lzero_marl.utils.outputs import check_outputs_are_free

if TYPE_CHECKING:
    from lzero_marl.agent.acting import AnyPlanner
    from lzero_marl.agent.actor import Player
    from lzero_marl.tasks.environments import Environments

REPLAY_EPISODES, NATIVE_REPLAY = 3, ".sc2replay"


@command
def eval_policy(
    run: str | os.PathLike[str],
    *,
    tasks: TaskName | Sequence[TaskName] | None = None,
    episodes: int = 100,
    seed: int = 0,
    simulations: int | None = None,
    reward: Mapping[str, float] | None = None,
    replay: str | os.PathLike[str] | None = None,
    opponent: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`{"tasks": {ID: {"returns": [...], "return_mean": ...}}}`, with `win_rate` where a task has one.

    `tasks` defaults to the run's `env.tasks` and `env.eval_tasks`. With `reward`, returns are phi . w.
    `replay` names a GIF or MP4 of each task's first episodes, or an HTML page that also has its worst and best.
    With rival teams, the run plays each side in turn against `opponent`, which is "random" or another run.
    The same seed gives the same starting states.
    """
    check_episodes(episodes)
    target = None if replay is None else as_path(replay, "replay")
    native = target is not None and target.suffix.lower() == NATIVE_REPLAY
    page = target is not None and target.suffix.lower() == ".html"
    if target is not None and not native:
        check_replay_path(target)
    check_outputs_are_free([target] if target else [])
    given = [tasks] if isinstance(tasks, str) or user_code.is_object(tasks) else list(tasks or [])  # type: ignore[arg-type]
    for name in given:
        if isinstance(name, str) and not user_code.is_name(name) and not is_library_id(name):
            find_task(name)  # an unknown id is refused before the slow imports
    path = find_checkpoint(run)
    if opponent is not None and opponent != "random":
        find_checkpoint(opponent)

    from lzero_marl.agent.explaining import check_explainable
    from lzero_marl.agent.loading import given_tasks, load_planner

    chosen: dict[str, Any] = {"seed": seed} | (
        {} if simulations is None else {"policy.search.num_simulations": simulations}
    )
    chosen |= {"env.evaluator_env_num": 1} if native else {}
    planner, config = load_planner(path, merged(settings or {}, chosen))
    names = given_tasks(path, config, given)
    typed = {name: str(each) for name, each in zip(names, given, strict=True) if isinstance(each, str)}
    config = with_tasks(config, names or config.env.tasks + config.env.eval_tasks)
    opened = TaskSet(config.env)
    shown = list(dict.fromkeys(opened.trained)) if given else opened.evaluated(opened.trained)
    for task in shown:
        reward_weights(planner.model.spec, task, reward)
        if opponent is not None and not (isinstance(task, OwnTask) and len(task.teams) > 1):
            raise UserError(f"{task.name} has no rival teams for an opponent to play. Train with env.teams.")
    if page and opponent is not None:
        raise UserError("The inspector explains one run's decisions, so it takes no opponent. Write a .gif or .mp4.")
    if page:
        check_explainable(planner)
    if native and (len(shown) > 1 or shown[0].replay_suffix != NATIVE_REPLAY):
        raise UserError("A .SC2Replay records one StarCraft II task. Name it with --task sc2:MAP.")

    from lzero_marl.play.episodes import evaluating

    rivals = {task: _opponent(opponent, task, config) for task in shown if opponent}
    request = Request(planner, shown, reward, episodes, config.seed)
    with evaluating(config, opened) as envs:
        if target is not None and page:
            results = _inspect(envs, request, target, os.fspath(run))
        else:
            results = _score(envs, request, rivals, None if native else target)
        if target is not None and native:
            envs[shown[0]].save_replay(0, target)
    return {"tasks": {typed.get(name, name): scored for name, scored in results.items()}}


class Request(NamedTuple):
    planner: "AnyPlanner"
    tasks: list[Task]
    reward: Mapping[str, float] | None
    episodes: int
    seed: int


def _score(
    envs: "Environments", request: Request, rivals: Mapping[Task, "Player"], replay: Path | None
) -> dict[str, Any]:
    from lzero_marl.agent.actor import Actor
    from lzero_marl.play.episodes import play, replay_of, scores
    from lzero_marl.play.rivals import match_scores, matches

    planner, tasks, reward, episodes, seed = request
    drawn = 0 if replay is None else 1 if rivals else REPLAY_EPISODES
    results, played = {}, []
    for task in tasks:
        team = Actor(planner, task, reward)
        if rivals:
            sides = matches(envs[task], team, rivals[task], episodes, "test", seed, drawn)
            played += [episode for side in sides.values() for episode in side]
            results[task.name] = match_scores(task, sides, reward)
        else:
            played += (own := play(envs[task], team, episodes, "test", seed, drawn=drawn))
            results[task.name] = scores(task, own, reward)
    if replay is not None:
        if not (images := replay_of(played)):
            raise UserError(f"{', '.join(task.name for task in tasks)} cannot be drawn, so there is no replay.")
        save_replay(replay, images, tasks[0].frames_per_second)
    return results


def _inspect(envs: "Environments", request: Request, page: Path, run: str) -> dict[str, Any]:
    """The same scores, from the episodes that the page shows."""
    from lzero_marl.play.episodes import scores
    from lzero_marl.play.inspection import Inspection
    from lzero_marl.report.inspector import save_inspector

    results, shown = {}, []
    for task in request.tasks:
        inspection = Inspection(request.planner, task, request.reward)
        played = inspection.play(envs[task], request.episodes, request.seed)
        results[task.name] = scores(task, played, request.reward)
        shown += inspection.shown(played)
    save_inspector(page, run, shown)
    return results


def _opponent(opponent: Any, task: Task, config: Config) -> "Player":
    """Another run must see the environment as this one does."""
    from lzero_marl.agent.actor import Actor
    from lzero_marl.agent.loading import load_config_of, load_planner
    from lzero_marl.play.episodes import RandomPlayer

    if opponent == "random":
        return RandomPlayer(task)
    theirs, ours = asdict(load_config_of(opponent, {})), asdict(config)
    uses = {name: code for name, code in own_code(config).items() if reduce(getitem, name.split("."), theirs)}
    if (pixels := theirs["env"]["image_pixels"]) != ours["env"]["image_pixels"]:
        raise UserError(f"The opponent {opponent} has env.image_pixels={pixels}, and this run has another.")
    return Actor(load_planner(opponent, uses)[0], task)
