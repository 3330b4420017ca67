"""The encoder's forward and backward passes in native code, as one step of torch's autograd.

Attention over a handful of entities is many tiny operations, and torch spends most of its time between them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from lzero_marl.mcts.network import Network, layer_arrays
from lzero_marl.model.export import array


class NativeEncoder:
    """Stands in for an encoder that has `layers`, while its parameters stay where they are in memory."""

    def __init__(self, encoder: nn.Module, columns: int) -> None:
        self._layers = encoder.layers()  # type: ignore[operator]
        self.network = Network({"entities": columns}, self._layers, trainable=True)
        owners = {(parameter.data_ptr(), parameter.stride()): parameter for parameter in encoder.parameters()}
        tensors = map(torch.from_numpy, layer_arrays(self._layers))
        self.parameters = [owners.get((tensor.data_ptr(), tensor.stride())) for tensor in tensors]
        self.usable = all(parameter is not None for parameter in self.parameters)  # no weight is derived from another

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
