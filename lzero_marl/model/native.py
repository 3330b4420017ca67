"""The encoder's forward and backward passes in native code, as one step of torch's autograd.

Attention over a handful of entities is many tiny operations, and torch spends most of its time between them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.mcts.network import Network, layer_arrays
from lzero_marl.model.export import array


def runs_natively(encoder: nn.Module, columns: int) -> bool:
    """Whether the encoder is on the CPU and has `layers` that say what its `forward` does."""
    if not callable(getattr(type(encoder), "layers", None)) or any(not p.is_cpu for p in encoder.parameters()):
        return False
    entities, present = (
        np.random.default_rng(0).normal(size=(4, 3, columns)).astype(np.float32),
        np.tri(4, 3, dtype=bool),
    )
    (latent,) = Network({"entities": columns}, encoder.layers()).run(entities, ["latent"], present)  # type: ignore[operator]
    return np.allclose(latent, array(encoder(torch.from_numpy(entities), torch.from_numpy(present))), 1e-2, 1e-3)


def native_encoder(encoder: nn.Module, columns: int) -> "NativeEncoder | None":
    native = NativeEncoder(encoder, columns) if runs_natively(encoder, columns) else None
    return native if native and native.attached() else None


class NativeEncoder:
    """Stands in for an encoder that has `layers`, while it is `attached`."""

    def __init__(self, encoder: nn.Module, columns: int) -> None:
        self._layers = encoder.layers()  # type: ignore[operator]
        self.network = Network({"entities": columns}, self._layers, trainable=True)
        owners = {(parameter.data_ptr(), parameter.stride()): parameter for parameter in encoder.parameters()}
        self._views = [torch.from_numpy(values) for values in layer_arrays(self._layers)]
        self.parameters = [owners.get((view.data_ptr(), view.stride())) for view in self._views]

    def attached(self) -> bool:
        """Whether each layer's weights are still a parameter's own memory, and not derived from one."""
        pairs = zip(self.parameters, self._views, strict=True)
        return all(parameter is not None and parameter.data_ptr() == view.data_ptr() for parameter, view in pairs)

    def __call__(self, entities: Tensor, present: Tensor) -> Tensor:
        self.network.load(self._layers)
        return _Encode.apply(self.network, array(entities), array(present), *self.parameters)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: Network, entities: Any, present: Any, *parameters: Tensor) -> Tensor:
        ctx.inputs = network, entities, present
        return torch.from_numpy(network.run(entities, ["latent"], present)[0])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        network, entities, present = ctx.inputs
        return None, None, None, *map(torch.from_numpy, network.gradients(entities, "latent", array(upstream), present))
