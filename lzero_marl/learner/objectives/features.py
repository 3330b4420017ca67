"""Learning phi and each task's w: inverse dynamics, and the team's phi . w matching the reward."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.export import array
from lzero_marl.buffer import Batch, Replay
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.hilbert import HILBERT, HilbertPass
from lzero_marl.learner.objectives.teams import Teams, team_steps, tensor
from lzero_marl.model import Backbone
from lzero_marl.targets import fit_weights
from lzero_marl.utils.actions import split

MADE_UP_TASKS = 8  # on which the task encoder trains in each update
FIT_BATCHES = 16, 512  # their number and size, to which the w of reward-free features is fitted


class Rewarded(NamedTuple):
    teams: Teams
    reward: Tensor  # [B]
    w: Tensor | None  # [B, D], if it is fixed; else z is the task, one-hot


def rewarded_steps(batch: Batch, target: AnyPlanner, rng: np.random.Generator, train_iter: int) -> Rewarded:
    """From a pretraining buffer, whose one feature is the reward."""
    teams, window = team_steps(batch, 1, target.model.device)
    return Rewarded(teams, tensor(window.phi[:, 0, 0], target.model.device), None)


def labelled_steps(batch: Batch, target: AnyPlanner, rng: np.random.Generator, train_iter: int) -> Rewarded:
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
    mistakes = functional.cross_entropy(by_part, choices, reduction="none")
    if step.config.features.weigh_rare_actions:
        mistakes = mistakes * rarity(choices)
    return (mistakes.view(-1, parts).mean(1) * (teams.weights / sizes).repeat_interleave(sizes)).sum() / len(sizes)


def rarity(choices: Tensor) -> Tensor:
    """Weights with a mean of 1, under which every action in the batch counts the same."""
    weights = 1 / torch.bincount(choices)[choices]
    return weights / weights.mean()


def reward(step: FeaturePass) -> Tensor:
    """Squared error of phi . w against the reward (Barreto et al. 2017)."""
    return ((step.predicted - step.wanted).square() * step.teams.weights).mean()


def sparsity(step: FeaturePass) -> Tensor:
    """The L1 size of phi (Tibshirani 1996), which silences what no reward needs."""
    return (step.phi.abs().sum(1) * step.teams.weights).mean()


def task_inference(step: FeaturePass | HilbertPass) -> Tensor:
    """The share of a made-up reward that the task encoder's w leaves unexplained, as in a neural process (Garnelo et
    al. 2018). A dataset has too few rewards to learn from, so these are phi . w for random w. It does not move phi."""
    features, teams, phi = step.model.features, step.teams, step.phi.detach()
    sizes = teams.agents.sum(1)
    first_agents = sizes.cumsum(0) - sizes
    rewards = torch.randn(MADE_UP_TASKS, phi.shape[1]).to(phi.device) @ phi.T
    entities, present = features.units(teams.entities[first_agents, 0]), teams.present[first_agents, 0]
    w = features.task_encoder(entities, present, phi, rewards)
    return ((w @ phi.T - rewards).square().mean(1) / (rewards.square().mean(1) + 1e-8)).mean()


_LOSSES = {
    "inverse": Loss(inverse, lambda step: step.config.features.inverse_weight),
    "reward": Loss(reward, lambda step: step.config.features.reward_weight),
    "sparsity": Loss(sparsity, lambda step: step.config.features.sparsity_weight),
}
FEATURES = Objective(rewarded_steps, FeaturePass, _LOSSES)
TUNED_FEATURES = Objective(labelled_steps, FeaturePass, {f"feature_{name}": loss for name, loss in _LOSSES.items()})


def pretraining_objective(config: PolicyConfig) -> Objective:
    objective = HILBERT if config.features.kind == "hilbert" else FEATURES
    if config.features.task_encoder:
        return replace(objective, losses={**objective.losses, "task_inference": Loss(task_inference)})
    return objective


@torch.no_grad()
def fitted_weights(model: Backbone, buffer: Replay, ridge: float, rng: np.random.Generator) -> np.ndarray:
    """Each task's w [tasks, D] by least squares, from a pretraining buffer."""
    batches = []
    for rows in rng.choice(buffer.drawable(), FIT_BATCHES):
        teams, window = team_steps(Batch(buffer, rows, np.ones(len(rows), np.float32)), 1, model.device)
        phi, _ = model.features(teams.entities, teams.present, teams.agents)
        batches.append((array(phi), window.phi[:, 0, 0], window.z > 0))
    features, rewards, is_task = (np.concatenate(column) for column in zip(*batches, strict=True))
    nothing = np.zeros(model.features.count)
    return np.array([fit_weights(features[own], rewards[own], nothing, ridge) for own in is_task.T])
