"""Pushing the members of a population apart, as in CEPPO and DiCE (Peng et al. 2020). Axes: B agents, A actions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.agent.planner import Estimate, Planner
from lzero_marl.buffer import Batch, Record
from lzero_marl.config.sections import PopulationConfig
from lzero_marl.learner.objectives.base import Loss, Objective
from lzero_marl.learner.objectives.muzero import MuZeroPass
from lzero_marl.learner.objectives.novelty import as_features
from lzero_marl.learner.objectives.reanalyse import Targets, make_targets
from lzero_marl.learner.objectives.teams import tensor

SMOOTHING = 1e-3  # added to each chance, so that the KL divergence is bounded
WEIGHT_RATE, WEIGHT_RANGE = 0.1, 30.0  # a soft constraint's log weight moves so far a round, up to that factor


def distance(own: Tensor, peers: Tensor, kind: str) -> Tensor:
    """The mean distance [B] of priors [B, A] from the peers' [members, B, A]."""
    if kind == "squared":
        return (own - peers).square().sum(2).mean(0)
    return (own * ((own + SMOOTHING) / (peers + SMOOTHING)).log()).sum(2).mean(0)


def prior(estimate: Estimate, legal: np.ndarray) -> Tensor:
    """[B, A], summing to 1 over all the parts of an action."""
    logits = torch.from_numpy(np.where(legal, estimate.logits, np.float32(-1e9)))
    return logits.unflatten(1, (estimate.parts, -1)).softmax(2).flatten(1) / estimate.parts


class Diversity:
    """One member's side of it. Its weight changes only between rounds, so that targets can be computed ahead."""

    def __init__(self, options: PopulationConfig) -> None:
        self.options = options
        self.peers: Callable[[], Sequence[Planner]] = list  # the population sets it
        self.weight, self._measured = options.weight, list[float]()

    def objective(self, base: Objective) -> Objective:
        is_loss = self.options.mode == "diversity" and not self.options.bisector
        losses = {"diversity": Loss(self.loss, lambda step: self.weight)} if is_loss else {}
        statistics = {"diversity": self.measure, "diversity_weight": lambda step: torch.tensor(self.weight)}
        return replace(
            base, targets=self._targets, losses={**base.losses, **losses}, statistics={**base.statistics, **statistics}
        )

    def measure(self, step: MuZeroPass) -> Tensor:
        assert step.targets.peers is not None
        own = (step.parts * step.log_prior[:, 0]).exp() / step.parts
        return distance(own, step.targets.peers, self.options.distance).mean()

    def loss(self, step: MuZeroPass) -> Tensor:
        """Minus the mean distance from the peers' priors (Peng et al. 2020)."""
        return -self.measure(step)

    def second_loss(self, step: MuZeroPass) -> Tensor | None:
        """The one whose gradient is joined with the task's along their bisector."""
        return self.loss(step) if self.options.bisector and self.weight else None

    def note(self, diversity: float) -> None:
        self._measured.append(diversity)

    def end_round(self) -> None:
        options, reached, self._measured = self.options, fmean(self._measured), []
        if options.constraint == "none" or options.mode == "sharing":
            return
        if options.constraint == "hard" or options.bisector:
            self.weight = options.weight if reached < options.target else 0.0
        else:
            moved = self.weight * math.exp(WEIGHT_RATE * max(1 - reached / options.target, -1))
            self.weight = min(max(moved, options.weight / WEIGHT_RANGE), options.weight * WEIGHT_RANGE)

    def state_dict(self) -> dict[str, Any]:
        return {"weight": self.weight, "measured": self._measured}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.weight, self._measured = state["weight"], list(state["measured"])

    def _targets(self, batch: Batch, planner: Planner, rng: np.random.Generator, train_iter: int) -> Targets:
        def curiosity(window: Record, estimate: Estimate) -> np.ndarray:
            rows = [column.reshape(-1, *column.shape[2:]) for column in (window.entities, window.present, window.legal)]
            peers = self._priors(rows[0], rows[1], estimate.z, rows[2])
            gaps = array(distance(prior(estimate, rows[2]), peers, self.options.distance)).reshape(window.active.shape)
            # Less their mean, or the bonus would be a reason never to end an episode.
            return as_features(
                self.weight * (1 - planner.config.discount) * (gaps - gaps.mean()), window, planner.model
            )

        targets = make_targets(batch, planner, rng, train_iter, curiosity if self.options.mode == "curiosity" else None)
        first = targets.entities, targets.present, targets.z, targets.illegal[:, 0] == 0
        return targets._replace(peers=tensor(array(self._priors(*map(array, first))), planner.model.device))

    def _priors(self, entities: np.ndarray, present: np.ndarray, z: np.ndarray, legal: np.ndarray) -> Tensor:
        return torch.stack([prior(peer.estimate(entities, present, z, legal.shape[1]), legal) for peer in self.peers()])
