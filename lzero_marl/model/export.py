"""Torch modules as the layers that native code runs."""

import numpy as np
from torch import Tensor, nn

from lzero_marl.mcts.network import Linear, Norm


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def linear(
    module: nn.Linear, source: str, target: str, *, add: str | None = None, relu: bool = False, scale: float = 1.0
) -> Linear:
    bias = None if module.bias is None else array(module.bias) * scale
    return Linear(source, target, array(module.weight) * scale, bias, add, relu)


def norm(module: nn.LayerNorm, source: str, target: str) -> Norm:
    return Norm(source, target, array(module.weight), array(module.bias))
