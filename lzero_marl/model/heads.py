"""Action embeddings, the dynamics and the prediction heads."""

import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig
from lzero_marl.model.operations import pad_teams
from lzero_marl.tasks import Spec


def zeroed(inputs: int, outputs: int) -> nn.Linear:
    """An output layer that starts at zero, so that an untrained search sees no differences and explores evenly."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class ActionEmbedding(nn.Module):
    """A vector per action: learned for plain actions, and computed from its entity's row for a targeted one."""

    def __init__(self, spec: Spec, config: ModelConfig) -> None:
        super().__init__()
        self.plain = nn.Parameter(torch.randn(spec.plain_actions, config.action_size) / spec.action_parts**0.5)
        self.blur: Tensor | None
        self.register_buffer("blur", _blur(spec) if spec.continuous else None, persistent=False)
        if spec.targeted_actions:
            self.aimed = nn.Sequential(  # embeds the targeted actions
                nn.Linear(spec.entity_size, config.hidden_size),
                nn.ReLU(),
                nn.Linear(config.hidden_size, config.action_size),
                nn.LayerNorm(config.action_size),
            )

    def forward(self, entities: Tensor, actions: int) -> Tensor:
        """[A, size] if all actions are plain, else [B, A, size]."""
        targeted = actions - len(self.plain)
        if targeted == 0:
            return self.plain if self.blur is None else self.blur @ self.plain
        return torch.cat([self.plain.expand(len(entities), -1, -1), self.aimed(entities[:, 1 : 1 + targeted])], 1)


def _blur(spec: Spec) -> Tensor:
    """[A, A]. Near values on a continuous axis get near vectors, so what is learned of one carries to the next."""
    places = torch.linspace(0, 1, spec.plain_actions // spec.action_parts)
    near = torch.exp(-(places[:, None] - places).abs() / 0.3)
    return torch.block_diag(*[near / near.norm(dim=1, keepdim=True)] * spec.action_parts)


class JointRoot(nn.Module):
    """A team as one planner: a latent for all, and a vector for each agent's every action, which sum to a joint one."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.member = nn.Linear(config.latent_size, config.hidden_size)
        self.team = nn.Linear(config.hidden_size, config.latent_size)
        self.norm = nn.LayerNorm(config.latent_size)
        self.actor = nn.Linear(config.latent_size, 2 * config.action_size)
        self.action = nn.Linear(config.action_size, 2 * config.action_size, bias=False)
        self.vector = nn.Linear(2 * config.action_size, config.action_size)
        self.vector_norm = nn.LayerNorm(config.action_size)

    def forward(self, latents: Tensor, table: Tensor, agents: Tensor) -> tuple[Tensor, Tensor]:
        """[M, latent] and [A, size] or [M, A, size], of the M real `agents` [B, N] -> [B, latent], [B, N * A, size]."""
        members = latents + self.team(torch.relu(self.member(latents)))
        vectors = self.vector_norm(self.vector(torch.relu(self.actor(latents)[:, None] + self.action(table))))
        members, vectors = pad_teams(members, agents), pad_teams(vectors, agents)
        return self.norm(members.sum(1) / agents.sum(1, keepdim=True)), vectors.flatten(1, 2)


class Dynamics(nn.Module):
    """One step of the latent, and its phi. With a memory it predicts the value prefix, the sum of phi so far."""

    def __init__(self, features: int, config: ModelConfig, prefix: bool) -> None:
        super().__init__()
        self.memory_size = config.memory_size if prefix else 0
        self.state = nn.Linear(config.latent_size, config.hidden_size)
        self.action = nn.Linear(config.action_size, config.hidden_size, bias=False)
        self.change = nn.Linear(config.hidden_size, config.latent_size)
        self.norm = nn.LayerNorm(config.latent_size)
        if prefix:
            self.write = nn.Linear(config.hidden_size, config.memory_size)
            self.keep = nn.Linear(config.memory_size, config.memory_size, bias=False)
            nn.init.eye_(self.keep.weight)
        self.reward = zeroed(self.memory_size or config.hidden_size, features)

    def forward(self, latent: Tensor, memory: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The next latent, the next memory, and phi in units of the reward scale."""
        hidden = torch.relu(self.state(latent) + self.action(action))
        if self.memory_size:
            memory = torch.relu(self.write(hidden) + self.keep(memory))
        return self.norm(latent + self.change(hidden)), memory, self.reward(memory if self.memory_size else hidden)


class Prediction(nn.Module):
    """psi, and a logit for each action: its vector's dot product with a query.

    Below the root there is no mask, so a second query learns a legality mask.
    """

    def __init__(self, features: int, config: ModelConfig) -> None:
        super().__init__()
        self.hidden = nn.Linear(config.latent_size, config.hidden_size)
        self.value = zeroed(config.hidden_size, features)
        self.query = zeroed(config.hidden_size, config.action_size)
        self.guard = zeroed(config.hidden_size, config.action_size)  # the query of the learned legality mask
        self.query_scale = config.action_size**-0.5

    def forward(self, latents: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, K, latent], [A, size] or [B, A, size] -> logits [B, K, A], psi [B, K, D] and legality [B, K, A].

        psi is in units of the value scale. The legality is added to the logits where the mask is not known.
        """
        hidden = torch.relu(self.hidden(latents))
        vectors = (actions * self.query_scale).transpose(-1, -2)
        return self.query(hidden) @ vectors, self.value(hidden), self.guard(hidden) @ vectors
