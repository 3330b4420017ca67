"""A network described as a short list of layers, which native code runs.

Each layer reads a named slot and writes another, so a new architecture needs a new list and no new kernel.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lzero_marl.mcts import _native
from lzero_marl.mcts.arrays import aligned_bytes, floats

PANEL = 16  # as in layers.h
INSTRUCTIONS = ("baseline", "avx2", "avx512")[: _native.WIDEST_LEVEL + 1]


class Linear(NamedTuple):
    """target = source @ weight.T + bias, plus the slot `add`, then ReLU."""

    source: str
    target: str
    weight: np.ndarray  # [outputs, inputs], as torch keeps it
    bias: np.ndarray | None = None
    add: str | None = None
    relu: bool = False


class Norm(NamedTuple):
    """LayerNorm, with torch's epsilon of 1e-5."""

    source: str
    target: str
    weight: np.ndarray
    bias: np.ndarray


class Attend(NamedTuple):
    """Attention among a set's rows, each of which is [query, key, value]."""

    source: str
    target: str
    heads: int


class Pool(NamedTuple):
    """One row for a set: its first row, then the mean of all. Later layers work on those."""

    source: str
    target: str


class Match(NamedTuple):
    """The dot product with the vector of each of `actions` actions."""

    source: str
    target: str
    actions: int


Layer = Linear | Norm | Attend | Pool | Match
_KINDS = (Linear, Norm, Attend, Pool, Match)  # in the order of the enum in layers.h


def layer_arrays(layers: Sequence[Layer]) -> list[np.ndarray]:
    """Every weight and bias, in order."""
    weighted = [layer for layer in layers if isinstance(layer, Linear | Norm)]
    return [array for layer in weighted for array in (layer.weight, layer.bias) if array is not None]


