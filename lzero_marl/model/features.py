"""Learned reward features. Axes: B team steps, N agents (padded), M real agents, D features."""

import torch
from torch import Tensor, nn

from lzero_marl.config import PolicyConfig
from lzero_marl.model.heads import ActionEmbedding
from lzero_marl.model.operations import encoded, pad_teams
from lzero_marl.model.pictures import stock_encoder
from lzero_marl.model.task_encoder import TaskEncoder
from lzero_marl.model.units import Units
from lzero_marl.tasks import Spec


def _trunk(inputs: int, size: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, size), nn.LayerNorm(size), nn.ReLU(), nn.Linear(size, size), nn.ReLU())


class FeatureModel(nn.Module):
    """Each agent's phi from its observation and the next, mixed into the team's. It has an encoder of its own, so that
    training the policy does not move the features.

    Difference and Hilbert features are f(s') - f(s), for an embedding f of the team's state.
    """

    unit: Tensor

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__()
        sizes, self.config, self.kind = config.model, config.features, spec.feature_kind
        self.count = spec.num_features - 1
        self.encoder = stock_encoder(spec.entity_size, spec, sizes)
        self.units = Units(spec.entity_size, 1, spec.log_columns, spec.linear_range)
        self.actions = ActionEmbedding(spec, sizes)
        self.trunk = _trunk(2 * sizes.latent_size, sizes.hidden_size)
        twins = 2 if self.kind == "hilbert" else 1
        self.phi = nn.Linear(sizes.hidden_size, twins * self.count)
        self.inverse = nn.Linear(sizes.hidden_size, sizes.action_size)
        if self.config.mixer == "attention":
            self.attention = nn.Linear(sizes.hidden_size, 1)
        if self.kind != "transition":
            self.state_trunk = _trunk(sizes.latent_size, sizes.hidden_size)
        if spec.task_encoder:
            self.task_encoder = TaskEncoder(spec.entity_size, self.count)
        self.w = nn.Parameter(torch.tensor(list(spec.task_weights.values()))[:, :-1].clone())  # a row per task
        self.register_buffer("unit", torch.ones(()))  # of phi: the largest reward in the pretraining data

    def forward(self, entities: Tensor, present: Tensor, agents: Tensor) -> tuple[Tensor, Tensor]:
        """The real agents' observations before and after [M, 2, E, ...] -> the team's phi [B, D] in units of `unit`,
        and the trunk's output [M, hidden]."""
        latents = self._latents(entities, present)
        hidden = self.trunk(latents.flatten(1))
        if self.kind == "transition":
            return self._mixed(hidden, agents), hidden
        before, after = self._mixed(self.state_trunk(latents), agents)[..., : self.count].unbind(1)
        return after - before, hidden

    def embed(self, entities: Tensor, present: Tensor, agents: Tensor) -> Tensor:
        """T observations of each real agent [M, T, E, ...] -> f of the team's states [B, T, twins, D]."""
        return self._mixed(self.state_trunk(self._latents(entities, present)), agents).unflatten(2, (-1, self.count))

    def action_logits(self, hidden: Tensor, entities: Tensor, num_actions: int) -> Tensor:
        """Inverse dynamics: which action led from the one observation to the other. [M, A]."""
        table = self.actions(self.units(entities[:, 0]), num_actions)
        return (self.inverse(hidden)[:, None] @ table.transpose(-1, -2))[:, 0] * table.shape[-1] ** -0.5

    def _latents(self, entities: Tensor, present: Tensor) -> Tensor:
        rows = self.units(entities.flatten(0, 1))
        return encoded(self.encoder, rows, present.flatten(0, 1)).unflatten(0, present.shape[:2])

    def _mixed(self, hidden: Tensor, agents: Tensor) -> Tensor:
        """[M, ..., hidden] -> the team's outputs [B, ..., D]."""
        outputs = pad_teams(self.phi(hidden), agents)
        if self.config.mixer == "attention":
            scores = pad_teams(self.attention(hidden), agents)
            outputs = outputs * scores.index_put((~agents,), scores.new_tensor(-1e9)).softmax(1)
        return outputs.sum(1)
