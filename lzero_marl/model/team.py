"""The one model behind every planning policy: the backbone, dynamics and heads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from lzero_marl.config import PolicyConfig
from lzero_marl.model.aids import Critic
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.heads import Dynamics, JointRoot, Prediction
from lzero_marl.model.kinds import by_kind
from lzero_marl.tasks import Spec
from lzero_marl.utils.contracts import check_outputs


class TeamModel(Backbone):
    """A root is one agent, with entities [B, E, F]; or for coordinated search a team, with entities [B, N, E, F]."""

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.dynamics = Dynamics(spec.num_features, config.model, prefix=config.efficient)
        self.prediction = Prediction(spec.num_features, config.model)
        if config.search.coordinated:
            self.joint = JointRoot(config.model)
        if spec.state_size:
            self.critic = Critic(spec, config.model)

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        of_critic = [self.critic.value] if self.spec.state_size else []
        return [self.output_layer("dynamics", "reward")], [self.output_layer("prediction", "value"), *of_critic]

    @property
    def memory_size(self) -> int:
        return getattr(self.dynamics, "memory_size", 0)

    def parts(self, shape: tuple[int, ...]) -> int:
        """How many choices make up the action of a root whose entities have this shape."""
        return self.spec.action_parts * (shape[1] if len(shape) == 4 else 1)

    def root(self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int) -> tuple[Tensor, Tensor]:
        """The latent, and the table of action vectors."""
        if entities.ndim == 3:
            return self.embed(entities, present, z, num_actions)
        agents = present[:, :, 0]
        own = entities[agents], present[agents], z.repeat_interleave(agents.sum(1), 0)
        return self.joint(*self.embed(*own, num_actions // agents.shape[1]), agents)

    def step(self, latent: Tensor, memory: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The dynamics, checked."""
        outputs, B = self.dynamics(latent, memory, action), len(latent)
        shapes = {"latent": (B, self.latent_size), "memory": (B, self.memory_size), "phi": (B, self.spec.num_features)}
        check_outputs("dynamics", self.dynamics, outputs, **shapes)
        return outputs

    def predict(self, latents: Tensor, table: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prediction heads, checked."""
        outputs, (B, K, _), A = self.prediction(latents, table), latents.shape, table.shape[-2]
        shapes = {"logits": (B, K, A), "psi": (B, K, self.spec.num_features), "legality": (B, K, A)}
        check_outputs("prediction", self.prediction, outputs, **shapes)
        return outputs

    def unroll(self, latent: Tensor, vectors: Tensor, table: Tensor) -> tuple[Tensor, ...]:
        """Plays action `vectors` [B, K, size]: latents, logits, psi and legality [B, K + 1, ...], and phi [B, K, D]."""
        latents, phis = [latent], []
        memory = latent.new_zeros(len(latent), self.memory_size)
        for action in vectors.unbind(1):
            latent, memory, phi = self.step(latents[-1], memory, action)
            latents.append(latent)
            phis.append(phi)
        stacked = torch.stack(latents, 1)
        return stacked, *self.predict(stacked, table), torch.stack(phis, 1)


class Unrolled(NamedTuple):
    latents: Tensor  # [B, K + 1, latent]
    logits: Tensor  # [B, K + 1, A]
    psi: Tensor  # [B, K + 1, D], in units of the value scale
    legality: Tensor  # [B, K + 1, A]
    phi: Tensor  # [B, K, D], in units of the reward scale; for EfficientZero, the value prefix


def unrolled(model: TeamModel, latent: Tensor, vectors: Tensor, table: Tensor) -> Unrolled:
    """`model.unroll`, which may be the user's, checked and named."""
    outputs = model.unroll(latent, vectors, table)
    (B, K, _), A, D = vectors.shape, table.shape[-2], model.spec.num_features
    shapes = (B, K + 1, model.latent_size), (B, K + 1, A), (B, K + 1, D), (B, K + 1, A), (B, K, D)
    check_outputs("model's unroll", model, outputs, **dict(zip(Unrolled._fields, shapes, strict=True)))
    return Unrolled(*outputs)


def unrolled_from_root(model: TeamModel, entities: Tensor, present: Tensor, z: Tensor, actions: Tensor) -> Unrolled:
    """From observations, along `actions` [B, K, A], which have a 1 at each choice."""

    def unroll(own: TeamModel, entities: Tensor, present: Tensor, z: Tensor, actions: Tensor) -> Unrolled:
        latent, table = own.root(entities, present, z, actions.shape[2])
        return unrolled(own, latent, actions @ table, table)

    return Unrolled(*by_kind(model, unroll, entities, present, z, actions))


def chosen_vectors(table: Tensor, actions: Tensor) -> Tensor:
    """[A, size] or [B, A, size], [B, K] -> [B, K, size], as a product, whose gradient is reproducible on any device."""
    return nn.functional.one_hot(actions, table.shape[-2]).to(table) @ table
