"""Turns nested dicts into frozen dataclasses, checking every key, type and range."""

import math
import numbers
import types
from collections.abc import Iterator, Mapping
from dataclasses import Field, field, fields, is_dataclass
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from lzero_marl.errors import UserError, suggest

T = TypeVar("T")
_WORDS = {int: "a whole number", float: "a finite number", bool: "true or false", str: "text"}


def key(
    default: Any, doc: str, *, low: float | None = None, above: float | None = None, high: float | None = None
) -> Any:
    """A config key: its default, its sentence in the manual, and its range (`low` and `high` are inclusive)."""
    metadata = {"doc": doc, "low": low, "above": above, "high": high}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


def leaves(section: Any, prefix: str = "") -> Iterator[tuple[str, Field, Any]]:
    """The dotted name, field and value of every key under a section."""
    for spec in fields(section):
        value = getattr(section, spec.name)
        if is_dataclass(value):
            yield from leaves(value, f"{prefix}{spec.name}.")
        else:
            yield prefix + spec.name, spec, value


def build(cls: type[T], values: Any, path: str = "", root: type | None = None) -> T:
    """An instance of the dataclass `cls` from a mapping that states only what differs from the defaults."""
    if not isinstance(values, Mapping):
        raise UserError(f"{path.rstrip('.') or 'A config'} must be a mapping of keys to values, not {values!r}.")
    specs = {spec.name: spec for spec in fields(cls)}  # type: ignore[arg-type]
    checked = {}
    for name, value in values.items():
        if name not in specs:
            raise UserError(f"Unknown config key '{path}{name}'. {_hint(name, path, list(specs), root or cls)}")
        checked[name] = _convert(specs[name].type, value, path + name, root or cls)
        _check_range(specs[name].metadata, checked[name], path + name)
    return cls(**checked)


def _hint(name: object, path: str, siblings: list[str], root: type) -> str:
    elsewhere = [dotted for dotted, _, _ in leaves(root()) if dotted.rpartition(".")[2] == name]
    if elsewhere:
        return f"Did you mean '{elsewhere[0]}'?"
    return suggest(name, siblings).replace("mean '", f"mean '{path}")


def _convert(kind: Any, value: Any, path: str, root: type) -> Any:
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        if value is None and type(None) in args:
            return None
        mapping = isinstance(value, Mapping) and get_origin(args[1]) is dict
        return _convert(args[mapping], value, path, root)
    if isinstance(kind, type) and is_dataclass(kind):
        return build(kind, value, path + ".", root)
    if origin is Literal:
        if not isinstance(value, str) or value not in args:
            raise UserError(f"{path} cannot be {value!r}. {suggest(value, args)}")
        return value
    if origin is list:
        items = [value] if isinstance(value, str) and args[0] is str else value
        if not isinstance(items, list | tuple):
            raise UserError(f"{path} must be a list, not {value!r}.")
        return [_convert(args[0], item, f"{path}[{i}]", root) for i, item in enumerate(items)]
    if origin is dict:
        if not isinstance(value, Mapping):
            raise UserError(f"{path} must be a mapping, not {value!r}.")
        return {str(name): _convert(args[1], item, f"{path}.{name}", root) for name, item in value.items()}
    if kind in (int, float):
        number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if number and abs(value) < math.ldexp(1, 63) and (kind is float or value == int(value)):
            return kind(value)
    elif isinstance(value, kind):
        return kind(value)
    raise UserError(f"{path} must be {_WORDS[kind]}, not {value!r}.")


def _check_range(limits: Mapping[str, Any], value: Any, path: str) -> None:
    if value is None:
        return
    if limits.get("low") is not None and value < limits["low"]:
        raise UserError(f"{path} must be at least {limits['low']}, not {value}.")
    if limits.get("above") is not None and value <= limits["above"]:
        raise UserError(f"{path} must be above {limits['above']}, not {value}.")
    if limits.get("high") is not None and value > limits["high"]:
        raise UserError(f"{path} must be at most {limits['high']}, not {value}.")
