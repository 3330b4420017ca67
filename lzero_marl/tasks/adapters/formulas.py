"""Which outputs of a traced JAX function are computed alike, by value numbering."""

from collections.abc import Hashable, Sequence
from typing import Any


def formulas(jaxpr: Any) -> list[int]:
    """A number for each output. Two with the same number are always equal; two with different ones may be."""
    numbers: dict[Hashable, int] = {}

    def number(formula: Hashable) -> int:
        return numbers.setdefault(formula, len(numbers))

    def outputs(program: Any, inputs: Sequence[int]) -> list[int]:
        known = dict(zip(program.invars, inputs, strict=True)) | {each: number(id(each)) for each in program.constvars}

        def read(variables: Sequence[Any]) -> list[int]:
            return [number(repr(each.val)) if hasattr(each, "val") else known[each] for each in variables]

        for equation in program.eqns:
            name, arguments = equation.primitive.name, read(equation.invars)
            if name in ("jit", "pjit"):
                results = outputs(equation.params["jaxpr"].jaxpr, arguments)
            else:
                has_branches = name in ("cond", "scan", "while")  # which take long to print
                operation = id(equation) if has_branches else (name, repr(equation.params))
                results = [number((operation, *arguments, place)) for place in range(len(equation.outvars))]
            known.update(zip(equation.outvars, results, strict=True))
        return read(program.outvars)

    return outputs(jaxpr, [number(id(each)) for each in jaxpr.invars])
