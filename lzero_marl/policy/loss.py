"""The one loss of every policy."""

import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.model import TeamModel
from lzero_marl.policy.reanalyse import Targets

PARTS = ("policy_loss", "value_loss", "reward_loss", "consistency_loss")


def unrolled_loss(model: TeamModel, targets: Targets, config: PolicyConfig) -> tuple[Tensor, Tensor, Tensor]:
    """The weighted total, the unweighted `PARTS`, and psi at the first step [B, D].

    Each part is a mean over windows and steps, in which a step with no target counts as zero.
    """
    latents, logits, psi, phi = model.unroll(
        targets.entities, targets.present, targets.z, targets.actions, targets.policy.shape[2]
    )
    weights = targets.weights[:, None, None] / targets.known.numel()
    known = targets.known[..., None] * weights
    # Masked: otherwise an action that is seldom legal loses its prior everywhere, and is never tried.
    policy = -(functional.log_softmax(logits + targets.illegal, 2) * (targets.policy * weights)).sum()
    value = ((psi - targets.psi).square() * known).sum()
    reward = ((phi - targets.phi).square() * known[:, :-1]).sum()
    consistency = torch.zeros_like(value)
    if config.consistency_weight:
        unrolled = latents[:, 1:]
        cosine = (unrolled * targets.latents).sum(2) / (torch.linalg.vector_norm(unrolled, dim=2) + 1e-8)
        consistency = ((targets.latents.square().sum(2) - cosine) * weights[:, 0]).sum()
    parts, learn = torch.stack([policy, value, reward, consistency]), config.learn
    shares = parts.new_tensor([learn.policy_weight, learn.value_weight, learn.reward_weight, config.consistency_weight])
    return parts @ shares, parts.detach(), psi[:, 0].detach()
