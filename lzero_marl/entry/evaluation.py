"""`eval_policy`: the scores of a player."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.config.parsing import parse, with_settings
from lzero_marl.entry.sizes import check_episodes
from lzero_marl.errors import UserError
from lzero_marl.report.replay import check_replay_path
from lzero_marl.runs.players import RANDOM, AnyPlayer, check_players, is_run, player_name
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
    from lzero_marl.play.scoring import Request

NATIVE_REPLAY, INSPECTOR = ".sc2replay", ".html"


@command
def eval_policy(
    run: AnyPlayer,
    *,
    tasks: TaskName | Sequence[TaskName] | None = None,
    episodes: int = 100,
    seed: int = 0,
    simulations: int | None = None,
    reward: Mapping[str, float] | None = None,
    replay: str | os.PathLike[str] | None = None,
    opponent: AnyPlayer | None = None,
    partners: Mapping[Any, AnyPlayer] | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`{"tasks": {ID: {"returns": [...], "return_mean": ...}}}`, with `win_rate` where a task has one.

    `run` is any player: "random", a run or a script. `tasks` defaults to a run's `env.tasks` and `env.eval_tasks`.
    With `reward`, returns are phi . w. `replay` names a GIF or MP4 of each task's first episodes, or an HTML page
    that also has its worst and best. With rival teams, it plays each side in turn against `opponent`. `partners` play
    the agents that they are given for. `out` is a folder for the scores, which `report` shows as a method.
    The same seed gives the same starting states.
    """
    check_episodes(episodes)
    target = None if replay is None else as_path(replay, "replay")
    kind = None if target is None else target.suffix.lower()
    if target is not None and kind != NATIVE_REPLAY:
        check_replay_path(target)
    check_outputs_are_free([target] if target else [])
    given = _given_tasks(tasks)
    player, rival = player_name(run), None if opponent is None else player_name(opponent)
    chosen: dict[str, Any] = {"seed": seed, "env.partners": _named_partners(partners)}
    chosen |= {} if simulations is None else {"policy.search.num_simulations": simulations}
    chosen |= {"env.evaluator_env_num": 1} if kind == NATIVE_REPLAY else {}
    planner, config, names = _opened(player, given, merged(settings or {}, chosen))
    if simulations is not None and planner is None and config.policy.search.model != "simulator":
        raise UserError(f"{player} does not search, so it takes no --simulations.")
    check_players(config)
    opened = TaskSet(config.env)
    shown = list(dict.fromkeys(opened.trained)) if given else opened.evaluated(opened.trained)

    from lzero_marl.play import scoring
    from lzero_marl.play.episodes import evaluating
    from lzero_marl.runs.evaluations import evaluation_folder

    request = scoring.Request(player, planner, config, shown, reward, rival, episodes)
    _check_request(request, kind)
    folder = None if out is None else as_path(out, "folder for the scores")
    with evaluation_folder(folder, request.description, seed), evaluating(config, opened) as envs:
        if target is not None and kind == INSPECTOR:
            results = scoring.inspect(envs, request, target)
        else:
            results = scoring.score(envs, request, None if kind == NATIVE_REPLAY else target)
        if target is not None and kind == NATIVE_REPLAY:
            envs[shown[0]].save_replay(0, target)
        if folder is not None:
            scoring.keep(envs, request, results, folder)
    typed = {name: str(each) for name, each in zip(names, given, strict=True) if isinstance(each, str)}
    return {"tasks": {typed.get(name, name): scored for name, scored in results.items()}}


def _given_tasks(tasks: Any) -> list[Any]:
    """An unknown id is refused here, before the slow imports."""
    given = [tasks] if isinstance(tasks, str) or user_code.is_object(tasks) else list(tasks or [])
    for name in given:
        if isinstance(name, str) and not user_code.is_name(name) and not is_library_id(name):
            find_task(name)
    return given


def _named_partners(partners: Any) -> dict[str, Any]:
    if not isinstance(partners, Mapping | None):
        raise UserError(f"partners must be a dict from an agent to its player, not {partners!r:.80}.")
    return {
        str(agent): list(map(player_name, given)) if isinstance(given, list | tuple) else player_name(given)
        for agent, given in (partners or {}).items()
    }


def _opened(player: str, given: list[Any], settings: dict[str, Any]) -> tuple["AnyPlanner | None", Config, list[str]]:
    """A run's planner, the config to play under, and the names that the `given` tasks have in it."""
    if not is_run(player):
        if not given:
            raise UserError(f"Say what {player} is to play, with --task.")
        config = parse(with_settings({"env": {"tasks": given}}, settings))
        return None, config, config.env.tasks

    from lzero_marl.agent.loading import given_tasks, load_planner

    planner, config = load_planner(player, settings)
    names = given_tasks(player, config, given)
    return planner, with_tasks(config, names or config.env.tasks + config.env.eval_tasks), names


def _check_request(request: "Request", kind: str | None) -> None:
    """`kind` is the suffix of its replay."""
    from lzero_marl.agent.explaining import check_explainable
    from lzero_marl.play.episodes import reward_of

    planner, tasks = request.planner, request.tasks
    for task in tasks:
        if planner is not None:
            reward_weights(planner.model.spec, task, request.reward)
        elif request.config.policy.search.model == "simulator" and request.player == RANDOM:
            raise UserError("Planning in the simulator needs a trained run or a script, and random is neither.")
        reward_of(task, request.reward)
        if request.opponent is not None and not _has_rivals(task):
            raise UserError(f"{task.name} has no rival teams for an opponent to play. Train with env.teams.")
    if kind == INSPECTOR:
        if planner is None or request.opponent is not None or request.config.env.partners:
            raise UserError(
                "The inspector explains one run's decisions, so it takes no opponent, partner or script. Write a .gif "
                "or .mp4."
            )
        check_explainable(planner)
    if kind == NATIVE_REPLAY and (len(tasks) > 1 or tasks[0].replay_suffix != NATIVE_REPLAY):
        raise UserError("A .SC2Replay records one StarCraft II task. Name it with --task sc2:MAP.")


def _has_rivals(task: Task) -> bool:
    return isinstance(task, OwnTask) and len(task.teams) > 1
