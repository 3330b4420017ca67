"""The baselines' losses: n-step Q-learning through a mixer, with CQL and cloning. Axes: B team steps, M real agents."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.agent.greedy import GreedyPolicy
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.context import recalled_anew
from lzero_marl.learner.objectives.novelty import rewards_with_novelty
from lzero_marl.learner.objectives.teams import Teams, team_steps, tensor
from lzero_marl.model import ValueModel


class QTargets(NamedTuple):
    teams: Teams
    psi: Tensor  # [B, 1, D], or with no mixer [B, N, D]; in units of the value scale
    w: Tensor  # [M, D]
    cloning: bool


def greedy(psi: Tensor, w: Tensor, legal: Tensor) -> Tensor:
    return (psi * w[:, None]).sum(2).masked_fill(~legal, -torch.inf).argmax(1)


def _state(teams: Teams, step: int) -> list[Tensor]:
    """As further arguments of `mix`, which a user's model may not take."""
    return [] if teams.state is None else [teams.state[:, step]]


@torch.no_grad()
def n_step_targets(batch: Batch, target: GreedyPolicy, rng: np.random.Generator, train_iter: int) -> QTargets:
    model, config, n = target.model, target.config, target.config.q.steps
    teams, window = team_steps(batch, n, model.device, target)
    sizes = teams.agents.sum(1)
    z, w = (tensor(v, model.device).repeat_interleave(sizes, 0) for v in (window.z, model.reward_weights(window.z)))
    values = target.action_values(teams.entities[:, 1], teams.present[:, 1], z, teams.legal.shape[2])
    best = greedy(values.psi, w, teams.legal[:, 1])
    later = model.mix(values, best, best, teams.agents, *_state(teams, 1))
    acted, ended = np.arange(n) < window.steps[:, None], window.terminated & (window.steps <= n)
    rewards = rewards_with_novelty(window, target)[:, :n] * acted[..., None]
    discount = config.discount ** np.minimum(window.steps, n)
    absorbed = np.outer(discount * ended, model.value_centre())
    gathered = (np.einsum("btd,t->bd", rewards, config.discount ** np.arange(n)) - absorbed) / model.scales()[1]
    now, scale = (tensor(values.astype(np.float32), model.device) for values in (gathered, discount * ~ended))
    cloning = config.clones or train_iter < config.q.cloning_iters
    return QTargets(teams=teams, psi=now[:, None] + scale[:, None, None] * later, w=w, cloning=cloning)


class QPass:
    """Each agent's action values, and the team's value of the actions that it took."""

    def __init__(self, model: ValueModel, targets: QTargets, config: PolicyConfig) -> None:
        self.model, self.targets, self.config = model, targets, config
        teams, sizes = targets.teams, targets.teams.agents.sum(1)
        legal, z = teams.legal[:, 0], teams.z.repeat_interleave(sizes, 0)
        entities = recalled_anew(model, teams.entities[:, 0], teams.present[:, 0], teams.past)
        own = model.action_values(entities, teams.present[:, 0], z, legal.shape[1])
        self.psi, self.latents = own.psi, own.latent  # [M, A, D] and [M, latent]
        best = greedy(own.psi.detach(), targets.w, legal)
        self.team_psi = model.mix(own, teams.actions, best, teams.agents, *_state(teams, 0))
        self.weights = teams.agents / sizes[:, None] * teams.weights[:, None] / len(sizes)  # [B, N], in a mean
        logits = ((own.psi * targets.w[:, None]).sum(2) * model.logit_scale).masked_fill(~legal, -1e9)
        # The log-sum-exp of Q / temperature, less that of the action taken.
        self.gap = (
            functional.cross_entropy(logits, teams.actions, reduction="none") * self.weights[teams.agents]
        ).sum()
        self.factor = model.log_multiplier.clamp(-10, 10).exp()  # by which the Lagrangian form has moved CQL's weight
        self.multiplier = config.learn.loss_weights.get("cql", config.q.cql_weight) * self.factor

    def values(self) -> Values:
        predicted = self.team_psi[:, 0].detach()
        wanted = predicted if self.config.clones else self.targets.psi[:, 0]  # a clone has no value to miss
        return Values(predicted, wanted, self.targets.teams.z)


def value(step: QPass) -> Tensor:
    """Squared n-step TD error of the mixed value (Sunehag et al. 2018; Rashid et al. 2018; Wang et al. 2021)."""
    return ((step.team_psi - step.targets.psi).square().sum(2) * step.weights).sum()


def cql(step: QPass) -> Tensor:
    """Conservative Q-learning's term (Kumar et al. 2020)."""
    return step.gap


def cloning(step: QPass) -> Tensor:
    """Behaviour cloning (Pomerleau 1988) on the logits of Q, which is the same cross-entropy."""
    return step.gap


def lagrange(step: QPass) -> Tensor:
    """Always zero. Its gradient raises CQL's weight while the gap is above its target (Kumar et al. 2020)."""
    return (step.multiplier.detach() - step.multiplier) * (step.gap.detach() - (step.config.q.cql_target or 0.0))


def _learns_values(step: QPass) -> float:
    return 0.0 if step.targets.cloning else 1.0


Q_LEARNING = Objective(
    n_step_targets,
    QPass,
    {
        "value": Loss(value, lambda step: step.config.learn.value_weight, _learns_values),
        "cql": Loss(cql, lambda step: step.config.q.cql_weight, lambda step: _learns_values(step) * step.factor.item()),
        "cloning": Loss(cloning, gate=lambda step: 1 - _learns_values(step)),
        "lagrange": Loss(lagrange, gate=lambda step: 0.0 if step.config.q.cql_target is None else _learns_values(step)),
    },
    statistics={"behaviour_loss": lambda step: step.gap, "cql_weight": lambda step: step.multiplier},
)
