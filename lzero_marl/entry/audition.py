"""Whether a player is worth imitating.

Imitation stays close to the player, and a poor one may sit in a local optimum that only wide exploration leaves. So the
player must first hold its own against random play, and against a team that has learned alone for a short while.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np

from lzero_marl import runs
from lzero_marl.config import Config
from lzero_marl.config.derived import filled
from lzero_marl.config.files import merged
from lzero_marl.config.parsing import parse
from lzero_marl.runs.players import RANDOM
from lzero_marl.tasks import TaskSet

SHARE = 0.2  # of the run's budget, and in addition to it
WITHOUT_PLAYER = {"policy.collect.imitation_steps": 0}


def is_due(asked: Config, tasks: TaskSet, folder: Path) -> bool:
    """Once, before a new run. No score tells which of two players would do better against a good rival."""
    is_open = asked.run.imitate is not None and asked.policy.collect.imitation_steps is None
    can_judge = asked.env.n_evaluator_episode != 0 and all(len(task.teams) == 1 for task in tasks.judged)
    return is_open and can_judge and runs.saved_config(folder) is None


def without_player(asked: Config) -> Config:
    return filled(asked, WITHOUT_PLAYER)


def shortened(asked: Config) -> Config:
    """The run of the team that learns alone. It is evaluated only at its start and its end."""
    budget = {
        "max_env_step": math.ceil(SHARE * asked.max_env_step),
        "max_train_iter": asked.max_train_iter and math.ceil(SHARE * asked.max_train_iter),
        "max_seconds": asked.max_seconds and SHARE * asked.max_seconds,
    }
    quiet = {"policy.eval.eval_freq": 10**9, "policy.eval.final_episodes": 0, "run.wandb": None}
    return parse(merged(asdict(asked), WITHOUT_PLAYER | budget | quiet))


def passes(config: Config, tasks: TaskSet, train_alone: Callable[[], Path]) -> bool:
    """Whether to imitate `run.imitate`. `train_alone` is called only if it is needed, and returns its run folder."""
    assert config.run.imitate is not None
    player, random = (_returns(config, tasks, name) for name in (config.run.imitate, RANDOM))
    if player.mean() < random.mean() or config.run.imitate == RANDOM:
        _say(f"The player scores {player.mean():.4g} and random play {random.mean():.4g}, so it is not imitated.")
        return False
    _say(f"The player scores {player.mean():.4g}. A team learns alone for {SHARE:.0%} of the budget, to compare.")
    team = _returns(config, tasks, str(train_alone()))
    is_beaten = bool(team.mean() > player.mean())  # a tie goes to the player, whose conventions the user may want
    verdict = "learns without the player" if is_beaten else "imitates the player"
    _say(f"That team scores {team.mean():.4g} against the player's {player.mean():.4g}, so the run {verdict}.")
    return not is_beaten


def _returns(config: Config, tasks: TaskSet, name: str) -> np.ndarray:
    """In the same episodes for every player. No evaluation during training and no closing table plays them."""
    from lzero_marl.play.episodes import evaluating, play, scores
    from lzero_marl.play.players import Players

    players, episodes, returns = Players(config), config.env.n_evaluator_episode, list[float]()
    with evaluating(config, tasks) as envs:
        for task in tasks.evaluated(tasks.judged):
            team = players.beside_partners(players.open(name, envs[task]), envs[task])
            played = play(envs[task], team, episodes, "validation", config.seed, first=episodes)
            returns += scores(task, played)["returns"]
    return np.array(returns)


def _say(text: str) -> None:
    print(text, file=sys.stderr)
