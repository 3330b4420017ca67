"""Torch modules as the layers that native code runs."""

import numpy as np
from torch import Tensor, nn

from lzero_marl.mcts.network import Linear, Norm


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def linear(
    module: nn.Linear, source: str, target: str, *, add: str | None = None, relu: bool = False, scale: float = 1.0
) -> Linear:
    """Unless it is scaled, the layer shares the module's memory."""
    weight, bias = array(module.weight), None if module.bias is None else array(module.bias)
    if scale != 1:
        weight, bias = weight * scale, None if bias is None else bias * scale
    return Linear(source, target, weight, bias, add, relu)


def norm(module: nn.LayerNorm, source: str, target: str) -> Norm:
    return Norm(source, target, array(module.weight), array(module.bias))
