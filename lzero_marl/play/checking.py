"""Random play as training would step it, timed, and held against a plain loop over the library."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.play.episodes import RandomPlayer
from lzero_marl.play.plain_loops import LOOPS
from lzero_marl.play.rollouts import Episode, Rollouts
from lzero_marl.tasks import Task, VectorEnv
from lzero_marl.tasks.adapters.games import Game
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.seeds import episode_seed, stream

EPISODES, BATCH = 96, 16  # at most; side by side, in an engine that steps them in one call
SECONDS, LONGEST_SECONDS = 1.5, 4.0  # after which no episode starts, and after which one is left unfinished
COMPARED_STEPS = 1000  # after which no further episode is played again


def check_task(task: Task, options: EnvConfig, seed: int) -> dict[str, Any]:
    """As `entry.check` gives it."""
    with closing(task.vector_env(BATCH, options) or ListEnv(task, [0], options)) as env:
        whole, unfinished, speed = _random_play(env, seed)
        compared = _first_ones(whole + unfinished)
        repeats = all(_plays_again(env, episode) for episode in compared)
    difference = _first_difference(task, compared, seed) if isinstance(task, OwnTask) else ""
    is_comparable = isinstance(task, OwnTask) and (repeats or not difference)  # else chance would explain it
    return {
        "episode_lengths": [len(episode.actions) for episode in whole],
        "time_outs": sum(not episode.terminated for episode in whole),
        "unfinished_steps": max((len(episode.actions) for episode in unfinished), default=0),
        "returns": [float(episode.phi @ task.weights) for episode in whole],
        "steps_per_second": speed,
        "seed_repeats": repeats,
        "compared_steps": sum(len(episode.actions) for episode in compared) if is_comparable else 0,
        "difference": difference if is_comparable else "",
    }


def _random_play(env: VectorEnv, seed: int) -> tuple[list[Episode], list[Episode], float]:
    """The episodes of whole batches, so that short ones are not favoured; any others; and the steps a second."""
    player, whole, seconds, steps = RandomPlayer(env.task), list[Episode](), 0.0, 0
    rollouts, decide = Rollouts(env, player, whole=True), partial(player.act, rng=stream("selection", seed))
    env.reset(np.arange(env.count), [seed] * env.count)  # so that building it is not timed
    for first in count(0, env.count):
        started = time.monotonic() - seconds
        seeds = [episode_seed("selection", seed, first + place) for place in range(env.count)]
        batch = rollouts.start(range(env.count), seeds)
        while rollouts.live and seconds < LONGEST_SECONDS:
            steps += len(rollouts.step(decide)[0])
            seconds = time.monotonic() - started
        if rollouts.live:
            return whole, batch, steps / seconds
        whole += batch
        if len(whole) >= EPISODES or seconds >= SECONDS:
            break
    return whole, [], steps / seconds


def _first_ones(episodes: Sequence[Episode]) -> list[Episode]:
    before = np.cumsum([0, *(len(episode.actions) for episode in episodes[:-1])])
    return [episode for episode, steps in zip(episodes, before, strict=True) if steps < COMPARED_STEPS]


def _plays_again(env: VectorEnv, episode: Episode) -> bool:
    only = np.zeros(1, int)
    seen = env.reset(only, [episode.seed])
    for number, (columns, i) in enumerate(episode.rows, 1):
        if not np.array_equal(seen.obs[0], columns.obs[i]):
            return False
        seen, _, rewards, *_, ended, _ = env.step(only, columns.actions[i][None])
        if not np.array_equal(rewards[0], columns.rewards[i]) or (ended[0] and number < len(episode.rows)):
            return False
    return True


def _first_difference(task: OwnTask, episodes: Sequence[Episode], seed: int) -> str:
    """From the same seeds and actions in a plain loop over a new environment; "" if there is none."""
    with task.trial() as simulator:
        simulator.reset(seed)  # as ours was, since a reset may not clear everything
        return next(filter(None, (_difference(task, simulator.game, episode) for episode in episodes)), "")


def _difference(task: OwnTask, game: Game, episode: Episode) -> str:
    moves = [list(task.native_actions(task.agent_names, actions).values()) for actions in episode.actions]
    with GlobalStreams().installed(episode.seed):
        game.seed_generators(episode.seed)
        plain = LOOPS[task.layout["api"]](game.env, episode.seed, moves)
        for number, ((columns, i), (theirs, is_over)) in enumerate(zip(episode.rows, plain, strict=True), 1):
            where, ours = f"At step {number} with the seed {episode.seed}", columns.rewards[i].sum(1)
            if not np.allclose(ours, theirs, rtol=1e-3, atol=1e-5):  # a batch of JAX games rounds otherwise
                return f"{where}, the agents are paid {ours.tolist()} here, and {theirs} in a plain loop."
            if is_over != (episode.ended and number == len(moves) and "cut" not in episode.info):
                return f"{where}, the episode ends {'only in a plain loop' if is_over else 'here, and not there'}."
    return ""
