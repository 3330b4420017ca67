"""What the planner's model and the baselines' share: the encoder, the actions, the scales and learned features."""

import copy
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig, PolicyConfig
from lzero_marl.errors import UserError
from lzero_marl.model.aids import Novelty, StateEncoder
from lzero_marl.model.features import FeatureModel
from lzero_marl.model.heads import ActionEmbedding
from lzero_marl.model.kinds import UNSHARED
from lzero_marl.model.operations import encoded
from lzero_marl.model.pictures import stock_encoder
from lzero_marl.model.recurrence import Recurrence
from lzero_marl.model.units import Units
from lzero_marl.tasks import Spec
from lzero_marl.utils import user_code
from lzero_marl.utils.contracts import check_outputs, name_of


def _encoder(columns: int, spec: Spec, config: ModelConfig) -> nn.Module:
    if config.encoder is None:
        return stock_encoder(columns, spec, config)
    encoder = user_code.resolve_function(config.encoder, "policy.model.encoder")(columns, config.latent_size)
    if not isinstance(encoder, nn.Module):
        raise UserError(f"policy.model.encoder must make a torch module, not a {type(encoder).__name__}.")
    return encoder


class Backbone(nn.Module):
    """All agents share it. A scalar model is the case of one feature, with z = [1].

    The entity rows that it takes end in their context: any recurrent state, and then any kind of the agent.
    """

    magnitudes: Tensor  # the units of rewards and of values; 0 until there are any
    q_error: Tensor  # in planning, a running mean of Q's error times the team's size, in units of the value scale
    greedy: Tensor  # as in `Spec`, but by the latest evaluation
    residual_weight: Tensor  # with learned features, the weight of the last one, reward - phi . w

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__()
        self.spec, self.latent_size = spec, config.model.latent_size
        self.action_size, self.plans_jointly = config.model.action_size, config.search.coordinated
        self.recurrent_size = config.model.recurrent_size if config.model.recurrent else 0
        self.columns = spec.entity_size + self.recurrent_size + spec.num_features  # of a row that the encoder gets
        self.encoder: nn.Module = _encoder(self.columns, spec, config.model)
        self.actions = ActionEmbedding(spec, config.model)
        self.register_buffer("magnitudes", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("q_error", torch.tensor(0.1))
        self.register_buffer("greedy", torch.tensor(spec.greedy), persistent=False)
        self.units = Units(spec.entity_size, spec.num_features, spec.log_columns, spec.linear_range)
        if spec.learned:
            self.features = FeatureModel(spec, config)
            self.register_buffer("residual_weight", torch.zeros(()))
        if self.recurrent_size:
            self.recurrence = Recurrence(spec, self.recurrent_size)
        if spec.state_size:
            self.state_encoder = StateEncoder(spec, config.model)
        if config.learn.novelty_weight:
            self.novelty = Novelty(spec)

    def of_each_kind(self) -> list[Self]:
        """For each kind of agent, a view with that kind's parts alone. With shared weights, just the model."""
        views = [copy.copy(self) for _ in self.spec.kinds]
        for kind, view in enumerate(views):
            own = {name: part[kind] for name, part in self.named_children() if name in UNSHARED}  # type: ignore[index]
            view._modules, view.spec = self._modules | own, replace(self.spec, kinds=[])
        return views or [self]

    @property
    def device(self) -> torch.device:
        return self.magnitudes.device

    @property
    def plays_greedily(self) -> bool:
        return bool(self.greedy)

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        """The layers whose outputs are in units of the reward scale, and of the value scale."""
        raise NotImplementedError

    def all_scaled_heads(self) -> list[list[nn.Module]]:
        """Those of every kind of agent, each once."""
        each = [own.scaled_heads() for own in self.of_each_kind()]
        return [
            list(dict.fromkeys(head for heads in of_scale for head in heads)) for of_scale in zip(*each, strict=True)
        ]

    def scales(self) -> tuple[float, float]:
        reward, value = self.magnitudes.tolist()
        return reward or 1.0, value or 1.0

    @torch.no_grad()
    def set_scales(self, reward: float, value: float) -> None:
        """Takes these units, unless one is 0, and scales the heads to match, so that no prediction changes."""
        before, had_values = self.scales()[1], bool(self.magnitudes[1])
        for i, (heads, new) in enumerate(zip(self.all_scaled_heads(), (reward, value), strict=True)):
            old = float(self.magnitudes[i])
            if new and new != old:
                for parameter in (parameter for head in heads for parameter in head.parameters()):
                    parameter.mul_(old / new)
                self.magnitudes[i] = new
        self.q_error *= before / self.scales()[1] if had_values else 1.0

    def value_centre(self) -> np.ndarray:
        """[D]: what the predicted psi lacks of the real one."""
        return self.units.value_centre.cpu().numpy()

    def inputs(self, entities: Tensor) -> Tensor:
        """Entity rows as the encoder and the action embedding take them."""
        if entities.shape[-1] == (size := self.spec.entity_size):
            return self.units(entities)
        recalled = self.spec.memory_gain * nn.functional.layer_norm(entities[..., :1, size:], [self.recurrent_size])
        return torch.cat([self.inputs(entities[..., :size].detach()), recalled.expand(*entities.shape[:-1], -1)], -1)

    def task_inputs(self, z: Tensor) -> Tensor:
        """z [B, D] as the encoder takes it."""
        return nn.functional.normalize(z, dim=1) if self.spec.follows_any_z else z

    def reward_weights(self, w: np.ndarray) -> np.ndarray:
        """w [B, D] scaled to a largest weight of 1, after the residual feature has been given its present weight."""
        unit = np.maximum(np.abs(w).max(1, keepdims=True), 1e-12)
        if self.spec.learned:
            w = np.concatenate([w[:, :-1], np.full_like(unit, float(self.residual_weight))], 1)
        return w / unit

    def encode(self, entities: Tensor, present: Tensor, z: Tensor) -> Tensor:
        """The latent [B, latent]. Every entity row carries z [B, D], so that attention can pick entities by it."""
        rows = torch.cat([entities, z[:, None].expand(-1, entities.shape[1], -1)], 2)
        latent = encoded(self.encoder, rows, present)
        check_outputs("encoder", self.encoder, latent, latents=(len(rows), self.latent_size))
        return latent

    def embed(self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int) -> tuple[Tensor, Tensor]:
        """Each agent's latent, and the table of action vectors: [A, size], or [B, A, size] if any is targeted."""
        entities = self.inputs(entities)
        latent = self.encode(entities, present, self.task_inputs(z))
        check_outputs("model's encode", self, latent, latents=(len(entities), self.latent_size))
        table = self.actions(entities[..., : self.spec.entity_size], num_actions)
        rows = (len(entities), num_actions) if table.ndim == 3 else (num_actions,)
        check_outputs("action embedding", self.actions, table, vectors=(*rows, self.action_size))
        return latent, table

    def output_layer(self, part: str, name: str) -> nn.Module:
        """A layer whose weights `set_scales` multiplies, which a part of the user's must have too."""
        owner = getattr(self, part)
        if not isinstance(layer := getattr(owner, name, None), nn.Module):
            raise UserError(
                f"The {part} ({name_of(owner)}) must have its linear output layer as `self.{name}`, which is "
                "rescaled when larger rewards turn up."
            )
        return layer
