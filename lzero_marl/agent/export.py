"""Derives a network's native form from its `forward`, by running that on symbols in place of tensors.

A symbol knows only the operations that native code has. Any other is an error, and the network then runs in torch.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lzero_marl.mcts.network import Attend, Layer, Linear, Match, Norm, Pool
from lzero_marl.model.operations import attend, pool

NORM_EPSILON = 1e-5  # as in kernels.h
PRESENT: Any = object()  # stands for the flags of the entities that are present


class NotNative(Exception):
    """`forward` does something that native code does not."""


class Term(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    scale: float = 1.0

    def arrays(self, scale: float = 1.0) -> tuple[np.ndarray, np.ndarray | None]:
        """Unless they are scaled, these share the parameters' memory."""
        weight, bias = array(self.weight), None if self.bias is None else array(self.bias)
        if (scale := scale * self.scale) == 1:
            return weight, bias
        return weight * scale, None if bias is None else bias * scale


@dataclass(frozen=True, eq=False)
class Symbol:
    """The output of one native layer of this `kind`, or an input."""

    kind: type | None
    width: int
    source: "Symbol | None" = None
    terms: tuple[Term, ...] = ()  # the layer's weights are their sum
    add: "Symbol | None" = None
    relu: bool = False
    heads: int = 0
    readers: list["Symbol"] = field(default_factory=list, init=False, repr=False)

    def __post_init__(self) -> None:
        for symbol in self.inputs:
            symbol.readers.append(self)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> "Symbol":
        steps = {"linear": _linear, "layer_norm": _norm, "relu": _relu, attend.__name__: _attend, pool.__name__: _pool}
        if function.__name__ not in steps:
            raise NotNative(f"calls {function.__name__}")
        return steps[function.__name__](*args, **(kwargs or {}))  # type: ignore[operator]

    @property
    def inputs(self) -> list["Symbol"]:
        return [symbol for symbol in (self.source, self.add) if symbol is not None]

    @property
    def is_affine(self) -> bool:
        return self.kind is Linear and self.add is None and not self.relu

    def flatten(self, first: int, last: int) -> "Symbol":
        """Native code keeps the rows of all sets end to end anyway."""
        _require(self.kind is None and (first, last) == (0, 1), "flattens")
        return self

    def __add__(self, other: "Symbol") -> "Symbol":
        _require(isinstance(other, Symbol) and other.width == self.width, "adds a constant")
        if self.kind is Match and other.kind is Match:  # one product, with the sum of the two queries
            first, second = self.inputs[0], other.inputs[0]
            biased = all(term.bias is not None for term in first.terms + second.terms)
            _require(first.source is second.source and biased, "adds unrelated logits")
            return replace(self, source=replace(first, terms=first.terms + second.terms))
        # The sum goes into a layer that nothing else reads, which is then not computed twice.
        layer, addend = (self, other) if self.is_affine and not self.readers else (other, self)
        _require(layer.is_affine, "has a sum with no linear layer in it")
        return replace(layer, add=addend)

    def __matmul__(self, table: "Table") -> "Symbol":
        _require(self.is_affine and isinstance(table, Table) and table.transposed, "multiplies matrices")
        scaled = tuple(term._replace(scale=term.scale * table.scale) for term in self.terms)
        return Symbol(Match, 0, replace(self, terms=scaled))

    def __bool__(self) -> bool:
        raise NotNative("branches on a value")


@dataclass(frozen=True)
class Table:
    """Stands for the actions' vectors."""

    scale: float = 1.0
    transposed: bool = False

    def __mul__(self, scale: float) -> "Table":
        _require(isinstance(scale, float | int), "scales the actions by a tensor")
        return replace(self, scale=self.scale * scale)

    def transpose(self, first: int, second: int) -> "Table":
        _require({first, second} == {-1, -2}, "transposes")
        return replace(self, transposed=not self.transposed)


