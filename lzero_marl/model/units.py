"""The statistics that let a model take observations and rewards of any scale and offset."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.targets.scales import centred_rewards


class Units(nn.Module):
    """The model sees standardised columns, and predicts values less `value_centre`, with the rewards to match."""

    input_centre: Tensor  # [F]
    input_scale: Tensor  # [F]
    continuous: Tensor  # whether any column is, so that a state hardly ever recurs
    value_centre: Tensor  # [D]
    reward_limits: Tensor  # [2, D], to which a freak reward is clipped
    rounds: Tensor  # of updates that it has been through, over all runs
    log_columns: Tensor  # as in `Spec`

    def __init__(
        self, columns: int, features: int, log_columns: Sequence[int] = (), linear_range: float | None = 5.0
    ) -> None:
        super().__init__()
        self.linear_range = linear_range
        self.register_buffer("log_columns", torch.tensor(log_columns, dtype=torch.int64), persistent=False)
        self.register_buffer("input_centre", torch.zeros(columns))
        self.register_buffer("input_scale", torch.ones(columns))
        self.register_buffer("continuous", torch.tensor(False))
        self.register_buffer("value_centre", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("reward_limits", torch.zeros(2, features, dtype=torch.float64))
        self.register_buffer("rounds", torch.tensor(0))

    def forward(self, entities: Tensor) -> Tensor:
        standard = (self.compressed(entities) - self.input_centre) / self.input_scale
        if self.linear_range is None:
            return standard
        inside = standard.clamp(-self.linear_range, self.linear_range)
        return inside + standard.sign() * (standard - inside).abs().clamp(max=1e30).log1p()

    def compressed(self, entities: Tensor) -> Tensor:
        """The rows that the statistics are of."""
        if not len(self.log_columns):
            return entities
        numbers = entities[..., self.log_columns]
        return entities.index_copy(-1, self.log_columns, numbers.sign() * numbers.abs().log1p())

    def rewards(self, phi: np.ndarray, acted: np.ndarray, discount: float) -> np.ndarray:
        """phi [B, T, D] as the model predicts it. Where no step was `acted` [B, T], the real reward is zero."""
        clipped = phi.clip(*self.reward_limits.cpu().numpy()) * acted[..., None]
        return centred_rewards(clipped, self.value_centre.cpu().numpy(), discount)
