"""The one model behind every policy. All agents share it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lzero_marl.config import PolicyConfig
from lzero_marl.model.encoder import EntityEncoder
from lzero_marl.model.heads import ActionEmbedding, Dynamics, Prediction
from lzero_marl.observation import Spec

Encoder = Callable[[Tensor, Tensor], Tensor]


class TeamModel(nn.Module):
    """Encoder, dynamics and heads. A scalar model is the case of one feature, with z = [1]."""

    magnitudes: Tensor  # the largest reward and return so far; 0 until there is one

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__()
        self.spec = spec
        self.columns = spec.entity_size + spec.num_features  # of a row that the encoder gets
        self.encoder: nn.Module = EntityEncoder(self.columns, config.model)
        self.actions = ActionEmbedding(spec, config.model)
        self.dynamics = Dynamics(spec.num_features, config.model, prefix=config.efficient)
        self.prediction = Prediction(spec.num_features, config.model)
        self.register_buffer("magnitudes", torch.zeros(2, dtype=torch.float64))

    @property
    def device(self) -> torch.device:
        return self.magnitudes.device

    def scales(self) -> tuple[float, float]:
        """The units of the reward head and of the value head."""
        reward, value = self.magnitudes.tolist()
        return reward or 1.0, value or 1.0

    @torch.no_grad()
    def widen_scales(self, reward: float, value: float) -> None:
        """Grows the units to these, and shrinks the heads to match, so that no prediction changes."""
        for i, (head, new) in enumerate([(self.dynamics.reward, reward), (self.prediction.value, value)]):
            old = float(self.magnitudes[i])
            if new > old:
                head.weight.mul_(old / new)
                head.bias.mul_(old / new)
                self.magnitudes[i] = new

    def encode(self, entities: Tensor, present: Tensor, z: Tensor, encoder: Encoder | None = None) -> Tensor:
        """The latent [B, latent]. Every entity row carries z [B, D], so that attention can pick entities by it."""
        rows = torch.cat([entities, z[:, None].expand(-1, entities.shape[1], -1)], 2)
        return (self.encoder if encoder is None else encoder)(rows, present)

    def unroll(self, latent: Tensor, table: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Plays `actions` [B, K] in the model: latents, logits and psi [B, K + 1, ...], and phi [B, K, D]."""
        latents, phis = [latent], []
        memory = latent.new_zeros(len(latent), self.dynamics.memory_size)
        for action in chosen_vectors(table, actions).unbind(1):
            latent, memory, phi = self.dynamics(latents[-1], memory, action)
            latents.append(latent)
            phis.append(phi)
        stacked = torch.stack(latents, 1)
        logits, psi = self.prediction(stacked, table)
        return stacked, logits, psi, torch.stack(phis, 1)


def chosen_vectors(table: Tensor, actions: Tensor) -> Tensor:
    """[A, size] or [B, A, size], [B, K] -> [B, K, size]. A product, whose gradient is reproducible on any device."""
    return nn.functional.one_hot(actions, table.shape[-2]).to(table.dtype) @ table