class Program:
    """The layers that compute `outputs` from `inputs`. It holds the parameters, so it follows their changes."""

    def __init__(self, inputs: Mapping[str, Symbol], outputs: Mapping[str, Symbol]) -> None:
        self.inputs = {name: symbol.width for name, symbol in inputs.items()}
        self._order: list[Symbol] = []
        for symbol in outputs.values():
            self._visit(symbol)
        self._slots = {symbol: name for name, symbol in {**inputs, **outputs}.items()}
        _require(len(self._slots) == len(inputs) + len(outputs), "returns an input, or one value twice")
        self._share_slots()

    @property
    def parameters(self) -> list[Tensor]:
        """In the order of `layer_arrays`."""
        terms = [term for symbol in self._order for term in symbol.terms]
        return [tensor for term in terms for tensor in (term.weight, term.bias) if tensor is not None]

    def layers(self, actions: int = 0, scales: Mapping[str, float] | None = None) -> list[Layer]:
        """With the present weights, for this many actions. `scales` multiplies the outputs that it names."""
        return [self._layer(symbol, actions, (scales or {}).get(self._slots[symbol], 1.0)) for symbol in self._order]

    def _layer(self, symbol: Symbol, actions: int, scale: float) -> Layer:
        source, target = self._slots[symbol.inputs[0]], self._slots[symbol]
        if symbol.kind is Attend:
            return Attend(source, target, symbol.heads)
        if symbol.kind is Pool:
            return Pool(source, target)
        if symbol.kind is Match:
            return Match(source, target, actions)
        (weight, bias), *others = (term.arrays(scale) for term in symbol.terms)
        if symbol.kind is Norm:
            assert bias is not None
            return Norm(source, target, weight, bias)
        for other_weight, other_bias in others:
            assert bias is not None and other_bias is not None
            weight, bias = weight + other_weight, bias + other_bias
        return Linear(
            source, target, weight, bias, None if symbol.add is None else self._slots[symbol.add], symbol.relu
        )

    def _visit(self, symbol: Symbol) -> None:
        if symbol.kind is not None and symbol not in self._order:
            for earlier in symbol.inputs:
                self._visit(earlier)
            self._order.append(symbol)

    def _share_slots(self) -> None:
        """A slot is written again once its value has been read for the last time, so that a row stays small."""
        fixed, free = set(self._slots), defaultdict[int, list[str]](list)
        last_reader = {earlier: symbol for symbol in self._order for earlier in symbol.inputs}
        for i, symbol in enumerate(self._order):
            spent = [each for each in set(symbol.inputs) if last_reader[each] is symbol and each not in fixed]
            in_place = [each for each in spent if symbol.kind is Norm or each is not symbol.source]
            for each in in_place:
                free[each.width].append(self._slots[each])
            if symbol not in fixed:
                self._slots[symbol] = free[symbol.width].pop() if free[symbol.width] else f"slot{i}"
            for each in set(spent) - set(in_place):
                free[each.width].append(self._slots[each])


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise NotNative(otherwise)


def _term(weight: Any, bias: Any) -> Term:
    tensors = [weight] if bias is None else [weight, bias]
    plain = all(type(each) is nn.Parameter and each.dtype == torch.float32 for each in tensors)
    _require(plain, "has weights that are not plain parameters")
    return Term(weight, bias)


def _linear(x: Symbol, weight: Tensor, bias: Tensor | None = None) -> Symbol:
    return Symbol(Linear, len(weight), x, (_term(weight, bias),))


def _norm(x: Symbol, shape: Any, weight: Any = None, bias: Any = None, eps: float = NORM_EPSILON) -> Symbol:
    _require(eps == NORM_EPSILON, f"has a LayerNorm with an epsilon of {eps:g}")
    _require(bias is not None and len(shape) == 1, "has a LayerNorm of another form")
    return Symbol(Norm, x.width, x, (_term(weight, bias),))


def _relu(x: Symbol, inplace: bool = False) -> Symbol:
    _require(x.kind is Linear and not inplace, "has a ReLU that follows no linear layer")
    return replace(x, relu=True)


def _attend(qkv: Symbol, present: Any, heads: int) -> Symbol:
    _require(present is PRESENT, "attends under another mask")
    return Symbol(Attend, qkv.width // 3, qkv, heads=heads)


def _pool(rows: Symbol, present: Any) -> Symbol:
    _require(present is PRESENT, "pools under another mask")
    return Symbol(Pool, 2 * rows.width, rows)
