"""Rival teams: matches against an opponent, and noticing rivals that were not declared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.tasks import Task
from lzero_marl.utils.seeds import Use
from lzero_marl.worker.play import Played, TeamActions, cut_rate, play, reward_of

OPPOSED = -0.5  # the correlation of two agents' rewards below which they look like rivals
FIRST_STEPS, LAST_STEPS = 200, 5000  # of training, between which that is looked for


def against(team: TeamActions, opponent: TeamActions, members: Sequence[int]) -> TeamActions:
    """`team` plays these agents, and `opponent` the rest."""

    def both(task: Task, observations: Mapping[int, Any], rng: np.random.Generator) -> list[np.ndarray]:
        actions = np.array(opponent(task, observations, rng))
        actions[:, members] = np.array(team(task, observations, rng))[:, members]
        return list(actions)

    return both


def matches(
    env: BaseEnvManager,
    task: Task,
    team: TeamActions,
    opponent: TeamActions,
    frames: int,
    episodes: int,
    use: Use,
    seed: int,
    drawn: int = 0,
) -> dict[str, list[Played]]:
    """The episodes, shared out among the sides that `team` plays. Each side gets at least one, and `drawn` drawn."""
    shares = np.array_split(np.arange(max(episodes, len(task.teams))), len(task.teams))
    return {
        side: play(
            env, against(team, opponent, members), task, frames, len(share), use, seed, int(share[0]), drawn=drawn
        )
        for (side, members), share in zip(task.teams.items(), shares, strict=True)
    }


def match_scores(task: Task, sides: dict[str, list[Played]], reward: Any = None) -> dict[str, Any]:
    """As `scores`, for the side that was played. A win is earning more than every other side."""
    returns, margins, by_team = [], [], {}
    for number, (side, played) in enumerate(sides.items()):
        earned = np.array([episode.team_phi @ reward_of(task, reward) for episode in played])
        returns += earned[:, number].tolist()
        margins += (earned[:, number] - np.delete(earned, number, 1).max(1)).tolist()
        by_team[side] = float(earned[:, number].mean())
    rates = {"win_rate": float(np.mean(np.array(margins) > 0)), "loss_rate": float(np.mean(np.array(margins) < 0))}
    rates |= cut_rate([episode for played in sides.values() for episode in played])
    return {"returns": returns, "return_mean": float(np.mean(returns)), **rates, "team_returns": by_team}


class OpposedRewards:
    """Watches the rewards of agents who are trained as one team."""

    def __init__(self, task: Task) -> None:
        self._task, self._rewards, self._said = task, list[np.ndarray](), False

    def add(self, rewards: np.ndarray) -> None:
        if len(self._rewards) < LAST_STEPS and not self._said:
            self._rewards.append(rewards)

    def warning(self) -> str:
        """Once, if two agents' rewards move against each other; else ""."""
        if self._said or not FIRST_STEPS <= len(self._rewards) < LAST_STEPS or self._task.num_agents == 1:
            return ""
        with np.errstate(all="ignore"):  # a reward that has not changed
            correlations = np.nan_to_num(np.corrcoef(np.array(self._rewards).T))
        if correlations.min() >= OPPOSED:
            return ""
        self._said = True
        one, other = (self._task.agent_names[n] for n in divmod(int(correlations.argmin()), len(correlations)))
        return (
            f"The rewards of {one} and {other} look opposed (correlation {correlations.min():.2f}), yet they are "
            "trained as one team, to raise their sum. If they are rivals, set env.teams or env.rewards=own."
        )
