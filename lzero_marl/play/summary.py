"""What a finished run leaves: a replay and the closing table."""

from functools import cache
from pathlib import Path
from typing import Any

from tabulate import tabulate

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Actor, Player
from lzero_marl.agent.loading import load_planner
from lzero_marl.config import Config
from lzero_marl.config.parsing import own_code
from lzero_marl.model import checkpoint as checkpoints
from lzero_marl.play.episodes import RandomPlayer, cut_rate, numbers_of, optimum_share, play, replay_of, scores
from lzero_marl.play.players import Players
from lzero_marl.play.rivals import match_scores, matches
from lzero_marl.play.rollouts import Episode
from lzero_marl.report.replay import save_replay
from lzero_marl.runs import scoring_settings
from lzero_marl.runs.scores import Scores, TaskScore, cut_note, write_scores
from lzero_marl.tasks import Task, TaskSet
from lzero_marl.tasks.environments import Environments
from lzero_marl.tasks.fitting import new_rewards

REPLAY_EPISODES = 2


def planner_under(config: Config, checkpoint: Path) -> AnyPlanner:
    """The checkpoint, on the run's hardware and with its code and evaluation settings."""
    settings = {"policy.cuda": config.policy.cuda, "run.threads": config.run.threads}
    return load_planner(checkpoint, settings | scoring_settings(config) | own_code(config))[0]


def score_and_show(
    config: Config, tasks: TaskSet, checkpoint: Path, folder: Path, envs: Environments
) -> list[dict[str, Any]]:
    """Plays on test seeds, which neither training nor its evaluations saw. Returns the scores as rows of metrics."""
    planner, players = planner_under(config, checkpoint), Players(config)
    episodes, spec = config.policy.eval.final_episodes, planner.model.spec
    done: dict[tuple[Task, bool], list[Episode]] = {}

    def run(task: Task, team: Player, drawn: int = 0) -> list[Episode]:
        team = players.beside_partners(team, envs[task])
        return play(envs[task], team, episodes or REPLAY_EPISODES, "test", config.seed, drawn=drawn)

    def plain(task: Task, random: bool = False) -> list[Episode]:
        if (task, random) not in done:
            done[task, random] = (
                run(task, RandomPlayer(task)) if random else run(task, Actor(planner, task), REPLAY_EPISODES)
            )
        return done[task, random]

    @cache
    def scored(task: Task, random: bool = False) -> dict[str, Any]:
        if not config.env.teams or len(task.teams) == 1:
            return scores(task, plain(task, random))
        team: Player = RandomPlayer(task) if random else Actor(planner, task)
        sides = matches(envs[task], team, RandomPlayer(task), players, episodes, "test", config.seed)
        return match_scores(task, sides)

    shown = tasks.evaluated(tasks.trained + tasks.unseen)
    if frames := [frame for task in shown for frame in replay_of(plain(task))]:
        save_replay(folder / "replay.gif", frames, shown[0].frames_per_second)
    if not episodes:
        return []
    rows: list[list[Any]] = [
        [task.name, "trained" if task in tasks.evaluated(tasks.trained) else "unseen"]
        + [scored(task, random).get(name) for name in ("return_mean", "win_rate") for random in (False, True)]
        for task in shown
    ]
    header = ["task", "", "team", "random"] + ["team's wins", "random's wins"] * any(row[4] is not None for row in rows)
    opponents = " against random rivals" if len(config.env.teams) > 1 and not config.env.partners else ""
    opponents += " beside its partners" if config.env.partners else ""
    by_task = {
        task.name: TaskScore(scored(task)["returns"], numbers_of(scored(task)), numbers_of(scored(task, True)))
        for task in shown
    }
    state = checkpoints.load(checkpoint).state
    kept = Scores(state["last_iter"], state["last_step"], not state["last_iter"], by_task, state.get("member"))
    print(f"\nMean return of {kept.checkpoint}{opponents}, over {episodes} episodes that training never saw:\n")
    print(tabulate([row[: len(header)] for row in rows], header, floatfmt=".3f"))
    if metrics := [
        [task, metric, own.means.get(metric), own.random.get(metric)]
        for task, own in by_task.items()
        for metric in config.env.metrics
    ]:
        print(f"\n{tabulate(metrics, ['task', 'metric', 'team', 'random'], floatfmt='.4g')}")
    for name, own in by_task.items():
        _say_if_cut(name, own.means)
        _say_if_cut(f"{name}, random", own.random)
    rows, cut = [], {}
    for new in new_rewards(tasks, spec):
        task = tasks[new.task]
        teams = [run(task, Actor(planner, task, new.reward)), plain(task), plain(task, True)]
        shares = [optimum_share(task, played, new.reward) for played in teams]
        returns = [scores(task, played, new.reward)["return_mean"] for played in teams]
        label = ",".join(f"{name}={weight:g}" for name, weight in new.reward.items())
        cut[f"{task.name}, {label}"] = cut_rate(teams[0])
        rows.append([task.name, label, *(["return", *returns] if None in shares else ["share of optimum", *shares])])
    if rows:
        print("\nThe same checkpoint under a new reward, with no further training:\n")
        print(tabulate(rows, ["task", "new reward", "", "team", "team on the old reward", "random"], floatfmt=".3f"))
    for name, rate in cut.items():
        _say_if_cut(name, rate)
    write_scores(folder, kept)
    when = {"kind": "eval", "env_step": 0, "train_iter": 0, "seconds": 0.0, "episodes": episodes}
    return [when | {"task": task.name} | numbers_of(scored(task)) for task in shown]


def _say_if_cut(row: str, means: dict[str, float]) -> None:
    if note := cut_note(means):
        print(f"{row}: {note}.")
