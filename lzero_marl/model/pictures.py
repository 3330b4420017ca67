"""The encoder for entity rows that hold pictures."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig
from lzero_marl.model.encoder import EntityEncoder

CHANNELS, MAP_SIDE = (16, 32), 4  # of the two convolutions, and of the map that they end in


class PictureEncoder(nn.Module):
    """Two convolutions turn each picture's columns into features, which join the row's other columns.

    A picture is (first column, height, width, channels), with the channels last in its columns.
    """

    others: Tensor

    def __init__(self, columns: int, pictures: Sequence[Sequence[int]], config: ModelConfig) -> None:
        super().__init__()
        self.pictures, is_other = pictures, torch.ones(columns, dtype=torch.bool)
        for first, height, width, channels in pictures:
            is_other[first : first + height * width * channels] = False
        self.register_buffer("others", is_other.nonzero()[:, 0], persistent=False)
        self.convolutions = nn.ModuleList(_convolutions(picture[3], config.width) for picture in pictures)
        self.rows = EntityEncoder(len(self.others) + len(pictures) * config.width, config)

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """[B, E, columns], [B, E] -> [B, latent]."""
        rows = entities.flatten(0, 1)
        parts = [rows[:, self.others]]
        for (first, height, width, channels), network in zip(self.pictures, self.convolutions, strict=True):
            pixels = rows[:, first : first + height * width * channels].reshape(-1, height, width, channels)
            parts.append(network(pixels.permute(0, 3, 1, 2)))
        return self.rows(torch.cat(parts, 1).unflatten(0, present.shape), present)


def _convolutions(channels: int, size: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, CHANNELS[0], 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(*CHANNELS, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(MAP_SIDE),
        nn.Flatten(),
        nn.Linear(CHANNELS[1] * MAP_SIDE**2, size),
        nn.LayerNorm(size),
    )


def stock_encoder(columns: int, pictures: Sequence[Sequence[int]], config: ModelConfig) -> nn.Module:
    return PictureEncoder(columns, pictures, config) if pictures else EntityEncoder(columns, config)
