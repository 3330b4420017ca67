"""The statistics that let a model take observations and rewards of any scale and offset."""

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.targets.units import centred_rewards

TAMED = 5.0  # beyond this many of its scales, an input grows only as its logarithm


class Units(nn.Module):
    """The model sees standardised columns, and predicts values less `value_centre`, with the rewards to match."""

    input_centre: Tensor  # [F]
    input_scale: Tensor  # [F]
    continuous: Tensor  # whether any column is, so that a state hardly ever recurs
    value_centre: Tensor  # [D]
    reward_limits: Tensor  # [2, D], to which a freak reward is clipped
    rounds: Tensor  # of updates that it has been through, over all runs

    def __init__(self, columns: int, features: int) -> None:
        super().__init__()
        self.register_buffer("input_centre", torch.zeros(columns))
        self.register_buffer("input_scale", torch.ones(columns))
        self.register_buffer("continuous", torch.tensor(False))
        self.register_buffer("value_centre", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("reward_limits", torch.zeros(2, features, dtype=torch.float64))
        self.register_buffer("rounds", torch.tensor(0))

    def forward(self, entities: Tensor) -> Tensor:
        standard = (entities - self.input_centre) / self.input_scale
        inside = standard.clamp(-TAMED, TAMED)
        return inside + standard.sign() * (standard - inside).abs().clamp(max=1e30).log1p()

    def rewards(self, phi: np.ndarray, acted: np.ndarray, discount: float) -> np.ndarray:
        """phi [B, T, D] as the model predicts it. Where no step was `acted` [B, T], the real reward is zero."""
        clipped = phi.clip(*self.reward_limits.cpu().numpy()) * acted[..., None]
        return centred_rewards(clipped, self.value_centre.cpu().numpy(), discount)
