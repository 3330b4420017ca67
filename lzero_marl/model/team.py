"""The one model behind every planning policy: the backbone, dynamics and heads."""

import torch
from torch import Tensor, nn

from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone, Encoder
from lzero_marl.model.heads import Dynamics, JointRoot, Prediction
from lzero_marl.observation import Spec


class TeamModel(Backbone):
    """A root is one agent, with entities [B, E, F]; or for coordinated search a team, with entities [B, N, E, F]."""

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.dynamics = Dynamics(spec.num_features, config.model, prefix=config.efficient)
        self.prediction = Prediction(spec.num_features, config.model)
        if config.search.coordinated:
            self.joint = JointRoot(config.model)

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        return [self.dynamics.reward], [self.prediction.value]

    def parts(self, shape: tuple[int, ...]) -> int:
        """How many choices make up the action of a root whose entities have this shape."""
        return self.spec.action_parts * (shape[1] if len(shape) == 4 else 1)

    def root(
        self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int, encoder: Encoder | None = None
    ) -> tuple[Tensor, Tensor]:
        """The latent, and the table of action vectors."""
        if entities.ndim == 3:
            return self.encode(entities, present, z, encoder), self.actions(entities, num_actions)
        agents = present[:, :, 0]
        own = entities[agents], present[agents], z.repeat_interleave(agents.sum(1), 0)
        return self.joint(*self.root(*own, num_actions // agents.shape[1], encoder), agents)

    def unroll(self, latent: Tensor, vectors: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        """Plays action `vectors` [B, K, size]: latents, logits, psi and guard [B, K + 1, ...], and phi [B, K, D]."""
        latents, phis = [latent], []
        memory = latent.new_zeros(len(latent), self.dynamics.memory_size)
        for action in vectors.unbind(1):
            latent, memory, phi = self.dynamics(latents[-1], memory, action)
            latents.append(latent)
            phis.append(phi)
        stacked = torch.stack(latents, 1)
        return stacked, *self.prediction(stacked, table), torch.stack(phis, 1)


def chosen_vectors(table: Tensor, actions: Tensor) -> Tensor:
    """[A, size] or [B, A, size], [B, K] -> [B, K, size], as a product, whose gradient is reproducible on any device."""
    return nn.functional.one_hot(actions, table.shape[-2]).to(table) @ table
