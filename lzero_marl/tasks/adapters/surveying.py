"""What random play shows of an environment: how long its episodes are, how its agents are paid, and which of its
numbers are too large for their differences. Axes: S steps, N agents."""

import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.tasks.adapters.payment import payment_of
from lzero_marl.tasks.adapters.probing import in_own_streams, random_play
from lzero_marl.tasks.adapters.spaces import Layout
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.seeds import episode_seed, stream

STEPS, SPARSE_STEPS, SECONDS = 256, 2000, 20  # it goes on to the second while a team has seen few different rewards
EPISODES, SPARSE_EPISODES = 64, 200  # the same in episodes, since a reset may be slow
FEW_REWARDS = 8
FEW_STEPS, MOST_VARIANCE = 0.1, 0.95  # a task seldom pays if that share of its steps holds that share of the variance
BATCHED_GAMES = 16
ORIGIN_STEPS, ROUNDING = 64, 1e-3  # a column gets an origin if 32 bits would be off by that share of its spread


class Step(NamedTuple):
    episode: int
    rewards: np.ndarray  # [N, size]
    in_play: np.ndarray  # [N]
    ended: bool


def survey(task: OwnTask, game: Any) -> Layout:
    """A late failure of the environment's own ends it. That is for training to report, after it has saved."""
    steps, seen, deadline, unusual = list[Step](), list[tuple[int, np.ndarray]](), time.monotonic() + SECONDS, 0
    play = _batched_steps(task) if task.is_jaxmarl else _steps(task, seen)
    enough = STEPS * (BATCHED_GAMES if task.is_jaxmarl else 1)
    with suppress(Exception), closing(play):
        for step in play:
            steps.append(step)
            unusual += not np.array_equal(step.rewards, steps[0].rewards)
            may_go_on = len(steps) < SPARSE_STEPS and step.episode < SPARSE_EPISODES
            is_sparse = task.num_agents > 1 and unusual < FEW_REWARDS and may_go_on
            has_enough = len(steps) >= enough or (step.ended and step.episode + 1 >= EPISODES)
            if (has_enough and not is_sparse) or time.monotonic() > deadline:
                break
    if not steps:
        return {}
    episodes, rewards, in_play, ended = map(np.array, zip(*steps, strict=True))
    formulas = game.engine.reward_formulas(game.idle) if task.is_jaxmarl and task.num_agents > 1 else None
    return {
        "episode_steps": game.time_limit() or _usual_length(np.bincount(episodes)),
        "payment": payment_of(rewards, in_play, episodes, ended, formulas),
        "pays_often": _pays_often(rewards),
        "origins": _origins(seen, task.entity_size),
    }


def _pays_often(rewards: np.ndarray) -> bool:
    """Of rewards [S, N, size]. Small change on every step does not count, if rare prizes or penalties dwarf it."""
    squares = np.sort(np.square(rewards - np.median(rewards, 0), dtype=np.float64).sum((1, 2)))[::-1]
    return bool(squares[: int(FEW_STEPS * len(squares))].sum() < MOST_VARIANCE * squares.sum())


def _usual_length(lengths: np.ndarray) -> int:
    """The longest, if it recurs. If not, a better team may last longer than random play does; 0 is unknown."""
    longest = int(lengths.max())
    return longest if np.count_nonzero(lengths == longest) > 1 or longest >= STEPS // 3 else 0


def _steps(task: OwnTask, seen: list[tuple[int, np.ndarray]]) -> Generator[Step, None, None]:
    """It adds the first observations to `seen`, as `OwnTask.exact_columns` gives them."""
    with closing(in_own_streams(task.simulator)) as simulator:
        for number, (episode, observations, step) in enumerate(random_play(task, simulator)):
            ended = step.terminated or step.truncated
            yield Step(episode, _whole(task, step.info["own_phi"]), task.alive(observations), ended)
            if number < ORIGIN_STEPS:
                with suppress(Exception):  # a final observation may be anything
                    shown = simulator.outcome.observations
                    seen += [task.exact_columns(agent, shown[agent]) for agent in shown if str(agent) in task.agents]


def _batched_steps(task: OwnTask) -> Generator[Step, None, None]:
    envs, rng = np.arange(BATCHED_GAMES), stream("selection", 0)
    games = task.vector_env(BATCHED_GAMES, EnvConfig())
    assert games is not None
    seen = games.reset(envs, [episode_seed("selection", 0, game) for game in envs])
    while len(envs):
        step = games.step(envs, random_actions(seen.legal, rng, task.action_parts))
        yield from map(Step, envs.tolist(), _whole(task, step.rewards), seen.in_play, step.ended.tolist())
        envs, seen = envs[~step.ended], step.seen.of(~step.ended)


def _whole(task: OwnTask, features: np.ndarray) -> np.ndarray:
    """The rewards as the environment gave them."""
    return features.sum(-1, keepdims=True) if task.has_rest else features


def _origins(seen: list[tuple[int, np.ndarray]], columns: int) -> list[tuple[int, float]]:
    """Each column that needs one, with a value just below those that it took."""
    low, high, error = np.full(columns, np.inf), np.full(columns, -np.inf), np.zeros(columns)
    for first, rows in seen:
        own = slice(first, first + rows.shape[1])
        for row in rows[rows.any(1) & (abs(rows) < np.finfo(np.float32).max).all(1)]:
            low[own], high[own] = np.minimum(low[own], row), np.maximum(high[own], row)
            error[own] = np.maximum(error[own], abs(row - row.astype(np.float32)))
    needs_one = (high - low > 1e-14 * abs(high)) & (error > ROUNDING * (high - low))
    return [(int(column), float(2 * low[column] - high[column])) for column in np.flatnonzero(needs_one)]
