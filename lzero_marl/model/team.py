"""The one model behind every planning policy: the backbone, dynamics and heads."""

import torch
from torch import Tensor, nn

from lzero_marl.actions import marks
from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.heads import Dynamics, Prediction
from lzero_marl.observation import Spec


class TeamModel(Backbone):
    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.dynamics = Dynamics(spec.num_features, config.model, prefix=config.efficient)
        self.prediction = Prediction(spec.num_features, config.model)

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        return [self.dynamics.reward], [self.prediction.value]

    def unroll(self, latent: Tensor, table: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Plays `actions` [B, K] in the model: latents, logits and psi [B, K + 1, ...], and phi [B, K, D]."""
        latents, phis = [latent], []
        memory = latent.new_zeros(len(latent), self.dynamics.memory_size)
        for action in chosen_vectors(table, actions, self.spec.action_parts).unbind(1):
            latent, memory, phi = self.dynamics(latents[-1], memory, action)
            latents.append(latent)
            phis.append(phi)
        stacked = torch.stack(latents, 1)
        logits, psi = self.prediction(stacked, table)
        return stacked, logits, psi, torch.stack(phis, 1)


def chosen_vectors(table: Tensor, actions: Tensor, parts: int = 1) -> Tensor:
    """[A, size] or [B, A, size], [B, K] -> [B, K, size], summed over an action's parts.

    It is a product, whose gradient is reproducible on any device.
    """
    return torch.from_numpy(marks(actions.cpu().numpy(), table.shape[-2], parts)).to(table) @ table
