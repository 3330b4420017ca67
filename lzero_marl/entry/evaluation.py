"""`eval_policy`: the scores of a checkpoint."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lzero_marl.config_files import merged
from lzero_marl.errors import UserError, check_count
from lzero_marl.fitting import reward_weights
from lzero_marl.report.replay import check_replay_path, save_replay
from lzero_marl.runs import find_checkpoint
from lzero_marl.tasks import find_task

REPLAY_EPISODES = 3


def eval_policy(
    run: str | os.PathLike[str],
    *,
    tasks: str | Sequence[str] | None = None,
    episodes: int = 100,
    seed: int = 0,
    simulations: int | None = None,
    reward: Mapping[str, float] | None = None,
    replay: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`{"tasks": {ID: {"returns": [...], "return_mean": ...}}}`, with `win_rate` where a task has one.

    `tasks` defaults to the run's `env.tasks` and `env.eval_tasks`. With `reward`, returns are phi . w.
    `replay` names a GIF or MP4 for each task's first episodes. The same seed gives the same starting states.
    """
    check_count("episodes", episodes)
    if replay is not None:
        check_replay_path(Path(replay))
    names = [tasks] if isinstance(tasks, str) else list(tasks or [])
    for name in names:
        find_task(name)
    path = find_checkpoint(run)

    from lzero_marl.agent import load_actor

    chosen = {"seed": seed} | ({} if simulations is None else {"policy.search.num_simulations": simulations})
    planner, config = load_actor(path, merged(settings or {}, chosen))
    names = list(dict.fromkeys(names or config.env.tasks + config.env.eval_tasks))
    for name in names:
        reward_weights(planner.model.spec, find_task(name), reward)

    from lzero_marl.entry.parts import compiled, environments
    from lzero_marl.worker.play import draw, planning_team, play, scores

    with environments(compiled(config), "eval") as env:
        frames = planner.model.spec.frames
        played = {
            name: play(env, planning_team(planner, name, reward), name, frames, episodes, "test", config.seed)
            for name in names
        }
    if replay is not None:
        images = [frame for name in names for frame in draw(name, played[name][:REPLAY_EPISODES])]
        if not images:
            raise UserError(f"{', '.join(names)} cannot be drawn, so there is no replay.")
        save_replay(Path(replay).expanduser(), images)
    return {"tasks": {name: scores(name, played[name], reward) for name in names}}
