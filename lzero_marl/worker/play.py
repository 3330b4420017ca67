"""Plays an exact number of evaluation episodes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.agent.acting import Actor, act
from lzero_marl.agent.context import Perception
from lzero_marl.agent.task_vectors import best_vectors, vectors_to_follow
from lzero_marl.data.episodes import Episodes, joined
from lzero_marl.envs.managers import reset_one, step_all
from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.errors import UserError
from lzero_marl.learner.experience import played_episode
from lzero_marl.runs.scores import cut_note
from lzero_marl.tasks import Task
from lzero_marl.tasks.base import feature_weights
from lzero_marl.tasks.batching import observe
from lzero_marl.tasks.fitting import reward_weights
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.seeds import Use, episode_seed, stream

MAX_FAILURES, MAX_FRAMES = 10, 500  # of an engine in one evaluation; of an episode in a replay
# From the observations of some environments, by their place, to each one's actions. It is shown every step.
TeamActions = Callable[[Task, Mapping[int, Any], np.random.Generator], Sequence[np.ndarray]]
Watch = Callable[[np.ndarray, Mapping[int, Any], Any], None]  # shown the masks, those observations and the search


class Played(NamedTuple):
    seed: int
    transitions: list[dict[str, Any]]
    phi: np.ndarray  # [D] summed over the episode
    info: dict[str, Any]  # the last step's
    pictures: list[np.ndarray]  # before each step and after the last, if it was drawn

    @property
    def team_phi(self) -> np.ndarray:
        """[teams, D] summed over the episode, where there are rivals."""
        return np.sum([step["team_phi"] for step in self.transitions], 0)


def planning_team(
    actor: Actor, task: Task, reward: Mapping[str, float] | None = None, watch: Watch | None = None
) -> TeamActions:
    w = reward_weights(actor.model.spec, task, reward)
    return following_team(actor, vectors_to_follow(actor, task, w), w, watch)


def following_team(actor: Actor, vectors: np.ndarray, w: np.ndarray, watch: Watch | None = None) -> TeamActions:
    """At each step it follows the best of the task vectors [Z, D]."""
    perception = Perception()

    def team(task: Task, observations: Mapping[int, Any], rng: np.random.Generator) -> list[np.ndarray]:
        tasks = [task] * len(observations)
        seen = perception.see(actor.model, tasks, observations)
        z = best_vectors(actor, seen, [task.num_agents] * len(tasks), vectors, w)
        shown = None if watch is None else partial(watch, seen.legal, observations)
        decisions = act(actor, tasks, seen, z, np.tile(w, (len(tasks), 1)), rng, evaluating=True, watch=shown)
        return [decision["action"] for decision in decisions]

    return team


def random_team(task: Task, observations: Mapping[int, Any], rng: np.random.Generator) -> list[np.ndarray]:
    """Uniform over each agent's legal actions."""
    legal = observe(task, np.concatenate([obs["agent_state"] for obs in observations.values()])).legal
    return list(random_actions(legal, rng, task.action_parts).reshape(len(observations), -1))


def actions_of(
    team: TeamActions, task: Task, observations: Mapping[int, Any], rng: np.random.Generator
) -> dict[int, np.ndarray]:
    """By environment."""
    return dict(zip(observations, team(task, observations, rng), strict=True))


