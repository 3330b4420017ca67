"""What an update minimises: planning, Q-learning and cloning, or the learning of features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.buffer import Batch


class Loss(NamedTuple):
    total: Tensor
    parts: Tensor  # unweighted and detached, in the order of `Objective.parts`
    predicted: Tensor  # [B, D] psi at each drawn row, in units of the value scale; in pretraining, the reward
    wanted: Tensor  # [B, D] its target
    z: Tensor  # [B, D]
    q: Tensor | None = None  # [B, D] in planning, psi again, by way of the action taken and the dynamics


class Objective(NamedTuple):
    parts: tuple[str, ...]
    prepare: Callable[[Batch, Any, np.random.Generator, int], Any]  # with the target network's actor, and no gradients
    loss: Callable[..., Loss]  # of the model, what was prepared, the config and a stand-in for the encoder
