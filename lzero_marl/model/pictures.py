"""The encoder for entity rows that hold pictures."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig
from lzero_marl.model.encoder import EntityEncoder
from lzero_marl.tasks import Spec

FIRST_CHANNELS, CHANNELS = 16, 32  # of the first convolution, and of the later ones
MAP_SIDE = 6  # each convolution halves the map, until it is no larger


class PictureEncoder(nn.Module):
    """Convolutions turn each picture's columns into features, which join the row's other columns.

    A picture is (first column, height, width, channels), with the channels last in its columns.
    """

    others: Tensor

    def __init__(self, columns: int, spec: Spec, config: ModelConfig) -> None:
        super().__init__()
        self.pictures = pictures = spec.pictures
        is_other = torch.ones(columns, dtype=torch.bool)
        for first, height, width, channels in pictures:
            is_other[first : first + height * width * channels] = False
        self.register_buffer("others", is_other.nonzero()[:, 0], persistent=False)
        self.convolutions = nn.ModuleList(
            _convolutions(shape, spec.picture_map, config.width) for _, *shape in pictures
        )
        self.rows = EntityEncoder(len(self.others) + len(pictures) * config.width, config)

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """[B, E, columns], [B, E] -> [B, latent]."""
        rows = entities.flatten(0, 1)
        parts = [rows[:, self.others]]
        for (first, height, width, channels), network in zip(self.pictures, self.convolutions, strict=True):
            pixels = rows[:, first : first + height * width * channels].reshape(-1, height, width, channels)
            parts.append(network(pixels.permute(0, 3, 1, 2)))
        return self.rows(torch.cat(parts, 1).unflatten(0, present.shape), present)


def _convolutions(shape: Sequence[int], pooled_to: int | None, size: int) -> nn.Module:
    (height, width, channels), layers = shape, list[nn.Module]()
    while len(layers) < 4 or (not pooled_to and max(height, width) > MAP_SIDE):
        outputs = CHANNELS if layers else FIRST_CHANNELS
        layers += [nn.Conv2d(channels, outputs, 3, stride=2, padding=1), nn.ReLU()]
        height, width, channels = (height + 1) // 2, (width + 1) // 2, outputs
    if pooled_to:
        layers.append(nn.AdaptiveAvgPool2d(pooled_to))
        height = width = pooled_to
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, size), nn.LayerNorm(size))


def stock_encoder(columns: int, spec: Spec, config: ModelConfig) -> nn.Module:
    return PictureEncoder(columns, spec, config) if spec.pictures else EntityEncoder(columns, config)
