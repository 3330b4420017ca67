"""The losses of every planning policy. Axes: B windows, K unrolled steps, A actions, D features, P parts of an action.

Each is a mean over windows and steps, in which a step with no target counts as zero.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.context import recalled_anew
from lzero_marl.learner.objectives.reanalyse import Targets, make_targets
from lzero_marl.model.team import TeamModel, unrolled_from_root


class MuZeroPass:
    """The model, unrolled along the played actions from each window's first observation."""

    def __init__(self, model: TeamModel, targets: Targets, config: PolicyConfig) -> None:
        self.model, self.targets, self.config = model, targets, config
        entities = recalled_anew(model, targets.entities, targets.present, targets.past)
        ahead = unrolled_from_root(model, entities, targets.present, targets.z, targets.actions)
        self.latents, self.logits, self.legality = ahead.latents, ahead.logits, ahead.legality
        self.psi, self.phi = self.team_mean(ahead.psi), self.team_mean(ahead.phi)
        self.weights = targets.weights[:, None, None] / targets.known.numel()  # [B, 1, 1], of each step in a mean
        self.known = targets.known[..., None] * self.weights  # [B, K + 1, 1] the same, and zero with no target
        self.parts = model.parts(targets.entities.shape)
        # Masked: otherwise an action that is seldom legal loses its prior everywhere, and is never tried.
        self.log_prior = self.log_softmax(self.logits + targets.illegal)

    def team_mean(self, own: Tensor) -> Tensor:
        """Only the team's mean has a target, so each agent learns its own share."""
        belongs, shares = self._teams
        return torch.tensordot(belongs, torch.tensordot(shares, own, 1), 1)

    @cached_property
    def _teams(self) -> tuple[Tensor, Tensor]:
        """Which team each root is in [B, teams], and its share of that team [teams, B]."""
        belongs = functional.one_hot(self.targets.team).float()
        return belongs, (belongs / belongs.sum(0)).T

    def log_softmax(self, logits: Tensor) -> Tensor:
        """Within each part of an action, and divided by their number."""
        return functional.log_softmax(logits.unflatten(2, (self.parts, -1)), 3).flatten(2) / self.parts

    @cached_property
    def entropy(self) -> Tensor:
        searched = self.targets.policy.sum(2, keepdim=True) * self.weights / self.parts
        return -(self.log_prior * (self.parts * self.log_prior).exp() * searched).sum()

    def values(self) -> Values:
        reward_scale, value_scale = self.model.scales()
        psi, phi = self.psi.detach(), self.phi.detach()
        q = phi[:, 0] * (reward_scale / value_scale) + self.config.discount * psi[:, 1]
        wanted, team = self.targets.psi[:, 0], self.targets.team
        first = torch.diff(team, prepend=team.new_tensor([-1])) > 0  # each team's first root
        team_weights = self.targets.weights @ self._teams[0]
        q_error = ((q - wanted)[first].abs().sum(1) * team_weights).mean()
        return Values(psi[first, 0], wanted[first], self.targets.z[first], q_error)


def policy(step: MuZeroPass) -> Tensor:
    """Cross-entropy with the search's improved policy (Schrittwieser et al. 2020; Danihelka et al. 2022)."""
    return -(step.log_prior * (step.targets.policy * step.weights)).sum()


def value(step: MuZeroPass) -> Tensor:
    """Squared error of the successor features (Barreto et al. 2017); with one feature, MuZero's value loss."""
    return ((step.psi - step.targets.psi).square() * step.known).sum()


def reward(step: MuZeroPass) -> Tensor:
    """Squared error of phi (Schrittwieser et al. 2020), or of the value prefix (Ye et al. 2021)."""
    return ((step.phi - step.targets.phi).square() * step.known[:, 1:]).sum()


def consistency(step: MuZeroPass) -> Tensor:
    """One less the cosine between each unrolled latent and the target encoder's (Ye et al. 2021)."""
    latents, wanted = step.latents[:, 1:], step.targets.latents  # at unit length, or zero with no target
    cosine = (latents * wanted).sum(2) / (torch.linalg.vector_norm(latents, dim=2) + 1e-8)
    return ((wanted.square().sum(2) - cosine) * step.weights[:, 0]).sum()


def behaviour(step: MuZeroPass) -> Tensor:
    """Advantage-weighted regression on the played actions (Peng et al. 2019)."""
    return -(step.log_prior * (step.targets.behaviour * step.weights)).sum()


def mask(step: MuZeroPass) -> Tensor:
    """The learned legality mask: with it, unmasked logits should give the masked prior, by KL divergence.

    It is ours. MuZero (Schrittwieser et al. 2020) has no mask below the root, and trains its policy unmasked.
    """
    wanted = step.log_prior.detach()
    unmasked = step.log_softmax(step.logits.detach() + step.legality)
    played = step.targets.behaviour.any(2, keepdim=True) * step.weights
    return ((wanted - unmasked) * (step.parts * wanted).exp() * played).sum()


def entropy(step: MuZeroPass) -> Tensor:
    """Minus the prior's entropy, so a bonus (Mnih et al. 2016)."""
    return -step.entropy


def critic(step: MuZeroPass) -> Tensor:
    """Squared error of psi with the global state's correction (Lowe et al. 2017). It moves no agent's network."""
    if step.targets.state is None:  # a dataset's steps, in rehearsal
        return step.psi.new_zeros(())
    correction = step.model.critic(step.latents[:, 0].detach(), step.model.state_encoder(step.targets.state))
    corrected = step.psi[:, 0].detach() + step.team_mean(correction)
    return ((corrected - step.targets.psi[:, 0]).square() * step.known[:, 0]).sum()


def imitation(step: MuZeroPass) -> Tensor:
    """Cross-entropy with a teacher's advice, in the states that the learner reaches (Ross et al. 2011)."""
    assert step.targets.advice is not None
    return -(step.log_prior * (step.targets.advice * step.weights)).sum()


IMITATION = Loss(imitation, lambda step: step.config.learn.imitation_weight)
CRITIC = Loss(critic, lambda step: step.config.learn.value_weight)
MUZERO = Objective(
    make_targets,
    MuZeroPass,
    {
        "policy": Loss(policy, lambda step: step.config.learn.policy_weight),
        "value": Loss(value, lambda step: step.config.learn.value_weight),
        "reward": Loss(reward, lambda step: step.config.learn.reward_weight),
        "consistency": Loss(consistency, lambda step: step.config.learn.consistency_weight),
        "behaviour": Loss(behaviour, lambda step: step.config.learn.behaviour_weight),
        "mask": Loss(mask),
        "entropy": Loss(entropy, lambda step: step.config.learn.entropy_weight),
    },
    statistics={"entropy": lambda step: step.entropy},
)
