"""What the rewards of random play say of who is with whom. Axes: S steps, N agents."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import Layout

OPPOSED_STEPS, OPPOSED_RETURNS = -0.5, -0.9  # correlations below which two agents look like rivals
FEWEST_STEPS, FEWEST_EPISODES = 64, 12  # from which each is believed


def payment_of(
    rewards: np.ndarray,
    in_play: np.ndarray,
    episodes: np.ndarray,
    ended: np.ndarray,
    formulas: Sequence[Hashable] | None = None,
) -> Layout:
    """From rewards [S, N, size], who was `in_play` [S, N], each step's episode and whether it `ended` there.

    `groups` has a number for each agent, which those share who are handed one reward. Any `formulas` say how each
    agent's is computed. It is empty if nothing can be told, since no reward ever changed.
    """
    paid = rewards.sum(2)
    varies = bool(np.ptp(paid[in_play]) > 0)
    groups = _groups(rewards, in_play) if varies else list(range(paid.shape[1]))
    if formulas is not None:
        groups = [groups[list(formulas).index(formula)] for formula in formulas]
    if paid.shape[1] == 1 or not (varies or len(set(groups)) < len(groups)):
        return {}
    returns = np.array([paid[episodes == episode].sum(0) for episode in episodes[ended]])
    together = paid[in_play.all(1)]
    opposed = opposed_pair(together, OPPOSED_STEPS) if len(together) >= FEWEST_STEPS else None
    if len(returns) >= FEWEST_EPISODES and len(set(groups)) > 1:
        opposed = opposed or opposed_pair(returns, OPPOSED_RETURNS)
    is_zero_sum = varies and bool((abs(paid.sum(1)) <= 1e-6 * abs(paid).sum(1)).all())
    return {"groups": groups, "zero_sum": is_zero_sum, "constant_sum": _is_constant_sum(paid), "opposed": opposed}


def opposed_pair(paid: np.ndarray, below: float) -> list[int] | None:
    """The two agents whose rewards [S, N] move most against each other, if their correlation is `below` that, or if
    what some gain the others always lose."""
    with np.errstate(all="ignore"):  # a reward that has not changed
        correlations = np.nan_to_num(np.corrcoef(paid.T))
    if correlations.min() < below or _is_constant_sum(paid):
        return sorted(divmod(int(correlations.argmin()), len(correlations)))
    return None


def _is_constant_sum(paid: np.ndarray) -> bool:
    return bool(paid.sum(1).std() < 1e-6 * paid.std(0).max())


def _groups(rewards: np.ndarray, in_play: np.ndarray) -> list[int]:
    """Each agent joins the first group whose every member it was paid like, whenever both were in play."""
    groups, shared = list[int](), list[np.ndarray]()  # each group's rewards, with NaN while none of it is in play
    for own in np.where(in_play[..., None], rewards, np.nan).swapaxes(0, 1):
        for number, theirs in enumerate(shared):
            both = ~np.isnan(own + theirs)
            if both.any() and np.allclose(own[both], theirs[both], atol=0):
                shared[number] = np.where(np.isnan(theirs), own, theirs)
                break
        else:
            number = len(shared)
            shared.append(own)
        groups.append(number)
    return groups


def settled(options: EnvConfig, agents: Sequence[str], payment: Layout) -> EnvConfig:
    """With the `teams` and the `rewards` that the payment implies, where the user has not said."""
    if options.rewards or not payment:
        return options
    group_of, teams = dict(zip(agents, payment["groups"], strict=True)), options.teams
    if not teams and payment["zero_sum"]:
        sides = [[agent for agent in agents if group_of[agent] == group] for group in dict.fromkeys(payment["groups"])]
        teams = {"+".join(side): side for side in sides}
    if not teams and payment["opposed"]:
        return options
    members = [[group_of[agent] for agent in team if agent in group_of] for team in teams.values() or [agents]]
    is_shared = all(len(set(groups)) <= 1 for groups in members) and any(len(groups) > 1 for groups in members)
    return replace(options, teams=teams, rewards="shared" if is_shared else "sum")


def rivals_in_doubt(task: str, one: str, other: str) -> UserError:
    return UserError(
        f"The rewards of {one} and {other} in {task} look opposed. If they are rivals, set env.teams, or "
        "env.rewards=own to make each agent its own team. If all should raise the sum together, set env.rewards=sum."
    )
