"""The statistics that let a model take observations and rewards of any scale and offset."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.targets.scales import NO_LIMIT, centred_rewards


class Units(nn.Module):
    """The model sees standardised columns, and predicts values less `value_centre`, with the rewards to match."""

    input_centre: Tensor  # [F]
    input_scale: Tensor  # [F]
    value_centre: Tensor  # [D]
    largest_reward: Tensor  # as `largest_counted` gives it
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
        self.register_buffer("value_centre", torch.zeros(features, dtype=torch.float64))
        self.register_buffer("largest_reward", torch.tensor(NO_LIMIT, dtype=torch.float64))
        self.register_buffer("rounds", torch.tensor(0))

    def forward(self, entities: Tensor) -> Tensor:
        standard = (self.compressed(entities) - self.input_centre).div_(self.input_scale)
        if self.linear_range is None or not standard.numel():
            return standard
        low, high = standard.detach().aminmax()
        if max(-low, high) <= self.linear_range:
            return standard
        beyond = (standard.abs() > self.linear_range).nonzero(as_tuple=True)  # few are, and a logarithm is slow
        far = standard[beyond]
        softened = self.linear_range + (far.abs() - self.linear_range).clamp(max=1e30).log1p()
        return standard.index_put_(beyond, far.sign() * softened)

    def compressed(self, entities: Tensor) -> Tensor:
        """The rows that the statistics are of."""
        if not len(self.log_columns):
            return entities
        numbers = entities[..., self.log_columns]
        return entities.index_copy(-1, self.log_columns, numbers.sign() * numbers.abs().log1p())

    def rewards(self, phi: np.ndarray, acted: np.ndarray, discount: float) -> np.ndarray:
        """phi [B, T, D] as the model predicts it. Where no step was `acted` [B, T], the real reward is zero."""
        counted = phi.clip(-float(self.largest_reward), float(self.largest_reward)) * acted[..., None]
        return centred_rewards(counted, self.value_centre.cpu().numpy(), discount)

    @torch.no_grad()
    def move_towards(
        self, centre: np.ndarray, scale: np.ndarray, share: float = 1.0, readers: Sequence[nn.Module] = ()
    ) -> None:
        """Mixes in that `share` of new statistics, in which a scale of 0 is a column that did not vary.

        The linear layers that read these columns change so that their outputs do not. A column that has left its linear
        range is in other units than they learned, so it takes the new statistics whole, and they stay as they are.
        """
        old_centre, old_scale = self.input_centre.double().clone(), self.input_scale.double().clone()
        new_centre, new_scale = (torch.from_numpy(each).to(old_centre) for each in (centre, scale))
        new_scale, shift = torch.where(new_scale > 0, new_scale, old_scale), new_centre - old_centre
        reach = (self.linear_range or torch.inf) * old_scale
        is_anew = (shift.abs() > reach) | (new_scale > reach) | (share == 1)
        shares = torch.where(is_anew, 1.0, share).to(shift)
        variance = torch.lerp(old_scale**2, new_scale**2, shares) + shares * (1 - shares) * shift**2
        self.input_centre.copy_(torch.lerp(old_centre, new_centre, shares))
        self.input_scale.copy_(variance.sqrt().clamp(min=1e-30))
        stretch = torch.where(is_anew, 1.0, self.input_scale / old_scale).float()
        offset = torch.where(is_anew, 0.0, (self.input_centre - old_centre) / old_scale).float()
        for layer in readers:
            weights = layer.get_parameter("weight")[:, : len(stretch)]
            layer.get_parameter("bias").add_(weights @ offset)
            weights.mul_(stretch)
