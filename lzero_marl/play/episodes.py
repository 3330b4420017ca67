"""Plays an exact number of episodes, and scores or records them."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Decision, Player
from lzero_marl.buffer import Record
from lzero_marl.buffer.record import OF_A_DATASET, joined, team_numbers, team_rewards
from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.model.checkpoint import torch_threads
from lzero_marl.play.rollouts import Episode, Rollouts
from lzero_marl.runs.scores import cut_note
from lzero_marl.tasks import Seen, Task, TaskSet, VectorEnv
from lzero_marl.tasks.base import feature_weights
from lzero_marl.tasks.environments import Environments
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.seeds import Use, episode_seed, stream

MAX_FAILURES, MAX_FRAMES = 10, 500  # of an engine in one evaluation; of an episode in a replay


class RandomPlayer:
    """Uniform over each agent's legal actions."""

    def __init__(self, task: Task) -> None:
        self._parts = task.action_parts

    def reset(self, envs: np.ndarray) -> None:
        pass

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        return Record()

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        return Decision(Record(actions=random_actions(seen.legal, rng, self._parts)))


@contextmanager
def evaluating(config: Config, tasks: TaskSet) -> Iterator[Environments]:
    """The environments of a command that only plays."""
    with Environments(tasks, "eval", config.seed) as envs, torch_threads(config):
        yield envs


def play(
    env: VectorEnv,
    player: Player,
    episodes: int,
    use: Use,
    seed: int,
    first: int = 0,
    whole: bool = False,
    drawn: int = 0,
    after_step: Callable[[list[Episode]], None] | None = None,
) -> list[Episode]:
    """Episode i has seed number `first` + i. Every one that starts is finished, so short ones are not favoured.

    `whole` is as in `Rollouts`. The first `drawn` are drawn. `after_step` is shown the episodes of each step.
    """
    rollouts, decide = Rollouts(env, player, whole), partial(player.act, rng=stream(use, seed, first))
    seeds = [episode_seed(use, seed, first + number) for number in range(episodes)]
    to_draw, waiting, failures = set(seeds[:drawn]), seeds[::-1], 0
    played: dict[int, Episode] = {}  # by seed
    while waiting or rollouts.live:
        if idle := [place for place in range(env.count) if place not in rollouts.live][: len(waiting)]:
            starting = [waiting.pop() for _ in idle]
            rollouts.start(idle, starting, [MAX_FRAMES + 1 if each in to_draw else 0 for each in starting])
        stepped, _ = rollouts.step(decide)
        for episode in (episode for episode in stepped if episode.ended):
            if not episode.info.get("dropped"):
                episode.record, episode.rows, episode.actions = rollouts.record(episode), [], []
                played[episode.seed] = episode
            elif (failures := failures + 1) > MAX_FAILURES:
                raise UserError(f"The engine of {env.task.name} has failed {failures} times in one evaluation.")
            else:  # it starts again
                waiting.append(episode.seed)
        if after_step:
            after_step(stepped)
    return [played[each] for each in seeds]


def record(env: VectorEnv, player: Player, episodes: int, seed: int, first: int) -> Record:
    """As a dataset holds them."""

    def trim(stepped: list[Episode]) -> None:
        for episode in stepped:
            episode.record = episode.record and as_dataset(episode.record, env.task)

    played = play(env, player, episodes, "recording", seed, first, whole=True, after_step=trim)
    if cut := cut_rate(played):
        print(f"{env.task.name}: {cut_note(cut)}, which are recorded as time-outs.", file=sys.stderr)
    return joined([episode.record for episode in played])


def as_dataset(played: Record, task: Task) -> Record:
    actions = played.actions.astype(np.int64 if task.action_parts > 1 else np.int32)
    rewards = {name: played[name].astype(np.float32) for name in ("reward", "features")}
    return played.only(OF_A_DATASET).plus(actions=actions, **rewards)


def by_team(task: Task, episode: Episode) -> np.ndarray:
    """[steps, teams, D]: the reward features that each team learns from."""
    teams = team_numbers(task.teams.values(), task.num_agents)
    return team_rewards(episode.record.rewards, episode.record.shares, teams)[:-1, 1:]


def scores(task: Task, played: Sequence[Episode], reward: Mapping[str, float] | None = None) -> dict[str, Any]:
    """`returns`, `return_mean` and, where the task has them, `win_rate` and the means of its own statistics."""
    w = reward_of(task, reward)
    returns = [float(episode.phi @ w) for episode in played]
    result = {"returns": returns, "return_mean": float(np.mean(returns))}
    if all("won" in episode.info for episode in played):
        result["win_rate"] = float(np.mean([episode.info["won"] for episode in played]))
    if len(task.teams) > 1 and not task.evaluated_as:
        earned = np.mean([by_team(task, episode).sum(0) @ w for episode in played], 0)
        result["team_returns"] = dict(zip(task.teams, earned.tolist(), strict=True))
    return result | cut_rate(played) | own_metrics(played)


def own_metrics(played: Sequence[Episode]) -> dict[str, float]:
    """The mean of each of the task's statistics, over the episodes that ended with it."""
    stats = [episode.info.get("stats", {}) for episode in played]
    names = dict.fromkeys(name for each in stats for name in each)
    return {name: float(np.mean([each[name] for each in stats if name in each])) for name in names}


def cut_rate(played: Sequence[Episode]) -> dict[str, float]:
    """The share of the episodes that `env.time_limit` ended, if it ended any."""
    share = float(np.mean(["cut" in episode.info for episode in played]))
    return {"cut_rate": share} if share else {}


def numbers_of(scored: Mapping[str, Any]) -> dict[str, float]:
    """Scores as a row of metrics has them."""
    by_team = {f"return_{team}": value for team, value in scored.get("team_returns", {}).items()}
    return by_team | {
        name: value for name, value in scored.items() if name not in ("returns", "team_returns", "centralised")
    }


def reward_of(task: Task, reward: Mapping[str, float] | None) -> np.ndarray:
    """[D] weights on the task's features: its own, unless a reward is given."""
    return np.array(task.weights) if reward is None else feature_weights(task, reward)


def optimum_share(task: Task, played: Sequence[Episode], reward: Mapping[str, float]) -> float | None:
    """The return over that of a team that takes all of each rewarded feature and none of the rest, if that is known."""
    w = feature_weights(task, reward)
    if not all("available" in episode.info for episode in played):
        return None
    best = sum(episode.info["available"] @ np.maximum(w, 0) for episode in played)
    return float(sum(episode.phi @ w for episode in played) / best) if best else None


def replay_of(played: Sequence[Episode]) -> list[np.ndarray]:
    """The pictures of those episodes that were drawn, with a pause after each."""
    return [picture for episode in played for picture in episode.pictures + episode.pictures[-1:]]