class Network:
    """A packed copy of the layers' weights. `inputs` gives the width of each slot that is filled from outside."""

    def __init__(
        self,
        inputs: Mapping[str, int],
        layers: Sequence[Layer],
        *,
        instructions: str | None = None,
        trainable: bool = False,
    ) -> None:
        if instructions not in (None, *INSTRUCTIONS):
            raise ValueError(f"This CPU runs {', '.join(INSTRUCTIONS)}, not {instructions}.")
        self.level = INSTRUCTIONS.index(instructions or INSTRUCTIONS[-1])
        self.inputs, self.trainable = dict(inputs), trainable
        self.slots: dict[str, tuple[int, int, int]] = {}  # offset, stride, width
        self.row_size = 0
        self.takes_sets = any(isinstance(layer, Attend | Pool) for layer in layers)
        self.table_shape: tuple[int, int] | None = None
        self._pooled = False
        self._shapes: list[tuple[int, ...]] = []  # of `layer_arrays`
        self._parts: list[np.ndarray] = []  # for each packed number, its place among those arrays; 0 is padding
        self.first_slot, *_ = [self._slot(name, width) for name, width in inputs.items()]
        self.program = np.array([self._compile(layer) for layer in layers], np.int32)
        if not self._parts or (self.takes_sets and not self._pooled):
            raise ValueError("A network needs a layer with weights, and a Pool after its last Attend.")
        self.opens_with_sum = not trainable and _opens_with_sum(layers)
        rest = layers[2:] if self.opens_with_sum else layers
        self.read_after_opening = {slot for layer in rest for slot in (layer.source, getattr(layer, "add", None))}
        self._packing = np.concatenate(self._parts)
        self._unpacking = np.zeros(self._packing.max() + 1, np.intp)
        np.maximum.at(self._unpacking, self._packing, np.arange(len(self._packing)))  # the gradient is in the last copy
        self.weights = aligned_bytes(4 * len(self._packing)).view(np.float32)
        self.load(layers)

    def load(self, layers: Sequence[Layer]) -> None:
        """Takes new weights for the same layers."""
        arrays = layer_arrays(layers)
        if [np.shape(array) for array in arrays] != self._shapes:
            raise ValueError("These layers' weights do not have the shapes that the network was built with.")
        np.concatenate([[0], *arrays], axis=None, dtype=np.float32).take(self._packing, out=self.weights, mode="clip")

    def width(self, name: str) -> int:
        if name not in self.slots:
            raise ValueError(f"The network has no slot '{name}' at this point, only {', '.join(self.slots)}.")
        return self.slots[name][2]

    def run(
        self,
        x: np.ndarray,
        outputs: Sequence[str],
        present: np.ndarray | None = None,
        actions: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The `outputs` slots, [B, width] each, for `x` [B, width].

        A network that pools takes sets: `x` [B, E, width] and `present` [B, E], where row 0 always counts.
        One that matches takes `actions`, [A, size] or [B, A, size].
        """
        x, present = self._checked(x, present)
        table = self.table_shape and floats(actions, "actions", self.table_shape, (len(x), *self.table_shape))
        results = {name: np.empty((len(x), self.width(name)), np.float32) for name in outputs}
        _native.run_network(self, x, present, table, results, None)
        return [results[name] for name in outputs]

    def gradients(
        self,
        x: np.ndarray,
        output: str,
        upstream: np.ndarray,
        present: np.ndarray | None = None,
        of_input: bool = False,
    ) -> list[np.ndarray]:
        """The gradient of sum(output * upstream) for each of `layer_arrays`, and with `of_input` then for x.

        It runs forward again, a block at a time, so that the activations never leave the cache.
        """
        if not self.trainable or self.table_shape:
            raise ValueError("Gradients need a network built with trainable=True, and with no Match.")
        x, present = self._checked(x, present)
        packed = aligned_bytes(self.weights.nbytes).view(np.float32)
        packed[:] = 0
        sent = {output: floats(upstream, "upstream", (len(x), self.width(output)))}
        dx = np.zeros_like(x) if of_input else None
        _native.run_network(self, x, present, None, sent, packed, dx)
        flat, end = packed.take(self._unpacking, mode="clip"), 1
        of_weights = [flat[end : (end := end + math.prod(shape))].reshape(shape) for shape in self._shapes]
        return of_weights if dx is None else [*of_weights, dx if self.takes_sets else dx[:, 0]]

    def _checked(self, x: np.ndarray, present: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if len(self.inputs) != 1:
            raise ValueError("Only a network with one input runs on its own.")
        width = self.first_slot[2]
        x = floats(x, "The input", (None, None, width)) if self.takes_sets else floats(x, "The input", (None, width))
        x = x if self.takes_sets else x[:, None]
        present = np.ones(x.shape[:2], bool) if present is None else np.ascontiguousarray(present, bool)
        if present.shape != x.shape[:2] or not present.size:
            raise ValueError(f"The input needs a row, and `present` the shape {x.shape[:2]}, not {present.shape}.")
        return x, present

    def _slot(self, name: str, width: int, fresh: bool = False) -> tuple[int, int, int]:
        if width < 1:
            raise ValueError(f"Slot '{name}' must have a width of at least 1, not {width}.")
        if fresh or name not in self.slots:
            self.slots[name] = (self.row_size, _padded(width), width)
            self.row_size += _padded(width)
        if self.width(name) != width:
            raise ValueError(f"Slot '{name}' has width {self.width(name)}, but a layer needs {width}.")
        return self.slots[name]

    def _places(self, values: np.ndarray | None, name: str, *shape: int) -> np.ndarray:
        """Where each of these values will lie among all the layers', counting from 1, with each axis padded."""
        places = np.zeros([_padded(length) for length in shape], np.intp)
        if values is not None:
            floats(values, name, shape)
            start = 1 + sum(math.prod(earlier) for earlier in self._shapes)
            places[tuple(map(slice, shape))] = np.arange(start, start + math.prod(shape)).reshape(shape)
            self._shapes.append(shape)
        return places

    def _store(self, places: np.ndarray) -> int:
        self._parts.append(places.ravel())
        return sum(part.size for part in self._parts[:-1])

    def _compile(self, layer: Layer) -> list[int]:
        """The fields of `Layer` in layers.h."""
        if type(layer) not in _KINDS:
            raise TypeError(f"{layer!r} is not a layer.")
        label = f"{type(layer).__name__} '{layer.target}'"
        inputs = outputs = self.width(layer.source)
        source = self.slots[layer.source]
        add, weight, bias, option, plain = -1, 0, 0, 0, 0
        if layer.source == layer.target and not isinstance(layer, Norm):
            raise ValueError(f"{label} cannot write the slot that it reads.")
        if isinstance(layer, Linear):
            outputs, option = len(layer.weight), int(layer.relu)
            places = self._places(layer.weight, f"The weight of {label}", outputs, inputs)
            weight = self._store(places[:, :inputs].reshape(-1, PANEL, inputs).transpose(0, 2, 1))
            plain = self._store(places[:outputs]) if self.trainable else 0
            bias = self._store(self._places(layer.bias, f"The bias of {label}", outputs))
            if layer.add is not None:
                self.width(layer.add)
                add = self._slot(layer.add, outputs)[0]
        elif isinstance(layer, Norm):
            weight = self._store(self._places(layer.weight, f"The weight of {label}", inputs))
            bias = self._store(self._places(layer.bias, f"The bias of {label}", inputs))
        elif isinstance(layer, Match):
            outputs = layer.actions
            if self.table_shape not in (None, (outputs, inputs)) or self.takes_sets != self._pooled:
                raise ValueError(f"{label} must follow any Pool, and fit the same actions as every other Match.")
            self.table_shape = (outputs, inputs)
        elif self._pooled:
            raise ValueError(f"{label} comes after a Pool, where there are no sets.")
        elif isinstance(layer, Attend):
            outputs, option = inputs // 3, layer.heads
            if layer.heads < 1 or inputs % (3 * layer.heads):
                raise ValueError(f"{label} cannot split {inputs} columns among 3 x {layer.heads} heads.")
        else:
            outputs, self._pooled = 2 * inputs, True
            self.slots = {}  # the slots so far have a row per entity
        target = self._slot(layer.target, outputs, fresh=self.trainable)  # gradients need every layer's output
        return [_KINDS.index(type(layer)), *source, *target, add, weight, bias, option, plain]


def _opens_with_sum(layers: Sequence[Layer]) -> bool:
    """Whether the first two layers add a term of the action to one of the state, which a search can then reuse."""
    match layers:
        case [Linear("action", term, add=None, relu=False), Linear("state", total, add=added), *_]:
            return term == total == added != "memory"
    return False


def _padded(width: int) -> int:
    return -(-width // PANEL) * PANEL
