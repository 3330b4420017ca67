"""Rival teams: matches against an opponent, and noticing rivals that were not declared."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.agent.actor import Decision, Player
from lzero_marl.buffer import Record
from lzero_marl.play.episodes import by_team, cut_rate, play, reward_of
from lzero_marl.play.rollouts import Episode
from lzero_marl.tasks import Seen, Task, VectorEnv
from lzero_marl.tasks.adapters.payment import OPPOSED_STEPS, opposed_pair, rivals_in_doubt
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.utils.seeds import Use

FIRST_STEPS, LAST_STEPS = 200, 5000  # of training, between which opposed rewards are looked for


class Match(NamedTuple):
    """`team` plays these agents, and `opponent` the rest."""

    team: Player
    opponent: Player
    members: Sequence[int]

    def reset(self, envs: np.ndarray) -> None:
        self.team.reset(envs)
        self.opponent.reset(envs)

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        return Record()

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        actions = self.opponent.act(envs, seen, rng).columns.actions.copy()
        actions[:, self.members] = self.team.act(envs, seen, rng).columns.actions[:, self.members]
        return Decision(Record(actions=actions))


def matches(
    env: VectorEnv, team: Player, opponent: Player, episodes: int, use: Use, seed: int, drawn: int = 0
) -> dict[str, list[Episode]]:
    """The episodes, shared out among the sides that `team` plays. Each side gets at least one, and `drawn` drawn."""
    sides = env.task.teams
    shares = np.array_split(np.arange(max(episodes, len(sides))), len(sides))
    return {
        side: play(env, Match(team, opponent, members), len(share), use, seed, int(share[0]), drawn=drawn)
        for (side, members), share in zip(sides.items(), shares, strict=True)
    }


def match_scores(task: Task, sides: dict[str, list[Episode]], reward: Any = None) -> dict[str, Any]:
    """As `scores`, for the side that was played. A win is earning more than every other side."""
    returns, margins, by_side = [], [], {}
    for number, (side, played) in enumerate(sides.items()):
        earned = np.array([by_team(task, episode).sum(0) @ reward_of(task, reward) for episode in played])
        returns += earned[:, number].tolist()
        margins += (earned[:, number] - np.delete(earned, number, 1).max(1)).tolist()
        by_side[side] = float(earned[:, number].mean())
    rates = {"win_rate": float(np.mean(np.array(margins) > 0)), "loss_rate": float(np.mean(np.array(margins) < 0))}
    rates |= cut_rate([episode for played in sides.values() for episode in played])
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
