"""MAPPO's model: a policy on the planner's encoder, and a centralised critic. Axes: M agents, B teams, A actions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.heads import zeroed
from lzero_marl.model.kinds import by_kind
from lzero_marl.model.operations import pad_teams
from lzero_marl.tasks import Spec


class PolicyHead(nn.Module):
    """A logit for each action: its vector's dot product with a query."""

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        sizes = config.model
        self.hidden, self.query = (
            nn.Linear(sizes.latent_size, sizes.hidden_size),
            zeroed(sizes.hidden_size, sizes.action_size),
        )
        self.scale = sizes.action_size**-0.5

    def forward(self, latent: Tensor, actions: Tensor) -> Tensor:
        """[M, latent], [A, size] or [M, A, size] -> [M, A]."""
        query = self.query(torch.relu(self.hidden(latent))) * self.scale
        return (query[:, None] @ actions.transpose(-1, -2))[:, 0]


class TeamCritic(nn.Module):
    """An agent's value, from its own latent and from what the whole team sees."""

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__()
        sizes = config.model
        self.hidden, self.value = nn.Linear(2 * sizes.latent_size, sizes.hidden_size), zeroed(sizes.hidden_size, 1)

    def forward(self, own: Tensor, shared: Tensor) -> Tensor:
        """[M, latent] each -> [M]."""
        return self.value(torch.relu(self.hidden(torch.cat([own, shared], 1))))[:, 0]


class ActorCritic(Backbone):
    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.prediction, self.critic = PolicyHead(config), TeamCritic(config)

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        return [], [self.output_layer("critic", "value")]

    def policy(self, entities: Tensor, present: Tensor, legal: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities [M, A] within each part of an action, and the latents."""

        def of_one_kind(own: ActorCritic, entities: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
            latent, table = own.embed(entities, present, entities.new_ones(len(entities), 1), legal.shape[1])
            return own.prediction(latent, table), latent

        logits, latents = by_kind(self, of_one_kind, entities, present)
        by_part = logits.masked_fill(~legal, -1e9).unflatten(1, (self.spec.action_parts, -1))
        return functional.log_softmax(by_part, 2).flatten(1), latents

    def values(self, latents: Tensor, agents: Tensor, state: Tensor | None = None) -> Tensor:
        """[M], in units of the value scale, for the real `agents` [B, N] of some teams, with any `state` [M, S]."""
        sizes = agents.sum(1)
        means = (pad_teams(latents, agents).sum(1) / sizes[:, None])[:, None].expand(-1, agents.shape[1], -1)[agents]
        return self.critic(latents, means if state is None else means + self.state_encoder(state))
