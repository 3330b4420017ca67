"""What `eval` plays, and what it keeps."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from lzero_marl import runs
from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Player
from lzero_marl.agent.simulating.actor import SimulatingActor, actor_in
from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.model import checkpoint
from lzero_marl.play.episodes import numbers_of, play, replay_of, reward_of, scores
from lzero_marl.play.improving import ImprovedScript
from lzero_marl.play.inspection import Inspection
from lzero_marl.play.players import Players
from lzero_marl.play.rivals import match_scores, matches
from lzero_marl.report.inspector import save_inspector
from lzero_marl.report.replay import save_replay
from lzero_marl.runs.evaluations import write_evaluation
from lzero_marl.runs.players import RANDOM, script_function
from lzero_marl.runs.scores import Scores, TaskScore, simulator_note
from lzero_marl.tasks import Task, VectorEnv
from lzero_marl.tasks.environments import Environments
from lzero_marl.utils.scripts import is_script

REPLAY_EPISODES = 3


class Request(NamedTuple):
    player: str
    planner: AnyPlanner | None  # if the player is a run
    config: Config
    tasks: list[Task]
    reward: Mapping[str, float] | None
    opponent: str | None
    episodes: int

    @property
    def description(self) -> str:
        partners = [f"with {agent}={player}" for agent, player in self.config.env.partners.items()]
        rivals = [f"against {self.opponent}"] if self.opponent else []
        steps = self.config.policy.search.simulator_steps
        return ", ".join([self.player, *partners, *rivals, *([simulator_note(steps)] if steps else [])])


def score(envs: Environments, request: Request, replay: Path | None = None) -> dict[str, Any]:
    """By task."""
    _, _, config, tasks, reward, opponent, episodes = request
    drawn = 0 if replay is None else 1 if opponent else REPLAY_EPISODES
    players, results, played = Players(config), {}, []
    for task in tasks:
        env = envs[task]
        team = _team(request, players, env)
        if opponent:
            sides = matches(env, team, players.open(opponent, env), players, episodes, "test", config.seed, drawn)
            played += [episode for side in sides.values() for episode in side]
            results[task.name] = match_scores(task, sides, reward)
        else:
            played += (own := play(env, players.beside_partners(team, env), episodes, "test", config.seed, drawn=drawn))
            results[task.name] = scores(task, own, reward)
        results[task.name] |= _of_the_simulator(team)
    if replay is not None:
        if not (images := replay_of(played)):
            raise UserError(f"{', '.join(task.name for task in tasks)} cannot be drawn, so there is no replay.")
        save_replay(replay, images, tasks[0].frames_per_second)
    return results


def inspect(envs: Environments, request: Request, page: Path) -> dict[str, Any]:
    """The same scores, from the episodes that the page shows."""
    assert request.planner is not None
    results, shown = {}, []
    for task in request.tasks:
        actor = actor_in(envs[task], request.planner, request.reward)
        inspection = Inspection(actor, request.reward)
        played = inspection.play(envs[task], request.episodes, request.config.seed)
        results[task.name] = scores(task, played, request.reward) | _of_the_simulator(actor)
        shown += inspection.shown(played)
    save_inspector(page, request.description, shown)
    return results


def keep(envs: Environments, request: Request, results: Mapping[str, Any], folder: Path) -> None:
    """Beside those of a random team in its place. A task under another reward has that reward in its name."""
    random = score(envs, request._replace(player=RANDOM, planner=None))
    suffix = "".join(f"@{name}={weight:g}" for name, weight in (request.reward or {}).items())
    by_task = {
        (task.world + suffix if suffix else task.name): TaskScore(
            results[task.name]["returns"], numbers_of(results[task.name]), numbers_of(random[task.name])
        )
        for task in request.tasks
    }
    config, kept = request.config, Scores(0, 0, False, by_task, player=request.description)
    if request.planner is not None:
        saved = checkpoint.load(runs.find_checkpoint(request.player))
        kept = replace(kept, train_iter=saved.state["last_iter"], env_step=saved.state["last_step"])
        known = saved.config.env.tasks
        unseen = [name for name in config.env.tasks if name not in known]
        trained = [name for name in config.env.tasks if name in known] or known
        config = replace(config, env=replace(config.env, tasks=trained, eval_tasks=unseen))
    write_evaluation(folder, config, kept)


def _team(request: Request, players: Players, env: VectorEnv) -> Player:
    name, steps = request.player, request.config.policy.search.simulator_steps
    if request.planner is not None:
        return actor_in(env, request.planner, request.reward)
    if steps and is_script(name):
        return ImprovedScript(name, script_function(name), env, steps, reward_of(env.task, request.reward))
    return players.open(name, env)


def _of_the_simulator(player: Player) -> dict[str, Any]:
    if not isinstance(player, SimulatingActor | ImprovedScript):
        return {}
    return {"centralised": True, "simulator_steps": player.simulator_steps}
