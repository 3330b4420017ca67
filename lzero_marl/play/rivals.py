"""Rival teams: matches against an opponent, and noticing rivals that were not declared."""

from typing import Any

import numpy as np

from lzero_marl.agent.actor import Player
from lzero_marl.play.episodes import by_team, cut_rate, own_metrics, play, reward_of
from lzero_marl.play.lineups import Lineup
from lzero_marl.play.players import Players
from lzero_marl.play.rollouts import Episode
from lzero_marl.tasks import Task, VectorEnv
from lzero_marl.tasks.adapters.payment import OPPOSED_STEPS, opposed_pair, rivals_in_doubt
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.partners import learning_teams
from lzero_marl.utils.seeds import Use

FIRST_STEPS, LAST_STEPS = 200, 5000  # of training, between which opposed rewards are looked for


def matches(
    env: VectorEnv,
    team: Player,
    opponent: Player,
    players: Players,
    episodes: int,
    use: Use,
    seed: int,
    drawn: int = 0,
) -> dict[str, list[Episode]]:
    """The episodes, shared out among the sides that `team` plays. Each side gets at least one, and `drawn` drawn."""
    sides, played = learning_teams(env.task, players.config.env), {}
    shares = np.array_split(np.arange(max(episodes, len(sides))), len(sides))
    for side, share in zip(sides, shares, strict=True):
        others = {number: [opponent] for number in range(env.task.num_agents) if number not in env.task.teams[side]}
        lineup = players.beside_partners(Lineup(env, team, others), env)
        played[side] = play(env, lineup, len(share), use, seed, int(share[0]), drawn=drawn)
    return played


def match_scores(task: Task, sides: dict[str, list[Episode]], reward: Any = None) -> dict[str, Any]:
    """As `scores`, for the side that was played. A win is earning more than every other side."""
    returns, margins, by_side = [], [], {}
    for side, played in sides.items():
        number = list(task.teams).index(side)
        earned = np.array([by_team(task, episode).sum(0) @ reward_of(task, reward) for episode in played])
        returns += earned[:, number].tolist()
        margins += (earned[:, number] - np.delete(earned, number, 1).max(1)).tolist()
        by_side[side] = float(earned[:, number].mean())
    rates = {"win_rate": float(np.mean(np.array(margins) > 0)), "loss_rate": float(np.mean(np.array(margins) < 0))}
    every = [episode for played in sides.values() for episode in played]
    rates |= cut_rate(every) | own_metrics(every)
    return {"returns": returns, "return_mean": float(np.mean(returns)), **rates, "team_returns": by_side}


class OpposedRewards:
    """Watches the rewards of a team whose random play was not paid enough to tell who is with whom."""

    def __init__(self, task: Task) -> None:
        self._task, self._rewards = task, list[np.ndarray]()
        is_undecided = isinstance(task, OwnTask) and not (task.options.teams or task.options.rewards)
        self._watching = is_undecided and task.num_agents > 1

    def add(self, rewards: np.ndarray) -> None:
        """[V, N, D] of one step."""
        if self._watching and len(self._rewards) < LAST_STEPS:
            self._rewards += list(rewards.sum(2))

    def check(self) -> None:
        if FIRST_STEPS <= len(self._rewards) < LAST_STEPS and (
            pair := opposed_pair(np.array(self._rewards), OPPOSED_STEPS)
        ):
            raise rivals_in_doubt(self._task.name, *(self._task.agent_names[n] for n in pair))
