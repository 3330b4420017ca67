"""Learned reward features. Axes: B team steps, N agents (padded), D features."""

import torch
from torch import Tensor, nn

from lzero_marl.config import PolicyConfig
from lzero_marl.model.heads import ActionEmbedding
from lzero_marl.model.operations import pad_teams
from lzero_marl.model.pictures import stock_encoder
from lzero_marl.model.units import Units
from lzero_marl.tasks import Spec


class FeatureModel(nn.Module):
    """Each agent's phi from its observation and the next, mixed into the team's. It has an encoder of its own, so that
    training the policy does not move the features."""

    unit: Tensor

    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__()
        sizes, self.config = config.model, config.features
        self.encoder = stock_encoder(spec.entity_size, spec.pictures, sizes)
        self.units = Units(spec.entity_size, 1) if spec.standardised else nn.Identity()
        self.actions = ActionEmbedding(spec, sizes)
        self.trunk = nn.Sequential(
            nn.Linear(2 * sizes.latent_size, sizes.hidden_size),
            nn.LayerNorm(sizes.hidden_size),
            nn.ReLU(),
            nn.Linear(sizes.hidden_size, sizes.hidden_size),
            nn.ReLU(),
        )
        self.phi = nn.Linear(sizes.hidden_size, spec.num_features - 1)
        self.inverse = nn.Linear(sizes.hidden_size, sizes.action_size)
        if self.config.mixer == "attention":
            self.attention = nn.Linear(sizes.hidden_size, 1)
        self.w = nn.Parameter(torch.tensor(list(spec.task_weights.values()))[:, :-1].clone())  # a row per task
        self.register_buffer("unit", torch.ones(()))  # of phi: the largest reward in the pretraining data

    def forward(self, entities: Tensor, present: Tensor, agents: Tensor) -> tuple[Tensor, Tensor]:
        """The real agents' observations before and after [M, 2, E, ...] -> the team's phi [B, D] in units of `unit`,
        and the trunk's output [M, hidden]."""
        latents = self.encoder(self.units(entities.flatten(0, 1)), present.flatten(0, 1))
        hidden = self.trunk(latents.view(len(entities), -1))
        phi = pad_teams(self.phi(hidden), agents)
        if self.config.mixer == "attention":
            phi = phi * pad_teams(self.attention(hidden), agents).masked_fill(~agents[..., None], -1e9).softmax(1)
        return phi.sum(1), hidden

    def action_logits(self, hidden: Tensor, entities: Tensor, num_actions: int) -> Tensor:
        """Inverse dynamics: which action led from the one observation to the other. [M, A]."""
        table = self.actions(self.units(entities[:, 0]), num_actions)
        return (self.inverse(hidden)[:, None] @ table.transpose(-1, -2))[:, 0] * table.shape[-1] ** -0.5