def play(
    env: BaseEnvManager,
    team: TeamActions,
    task: Task,
    frames: int,
    episodes: int,
    use: Use,
    seed: int,
    first: int = 0,
    keep: bool = False,
    drawn: int = 0,
    after_step: Callable[[int, Played], None] | None = None,
) -> list[Played]:
    """Episode i has seed number `first` + i. Every one that starts is finished, so short ones are not favoured.

    With `keep`, transitions hold their observations. The first `drawn` episodes are drawn as they are played.
    `after_step` is shown an environment's place and its episode, whose `info` is empty until it ends.
    """
    rng, failures = stream(use, seed, first), 0
    played: list[Played] = []
    live: dict[int, Played] = {}
    starts: dict[int, dict[str, Any]] = {}
    while live or len(played) < episodes:
        for i in [i for i in range(env.env_num) if i not in live][: episodes - len(played)]:
            live[i] = Played(episode_seed(use, seed, first + len(played)), [], np.zeros(len(task.features)), {}, [])
            pictures = MAX_FRAMES + 1 if len(played) < drawn else 0
            starts[i] = {"task": task.name, "seed": live[i].seed, "frames": frames, "pictures": pictures}
            played.append(live[i])
            reset_one(env, i, starts[i])
        ready = env.ready_obs
        actions = actions_of(team, task, {i: ready[i] for i in live}, rng)
        for i, timestep in step_all(env, actions).items():
            if timestep.info.get("dropped"):  # the engine failed, so the episode starts again
                if (failures := failures + 1) > MAX_FAILURES:
                    raise UserError(f"The engine of {task.name} has failed {failures} times in one evaluation.")
                live[i].transitions.clear()
                live[i].phi[:] = 0
                live[i].pictures.clear()
                reset_one(env, i, starts[i])
                continue
            shown = [timestep.obs] if live[i].transitions else [ready[i], timestep.obs]
            live[i].pictures.extend(obs["picture"] for obs in shown if "picture" in obs)
            kept = {"obs": ready[i], "next_obs": timestep.obs} if keep else {}
            live[i].transitions.append({"action": actions[i], **kept, **timestep.info})
            live[i].phi[:] += timestep.info["phi"]
            episode = live[i]
            if timestep.done:
                live.pop(i).info.update(timestep.info)
            if after_step:
                after_step(i, episode)
    return played


def record(
    env: BaseEnvManager, team: TeamActions, task: Task, frames: int, episodes: int, seed: int, first: int
) -> Episodes:
    played = play(env, team, task, frames, episodes, "recording", seed, first, keep=True)
    if cut := cut_rate(played):
        print(f"{task.name}: {cut_note(cut)}, which are recorded as time-outs.", file=sys.stderr)
    return joined([played_episode(task, episode.transitions)[0] for episode in played])


def scores(task: Task, played: Sequence[Played], reward: Mapping[str, float] | None = None) -> dict[str, Any]:
    """`returns`, `return_mean` and, where the task has them, `win_rate` and the means of its own statistics."""
    w = reward_of(task, reward)
    returns = [float(episode.phi @ w) for episode in played]
    result = {"returns": returns, "return_mean": float(np.mean(returns))}
    if all("won" in episode.info for episode in played):
        result["win_rate"] = float(np.mean([episode.info["won"] for episode in played]))
    if "team_phi" in played[0].info:
        by_team = np.mean([episode.team_phi @ w for episode in played], 0)
        result["team_returns"] = dict(zip(task.teams, by_team.tolist(), strict=True))
    stats = [episode.info.get("stats", {}) for episode in played]
    return result | cut_rate(played) | {name: float(np.mean([each[name] for each in stats])) for name in stats[0]}


def cut_rate(played: Sequence[Played]) -> dict[str, float]:
    """The share of the episodes that `env.time_limit` ended, if it ended any."""
    share = float(np.mean(["cut" in episode.info for episode in played]))
    return {"cut_rate": share} if share else {}


def numbers_of(scored: Mapping[str, Any]) -> dict[str, float]:
    """Scores as a row of metrics has them."""
    by_team = {f"return_{team}": value for team, value in scored.get("team_returns", {}).items()}
    return by_team | {name: value for name, value in scored.items() if name not in ("returns", "team_returns")}


def reward_of(task: Task, reward: Mapping[str, float] | None) -> np.ndarray:
    """[D] weights on the task's features: its own, unless a reward is given."""
    return np.array(task.weights) if reward is None else feature_weights(task, reward)


def optimum_share(task: Task, played: Sequence[Played], reward: Mapping[str, float]) -> float | None:
    """The return over that of a team that takes all of each rewarded feature and none of the rest, if that is known."""
    w = feature_weights(task, reward)
    if not all("available" in episode.info for episode in played):
        return None
    best = sum(episode.info["available"] @ np.maximum(w, 0) for episode in played)
    return float(sum(episode.phi @ w for episode in played) / best) if best else None


def replay_of(played: Sequence[Played]) -> list[np.ndarray]:
    """The pictures of those episodes that were drawn, with a pause after each."""
    return [picture for episode in played for picture in episode.pictures + episode.pictures[-1:]]
