"""`eval_policy`: the scores of a checkpoint."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_marl.config.files import merged
from lzero_marl.errors import UserError, check_count
from lzero_marl.report.replay import check_replay_path, save_replay
from lzero_marl.runs import find_checkpoint
from lzero_marl.tasks import TaskSet, find_task
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code

REPLAY_EPISODES, NATIVE_REPLAY = 3, ".sc2replay"


def eval_policy(
    run: str | os.PathLike[str],
    *,
    tasks: TaskName | Sequence[TaskName] | None = None,
    episodes: int = 100,
    seed: int = 0,
    simulations: int | None = None,
    reward: Mapping[str, float] | None = None,
    replay: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`{"tasks": {ID: {"returns": [...], "return_mean": ...}}}`, with `win_rate` where a task has one.

    `tasks` defaults to the run's `env.tasks` and `env.eval_tasks`. With `reward`, returns are phi . w.
    `replay` names a GIF or MP4 for each task's first episodes, or an HTML page that explains its first one.
    The same seed gives the same starting states.
    """
    check_count("episodes", episodes)
    target = None if replay is None else Path(replay).expanduser()
    native = target is not None and target.suffix.lower() == NATIVE_REPLAY
    page = target is not None and target.suffix.lower() == ".html"
    if target is not None and not native:
        check_replay_path(target)
    given = [tasks] if isinstance(tasks, str) or user_code.is_object(tasks) else list(tasks or [])  # type: ignore[arg-type]
    for name in given:
        if isinstance(name, str) and not user_code.is_name(name):
            find_task(name)  # an unknown id is refused before the slow imports
    path = find_checkpoint(run)

    from lzero_marl.agent.explaining import check_explainable
    from lzero_marl.agent.loading import given_tasks, load_actor

    chosen: dict[str, Any] = {"seed": seed} | (
        {} if simulations is None else {"policy.search.num_simulations": simulations}
    )
    chosen |= {"env.evaluator_env_num": 1, "env.manager.type": "base"} if native else {}
    planner, config = load_actor(path, merged(settings or {}, chosen))
    config = with_tasks(config, given_tasks(path, config, given) or config.env.tasks + config.env.eval_tasks)
    opened = TaskSet(config.env)
    shown = list(dict.fromkeys(opened.trained)) if given else opened.evaluated(opened.trained)
    for task in shown:
        reward_weights(planner.model.spec, task, reward)
    if page:
        check_explainable(planner)
    if native and (len(shown) > 1 or shown[0].replay_suffix != NATIVE_REPLAY):
        raise UserError("A .SC2Replay records one StarCraft II task. Name it with --task sc2:MAP.")

    from lzero_marl.envs.managers import environments
    from lzero_marl.report.inspector import save_inspector
    from lzero_marl.worker.play import draw, inspected, planning_team, play, scores

    with environments(config, opened, "eval") as env:
        frames = planner.model.spec.frames
        played, reasons = {}, {task: list[dict[str, Any]]() for task in shown}
        for task in shown:
            team = planning_team(planner, task, reward, reasons[task] if page else None)
            played[task] = play(env, team, task, frames, episodes, "test", config.seed)
        if native:
            env._envs[0].simulator.save_replay(target)
    if target is not None and page:
        episodes_shown = [inspected(task, played[task][0], reasons[task], reward) for task in shown]
        save_inspector(target, os.fspath(run), episodes_shown)
    elif target is not None and not native:
        images = [frame for task in shown for frame in draw(task, played[task][:REPLAY_EPISODES])]
        if not images:
            raise UserError(f"{', '.join(task.name for task in shown)} cannot be drawn, so there is no replay.")
        save_replay(target, images, shown[0].frames_per_second)
    return {"tasks": {task.name: scores(task, played[task], reward) for task in shown}}
