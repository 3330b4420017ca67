"""A bonus for novel observations. It is added to a batch's rewards, so no stored or reported return holds it.

Axes: B windows, T steps, D features.
"""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.export import array
from lzero_marl.buffer import Batch, Record
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model import Backbone
from lzero_marl.targets import unit_reward

ERROR_RATE = 0.05  # of the running mean of the predictor's error


def as_features(bonus: np.ndarray, window: Record, model: Backbone) -> np.ndarray:
    """A bonus [B, T + 1] for each observation, in units of the reward scale, as phi [B, T + 1, D] of the step that
    leads there."""
    earned = np.zeros_like(bonus)
    earned[:, :-1] = bonus[:, 1:] * (np.arange(bonus.shape[1] - 1) < window.steps[:, None])
    return (model.scales()[0] * earned[..., None] * unit_reward(window.z)[:, None]).astype(np.float32)


def rewards_with_novelty(window: Record, target: AnyPlanner) -> np.ndarray:
    """phi [B, T + 1, D] as the model predicts it."""
    model, config = target.model, target.config
    rewards = model.units.rewards(window.phi, np.arange(window.phi.shape[1]) < window.steps[:, None], config.discount)
    if not config.learn.novelty_weight:
        return rewards
    entities, present = (tensor(column, model.device) for column in (window.entities, window.present))
    bonus = config.learn.novelty_weight * array(model.novelty.bonus(model.inputs(entities), present))
    return rewards + as_features(bonus, window, model)


class Visited(NamedTuple):
    entities: Tensor  # [B, 2, E, F] before and after a step
    present: Tensor


def visited_steps(batch: Batch, target: AnyPlanner, rng: np.random.Generator, train_iter: int) -> Visited:
    window = batch.buffer.window(batch.rows, 1)
    return Visited(*(tensor(column, target.model.device) for column in (window.entities, window.present)))


def predictor_error(model: Backbone, visited: Visited, config: PolicyConfig) -> Tensor:
    error = model.novelty(model.inputs(visited.entities), visited.present).mean()
    model.novelty.mean_error.lerp_(error.detach(), ERROR_RATE)
    return error


def distillation(error: Tensor) -> Tensor:
    """The predictor's squared error on the random network's outputs (Burda et al. 2019)."""
    return error


NOVELTY = Objective(visited_steps, predictor_error, {"novelty": Loss(distillation)})
