"""Hilbert features (Park et al. 2024), which need no reward. Axes: B team steps, M real agents, D features.

An embedding f is trained so that -|f(s) - f(g)| is the value of reaching the goal g, at a cost of 1 a step.
No step starts from a terminal state, so each is taken to lead to itself. Otherwise nothing would tell one ending from
another, and they would all get the same f.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.teams import Teams, team_steps, tensor
from lzero_marl.model import Backbone

EXPECTILE, RANDOM_GOALS = 0.9, 0.375  # the other goals are from later in the same episode


class Goals(NamedTuple):
    teams: Teams
    entities: Tensor  # [M, 3, E, F] before and after the step, and later in its episode
    present: Tensor  # [M, 3, E]
    goal: Tensor  # [B] the team step whose later state is the goal
    wanted: Tensor  # [B, 2] each twin's target, before the step and, if it terminates, after it
    weights: Tensor  # [B, 2] of those two losses


def goal_values(states: Tensor, goal: Tensor) -> Tensor:
    """f [B, 3, twins, D] -> each twin's value before and after the step [B, 2, twins]."""
    return -((states[:, :2] - states[goal, 2:]).square().sum(3) + 1e-6).sqrt()


def goal_targets(batch: Batch, target: AnyPlanner, rng: np.random.Generator, train_iter: int) -> Goals:
    """One-step targets, weighted so that a value follows the better steps in the data (Kostrikov et al. 2022)."""
    device, discount, count = target.model.device, target.config.discount, len(batch.rows)
    teams, window = team_steps(batch, 1, device)
    ahead = np.minimum(rng.geometric(max(1 - discount, 1e-3), count), window.steps)
    rows, agents = batch.buffer.teammates(batch.rows)
    later = batch.buffer.window(batch.buffer.later(rows, ahead[:, None])[agents], 0)
    entities = torch.cat([teams.entities, tensor(later.entities, device)], 1)
    present = torch.cat([teams.present, tensor(later.present, device)], 1)
    is_random = rng.random(count) < RANDOM_GOALS
    goal = tensor(np.where(is_random, rng.integers(count, size=count), np.arange(count)), device)

    before, after = goal_values(target.model.features.embed(entities, present, teams.agents), goal).unbind(1)
    advantage = discount * after.amin(1) - 1 - before.mean(1)
    terminates = tensor(window.terminated & (window.steps == 1), device)
    weights = torch.stack([torch.where(advantage >= 0, EXPECTILE, 1 - EXPECTILE), terminates * (1 - EXPECTILE)], 1)
    return Goals(teams, entities, present, goal, discount * after - 1, weights * teams.weights[:, None])


class HilbertPass:
    def __init__(self, model: Backbone, targets: Goals, config: PolicyConfig) -> None:
        self.model, self.targets, self.teams, self.config = model, targets, targets.teams, config
        states = model.features.embed(targets.entities, targets.present, targets.teams.agents)
        self.predicted = goal_values(states, targets.goal)
        self.phi = states[:, 1, 0] - states[:, 0, 0]

    def values(self) -> Values:
        predicted, wanted = self.predicted.detach()[:, 0, :1], self.targets.wanted[:, :1]
        return Values(predicted, wanted, torch.ones_like(wanted))


def distance(step: HilbertPass) -> Tensor:
    """The expectile loss on both twins' values of the goal (Park et al. 2024)."""
    errors = (step.predicted - step.targets.wanted[:, None]).square().sum(2)
    return (errors * step.targets.weights).sum(1).mean()


HILBERT = Objective(goal_targets, HilbertPass, {"distance": Loss(distance)})
