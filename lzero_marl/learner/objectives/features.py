"""Learning phi and each task's w: inverse dynamics, and the team's phi . w matching the reward."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.agent.acting import Actor
from lzero_marl.agent.export import array
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.teams import Teams, team_steps, tensor
from lzero_marl.model import Backbone
from lzero_marl.utils.actions import split


class Rewarded(NamedTuple):
    teams: Teams
    reward: Tensor  # [B]
    w: Tensor | None  # [B, D], if it is fixed; else z is the task, one-hot


def rewarded_steps(batch: Batch, target: Actor, rng: np.random.Generator, train_iter: int) -> Rewarded:
    """From a pretraining buffer, whose one feature is the reward."""
    teams, window = team_steps(batch, 1, target.model.device)
    return Rewarded(teams, tensor(window.phi[:, 0, 0], target.model.device), None)


def labelled_steps(batch: Batch, target: Actor, rng: np.random.Generator, train_iter: int) -> Rewarded:
    """From a fine-tuning buffer, whose last feature is what phi . w leaves of the reward."""
    teams, window = team_steps(batch, 1, device := target.model.device)
    reward = (window.phi[:, 0] * window.z).sum(1) + window.phi[:, 0, -1]
    return Rewarded(teams, tensor(reward, device), teams.z[:, :-1])


class FeaturePass:
    """The team's phi for each drawn step, and the reward that it predicts, in units of `features.unit`."""

    def __init__(self, model: Backbone, targets: Rewarded, config: PolicyConfig) -> None:
        self.model, self.teams, self.config = model, targets.teams, config
        features, teams = model.features, targets.teams
        self.phi, self.hidden = features(teams.entities, teams.present, teams.agents)
        w = teams.z @ features.w if targets.w is None else targets.w
        self.predicted, self.wanted = (self.phi * w).sum(1), targets.reward / features.unit

    def values(self) -> Values:
        unit, scale = self.model.features.unit, self.model.scales()[1]
        predicted, wanted = (x.detach()[:, None] * unit / scale for x in (self.predicted, self.wanted))
        return Values(predicted, wanted, torch.ones_like(wanted))


def inverse(step: FeaturePass) -> Tensor:
    """Inverse dynamics: which action led from the one observation to the other (Pathak et al. 2017)."""
    teams, sizes = step.teams, step.teams.agents.sum(1)
    logits = step.model.features.action_logits(step.hidden, teams.entities, teams.legal.shape[2])
    parts = step.model.spec.action_parts
    by_part = logits.masked_fill(~teams.legal[:, 0], -1e9).view(len(logits) * parts, -1)
    choices = tensor(split(array(teams.actions), logits.shape[1], parts).ravel(), logits.device)
    mistakes = functional.cross_entropy(by_part, choices, reduction="none").view(-1, parts).mean(1)
    return (mistakes * (teams.weights / sizes).repeat_interleave(sizes)).sum() / len(sizes)


def reward(step: FeaturePass) -> Tensor:
    """Squared error of phi . w against the reward (Barreto et al. 2017)."""
    return ((step.predicted - step.wanted).square() * step.teams.weights).mean()


def sparsity(step: FeaturePass) -> Tensor:
    """The L1 size of phi (Tibshirani 1996), which silences what no reward needs."""
    return (step.phi.abs().sum(1) * step.teams.weights).mean()


_LOSSES = {
    "inverse": Loss(inverse, lambda step: step.config.features.inverse_weight),
    "reward": Loss(reward, lambda step: step.config.features.reward_weight),
    "sparsity": Loss(sparsity, lambda step: step.config.features.sparsity_weight),
}
FEATURES = Objective(rewarded_steps, FeaturePass, _LOSSES)
TUNED_FEATURES = Objective(labelled_steps, FeaturePass, {f"feature_{name}": loss for name, loss in _LOSSES.items()})
