"""The one loss of every planning policy."""

import torch
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.model import TeamModel
from lzero_marl.model.backbone import Encoder
from lzero_marl.policy.objectives import Loss, Objective
from lzero_marl.policy.reanalyse import Targets, make_targets

PARTS = ("policy_loss", "value_loss", "reward_loss", "consistency_loss", "behaviour_loss", "mask_loss", "entropy")


def unrolled_loss(model: TeamModel, targets: Targets, config: PolicyConfig, encoder: Encoder | None = None) -> Loss:
    """Each part is a mean over windows and steps, in which a step with no target counts as zero."""
    latent, table = model.root(targets.entities, targets.present, targets.z, targets.policy.shape[2], encoder)
    latents, logits, psi, guard, phi = model.unroll(latent, targets.actions @ table, table)
    weights = targets.weights[:, None, None] / targets.known.numel()
    known = targets.known[..., None] * weights
    # Masked: otherwise an action that is seldom legal loses its prior everywhere, and is never tried.
    P = model.parts(targets.entities.shape)  # each has a softmax of its own
    log_prior = functional.log_softmax((logits + targets.illegal).unflatten(2, (P, -1)), 3).flatten(2) / P
    policy = -(log_prior * (targets.policy * weights)).sum()
    behaviour = -(log_prior * (targets.behaviour * weights)).sum()
    stepped = targets.behaviour.any(2, keepdim=True) * weights
    entropy = -(log_prior * (P * log_prior).exp() * (targets.policy.sum(2, keepdim=True) * weights / P)).sum()
    # Logits plus guard, with no mask, should give the prior that the logits give with one.
    guarded = functional.log_softmax((logits.detach() + guard).unflatten(2, (P, -1)), 3).flatten(2) / P
    mask = ((log_prior.detach() - guarded) * (P * log_prior.detach()).exp() * stepped).sum()
    value = ((psi - targets.psi).square() * known).sum()
    reward = ((phi - targets.phi).square() * known[:, 1:]).sum()
    consistency = torch.zeros_like(value)
    if config.consistency_weight:
        unrolled = latents[:, 1:]
        cosine = (unrolled * targets.latents).sum(2) / (torch.linalg.vector_norm(unrolled, dim=2) + 1e-8)
        consistency = ((targets.latents.square().sum(2) - cosine) * weights[:, 0]).sum()
    parts, learn = torch.stack([policy, value, reward, consistency, behaviour, mask, entropy]), config.learn
    shares = parts.new_tensor(
        [
            learn.policy_weight,
            learn.value_weight,
            learn.reward_weight,
            config.consistency_weight,
            learn.behaviour_weight,
            1.0,
            -learn.entropy_weight,
        ]
    )
    reward_scale, value_scale = model.scales()
    q = phi[:, 0].detach() * (reward_scale / value_scale) + config.discount * psi[:, 1].detach()
    return Loss(parts @ shares, parts.detach(), psi[:, 0].detach(), targets.psi[:, 0], targets.z, q)


PLANNING = Objective(PARTS, make_targets, unrolled_loss)
