"""Searching a drawn subset of the actions. Axes: B roots, K drawn actions, P parts of an action, A columns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lzero_marl.mcts import Result
from lzero_marl.utils.actions import best_choices, choice_marks, marks

LONG_SHOT = 0.05  # what a draw from a flattened prior counts for


class Draw(NamedTuple):
    choices: np.ndarray  # [B, K, P]
    marks: np.ndarray  # [B, K, A]
    logits: np.ndarray  # [B, K]; -inf for an illegal action, or a repeat
    prior: np.ndarray  # [B, A], summing to 1 in each part


@dataclass(frozen=True)
class Sampled(Result):
    """A result whose tree has drawn actions, and what it takes to read that tree."""

    choices: np.ndarray  # [B, K, P] of each of the tree's actions
    picked: np.ndarray  # [B] which of them is played
    root: np.ndarray  # [B] each row's tree


def draw(logits: np.ndarray, legal: np.ndarray, parts: int, count: int, rng: np.random.Generator, greedy: bool) -> Draw:
    """Up to `count` different legal actions from the prior. If `greedy`, the likeliest is among them."""
    (B, A), logits = logits.shape, np.where(legal, logits, np.float32(-np.inf))
    by_part = logits.reshape(B, parts, -1)
    prior = np.exp(by_part - by_part.max(2, keepdims=True))
    prior = (prior / prior.sum(2, keepdims=True)).reshape(B, A)
    if parts == 1:  # without replacement, so a drawn action keeps its logit
        actions = np.argsort(-logits - (0 if greedy else rng.gumbel(size=(B, A))), 1, kind="stable")[:, :count]
        return Draw(actions[..., None], marks(actions, A, 1), np.take_along_axis(logits, actions, 1), prior)
    noise = rng.gumbel(size=(B, count, A))
    noise[:, 0] *= not greedy
    # The later half come from an ever flatter prior, to find what is rewarded only if several parts change together.
    sharpness, finite = np.minimum(np.linspace(2, 0, count), 1), np.where(legal, logits, 0)[:, None]
    choices = best_choices(np.where(legal[:, None], finite * sharpness[:, None] + noise, -np.inf), parts)
    chosen = choice_marks(choices, A)
    same = chosen @ chosen.swapaxes(1, 2) == parts
    # With replacement: the prior has had its say in the drawing, so an action weighs what its count does.
    weights = np.log(same @ np.where(sharpness < 1, LONG_SHOT, 1))
    if greedy:  # it weighs its prior, but never less than a long shot
        weights = (chosen * finite).sum(2)
        weights = np.maximum(weights, weights[:, :1] + np.log(LONG_SHOT))
    return Draw(choices, chosen, np.where(same.argmax(2) == np.arange(count), weights, -np.inf), prior)


def spread(result: Result, drawn: Draw, parts: int) -> Sampled:
    """A result over the drawn actions as one over all columns. With several parts, the policy is each part's marginal.

    With one part, the drawn actions share out their prior mass and the rest keep theirs. `action` is choices [B, P].
    """
    chosen = drawn.marks * np.isfinite(drawn.logits)[..., None]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.einsum("bk...,bka->ba...", values, chosen)

    policy, tried, weights = summed(result.policy), chosen.any(1), result.policy + np.float32(1e-12)
    mass = np.maximum(summed(weights), 1e-30)
    q = np.where(tried, summed(weights * result.q) / mass, result.value[:, None])
    psi = summed(weights[..., None] * result.action_psi) / mass[..., None]
    if parts == 1:
        policy = np.where(tried, policy * (drawn.prior * tried).sum(1, keepdims=True), drawn.prior)
    return Sampled(
        choices=drawn.choices,
        picked=result.action,
        root=np.arange(len(chosen)),
        value=result.value,
        psi=result.psi,
        tree=result.tree,
        action=drawn.choices[np.arange(len(chosen)), result.action],
        policy=policy,
        prior=drawn.prior,
        visits=summed(result.visits).astype(np.int32),
        q=q,
        action_psi=np.where(tried[..., None], psi, result.psi[:, None]),
    )
