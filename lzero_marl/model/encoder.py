"""From a set of entities to one latent vector."""

import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig
from lzero_marl.model.operations import attend, pool


class AttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, 2 * width)
        self.own = nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        """x [B * E, width], present [B, E]."""
        normed = self.norm(x)
        seen = attend(self.qkv(normed), present, self.heads)
        return x + self.out(torch.relu(self.mix(seen) + self.own(normed)))


class EntityEncoder(nn.Module):
    """Attention over entity rows, so that no weight depends on how many there are."""

    def __init__(self, columns: int, config: ModelConfig) -> None:
        super().__init__()
        self.embed = nn.Linear(columns, config.width)
        self.project = nn.Linear(config.width, config.width)
        self.blocks = nn.ModuleList(AttentionBlock(config.width, config.heads) for _ in range(config.layers))
        self.out = nn.Linear(2 * config.width, config.latent_size)
        self.norm = nn.LayerNorm(config.latent_size)

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """[B, E, columns], [B, E] -> [B, latent]."""
        x = self.project(torch.relu(self.embed(entities.flatten(0, 1))))
        for block in self.blocks:
            x = block(x, present)
        return self.norm(self.out(pool(x, present)))
