"""Turns nested dicts into frozen dataclasses. pydantic checks every key, type and range, and this words its errors."""

import numbers
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    StrictBool,
    Tag,
    TypeAdapter,
    ValidationError,
    create_model,
)

from lzero_marl.config import lightzero
from lzero_marl.config.keys import key_names
from lzero_marl.config.scalars import Typed, TypedFlag
from lzero_marl.errors import UserError, suggest
from lzero_marl.utils.user_code import Code

T = TypeVar("T")
_BRANCH = "<branch>"  # starts the tag of a union's member, which pydantic puts in an error's path
_KINDS = {
    "int": "a whole number",
    "float": "a finite number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a mapping",
    "model": "a mapping of keys to values",
}
_REMOVED = {
    "policy.learn.batch_size": "Did you mean 'policy.learn.batch_teams'? A batch always holds whole teams.",
    "env.standardise": "Leave it out: units always come from the data.",
    "env.pictures": "Leave it out: pictures always go through a convolution.",
}
_LIMITS = {"greater_than_equal": "at least", "greater_than": "above", "less_than_equal": "at most"}


def build(cls: type[T], values: Any, path: str = "") -> T:
    """An instance of the dataclass `cls` from a mapping that states only what differs from the defaults."""
    try:
        return _adapter(cls).validate_python(values)  # type: ignore[arg-type]
    except ValidationError as failure:
        errors = failure.errors()
        first = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
        raise UserError(_message(first, cls, path)) from None


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(_checked(cls))


def _checked(kind: Any) -> Any:
    """A type as pydantic should read it: "3" and true are no numbers, though 1e5 is a whole one."""
    origin, args = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _section(kind)
    if origin in (Union, UnionType):
        return _union(args)
    if origin is list:
        return Annotated[list[_checked(args[0])], BeforeValidator(_listed if args[0] is str else _as_given)]  # type: ignore[misc]
    if origin is dict:
        return dict[Annotated[str, PlainValidator(str)], _checked(args[1])]  # type: ignore[misc]
    if kind in (int, float):
        return Annotated[kind, BeforeValidator(lambda value: _number(value, kind))]
    if kind is bool:
        return Annotated[StrictBool, BeforeValidator(_flag)]
    return Annotated[str, PlainValidator(_text)] if kind is str else kind


def _section(cls: Any) -> Any:
    hints, keys = get_type_hints(cls), {}
    for i, spec in enumerate(fields(cls)):  # under an alias, since a model reserves some names
        limits = Field(ge=spec.metadata.get("low"), gt=spec.metadata.get("above"), le=spec.metadata.get("high"))
        required = spec.default is MISSING and spec.default_factory is MISSING
        kind = Annotated[_checked(hints[spec.name]), limits]  # type: ignore[valid-type]
        keys[f"key{i}"] = kind, Field(... if required else None, alias=spec.name)
    model = create_model(cls.__name__, __config__=ConfigDict(extra="forbid"), **keys)  # type: ignore[call-overload]

    def instance(checked: Any) -> Any:
        return cls(**{model.model_fields[name].alias: getattr(checked, name) for name in checked.model_fields_set})

    return Annotated[model, AfterValidator(instance)]


def _union(members: tuple[Any, ...]) -> Any:
    """Text or a mapping is told apart by the value, so that only the member that was meant reports an error."""
    kinds = [member for member in members if member is not NoneType]
    union = Union[tuple(map(_checked, kinds))]  # type: ignore[valid-type]  # noqa: UP007
    if len(kinds) == 2 and get_origin(kinds[1]) is dict:
        tagged = tuple(Annotated[_checked(kind), Tag(f"{_BRANCH}{i}")] for i, kind in enumerate(kinds))
        union = Annotated[Union[tagged], Discriminator(lambda value: f"{_BRANCH}{isinstance(value, Mapping):d}")]  # noqa: UP007
    return union | None if NoneType in members else union


def _number(value: Any, kind: type) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool | TypedFlag)
    if not is_number or not abs(value) < 2**63:
        raise ValueError(_KINDS[kind.__name__])
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _flag(value: Any) -> Any:
    return bool(value) if isinstance(value, TypedFlag) else value


def _text(value: Any) -> str:
    """A `Code` stays one."""
    if isinstance(value, Typed):
        return value.text
    if not isinstance(value, str | PurePath):
        raise ValueError("text")
    return value if isinstance(value, Code) else str(value)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Typed) else _as_given(value)


def _as_given(value: Any) -> Any:
    if not isinstance(value, list | tuple):  # a set has no order
        raise ValueError(_KINDS["list"])
    return value


def _message(error: Any, cls: type, prefix: str) -> str:
    steps = [step for step in error["loc"] if not str(step).startswith(_BRANCH)]
    path = (prefix + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)[1:]).rstrip(".")
    kind, value = error["type"], error["input"]
    if kind in ("extra_forbidden", "invalid_key"):
        return f"Unknown config key '{path}'. {_hint(str(steps[-1]), path, _type_at(cls, steps[:-1]), cls, prefix)}"
    if kind == "missing":
        return f"{path} must be given."
    if kind == "literal_error":
        return f"{path} cannot be {value!r}. {suggest(value, map(str, get_args(_type_at(cls, steps))))}"
    if kind in _LIMITS:
        (limit,) = error["ctx"].values()
        return f"{path} must be {_LIMITS[kind]} {int(limit) if limit % 1 == 0 else limit}, not {value}."
    wanted = error["ctx"]["error"] if kind == "value_error" else _KINDS.get(kind.partition("_")[0])
    if isinstance(wanted, ValueError) and str(wanted) not in (*_KINDS.values(), "text"):
        return f"{path}: {wanted}"  # from the `__post_init__` of the user's options
    return f"{path or 'A config'} must be {wanted}, not {value!r}." if wanted else f"{path}: {error['msg']}."


def _type_at(kind: Any, steps: list[Any]) -> Any:
    for step in steps:
        kind = get_type_hints(kind)[step] if is_dataclass(kind) else get_args(kind)[-1]
        if get_origin(kind) in (Union, UnionType):
            kind = [member for member in get_args(kind) if member is not NoneType][-1]
    return kind


def _hint(name: str, path: str, section: Any, cls: type, prefix: str) -> str:
    """Our name for a key of LightZero's, the same name elsewhere in the config, or else the nearest one beside it."""
    if translated := _REMOVED.get(path) or lightzero.advice(path):
        return translated
    if elsewhere := [dotted for dotted in key_names(cls, prefix) if dotted.rpartition(".")[2] == name]:
        return f"Did you mean '{elsewhere[0]}'?"
    siblings = [spec.name for spec in fields(section)]
    return suggest(name, siblings).replace("mean '", f"mean '{path.removesuffix(name)}")
