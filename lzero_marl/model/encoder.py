"""From a set of entities to one latent vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_marl.config import ModelConfig
from lzero_marl.mcts.network import Attend, Layer, Pool
from lzero_marl.model.export import linear, norm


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
        B, E = present.shape
        normed = self.norm(x)
        query, key, value = self.qkv(normed).view(B, E, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        seen = functional.scaled_dot_product_attention(query, key, value, present[:, None, None])
        return x + self.out(torch.relu(self.mix(seen.transpose(1, 2).reshape(B * E, -1)) + self.own(normed)))

    def layers(self) -> list[Layer]:
        return [
            norm(self.norm, "x", "normed"),
            linear(self.qkv, "normed", "qkv"),
            Attend("qkv", "seen", self.heads),
            linear(self.own, "normed", "inner"),
            linear(self.mix, "seen", "inner", add="inner", relu=True),
            linear(self.out, "inner", "x", add="x"),
        ]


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
        x = x.view(*present.shape, -1)
        mean = (x * (present / present.sum(1, keepdim=True))[..., None]).sum(1)
        return self.norm(self.out(torch.cat([x[:, 0], mean], 1)))

    def layers(self) -> list[Layer]:
        """`forward` for native code, from the slot "entities" to "latent"."""
        return [
            linear(self.embed, "entities", "embedded", relu=True),
            linear(self.project, "embedded", "x"),
            *(layer for block in self.blocks for layer in block.layers()),  # type: ignore[operator]
            Pool("x", "pooled"),
            linear(self.out, "pooled", "latent"),
            norm(self.norm, "latent", "latent"),
        ]
