"""`eval_policy`: the scores of a checkpoint."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_marl import user_code
from lzero_marl.config_files import merged
from lzero_marl.errors import UserError, check_count
from lzero_marl.fitting import reward_weights, with_tasks
from lzero_marl.report.replay import check_replay_path, save_replay
from lzero_marl.runs import find_checkpoint
from lzero_marl.tasks import evaluated, find_task

REPLAY_EPISODES, NATIVE_REPLAY = 3, ".sc2replay"
TaskName = str | Callable[[], Any]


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
    names = user_code.admit([tasks] if isinstance(tasks, str) or callable(tasks) else list(tasks or []))
    for name in names:
        if not user_code.is_given(name):
            find_task(name)
    path = find_checkpoint(run)

    from lzero_marl.agent import load_actor
    from lzero_marl.explaining import check_explainable

    chosen: dict[str, Any] = {"seed": seed} | (
        {} if simulations is None else {"policy.search.num_simulations": simulations}
    )
    chosen |= {"env.evaluator_env_num": 1, "env.manager.type": "base"} if native else {}
    planner, config = load_actor(path, merged(settings or {}, chosen))
    config = with_tasks(config, names or config.env.tasks + config.env.eval_tasks)
    names = list(dict.fromkeys(names)) or evaluated(config.env.tasks)
    for name in names:
        reward_weights(planner.model.spec, find_task(name), reward)
    if page:
        check_explainable(planner)
    if native and (len(names) > 1 or find_task(names[0]).replay_suffix != NATIVE_REPLAY):
        raise UserError("A .SC2Replay records one StarCraft II task. Name it with --task sc2:MAP.")

    from lzero_marl.entry.parts import compiled, environments
    from lzero_marl.report.inspector import save_inspector
    from lzero_marl.worker.play import draw, inspected, planning_team, play, scores

    with environments(compiled(config), "eval") as env:
        frames = planner.model.spec.frames
        played, reasons = {}, {name: list[dict[str, Any]]() for name in names}
        for name in names:
            team = planning_team(planner, name, reward, reasons[name] if page else None)
            played[name] = play(env, team, name, frames, episodes, "test", config.seed)
        if native:
            env._envs[0].simulator.save_replay(target)
    if target is not None and page:
        save_inspector(
            target, os.fspath(run), [inspected(name, played[name][0], reasons[name], reward) for name in names]
        )
    elif target is not None and not native:
        images = [frame for name in names for frame in draw(name, played[name][:REPLAY_EPISODES])]
        if not images:
            raise UserError(f"{', '.join(names)} cannot be drawn, so there is no replay.")
        save_replay(target, images, find_task(names[0]).frames_per_second)
    return {"tasks": {name: scores(name, played[name], reward) for name in names}}
