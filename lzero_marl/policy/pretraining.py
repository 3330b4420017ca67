"""Learning phi and each task's w: inverse dynamics, and the team's phi . w matching the reward."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.model import Actor, Backbone
from lzero_marl.model.backbone import Encoder
from lzero_marl.policy.objectives import Loss, Objective
from lzero_marl.policy.teams import Teams, team_steps, tensor


class Rewarded(NamedTuple):
    teams: Teams
    reward: Tensor  # [B]
    w: Tensor | None  # [B, D], if it is fixed; else z is the task, one-hot


def rewarded_steps(batch: Batch, target: Actor, rng: np.random.Generator, train_iter: int) -> Rewarded:
    """From a pretraining buffer, whose one feature is the reward."""
    teams, window = team_steps(batch, 1, target.model.device)
    return Rewarded(teams, tensor(window.phi[:, 0, 0], target.model.device), None)


def labelled_steps(batch: Batch, device: torch.device) -> Rewarded:
    """From a fine-tuning buffer, whose last feature is what phi . w leaves of the reward."""
    teams, window = team_steps(batch, 1, device)
    reward = (window.phi[:, 0] * window.z).sum(1) + window.phi[:, 0, -1]
    return Rewarded(teams, tensor(reward, device), teams.z[:, :-1])


def feature_loss(model: Backbone, targets: Rewarded, config: PolicyConfig, encoder: Encoder | None = None) -> Loss:
    features, teams, options = model.features, targets.teams, config.features
    phi, hidden = features(teams.entities, teams.present, teams.agents, encoder)
    w = teams.z @ features.w if targets.w is None else targets.w
    predicted, wanted = (phi * w).sum(1), targets.reward / features.unit
    logits = features.action_logits(hidden, teams.entities, teams.legal.shape[2]).masked_fill(~teams.legal[:, 0], -1e9)
    sizes = teams.agents.sum(1)
    mistakes = functional.cross_entropy(logits, teams.actions, reduction="none")
    inverse = (mistakes * (teams.weights / sizes).repeat_interleave(sizes)).sum() / len(sizes)
    reward = ((predicted - wanted).square() * teams.weights).mean()
    parts = torch.stack([inverse, reward, (phi.abs().sum(1) * teams.weights).mean()])
    total = parts @ parts.new_tensor([options.inverse_weight, options.reward_weight, options.sparsity_weight])
    predicted, wanted = (x.detach()[:, None] * features.unit / model.scales()[1] for x in (predicted, wanted))
    return Loss(total, parts.detach(), predicted, wanted, torch.ones_like(wanted))


PRETRAINING = Objective(("inverse_loss", "reward_loss", "sparsity_loss"), rewarded_steps, feature_loss)
