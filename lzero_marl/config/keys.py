"""Declaring config keys, and listing them."""

from collections.abc import Iterator
from dataclasses import Field, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any

# A key whose default, null, is filled in from the task before a run starts. So code that trains or plays sees a value.
if TYPE_CHECKING:
    DerivedBool = bool
    DerivedFloat = float
    DerivedInt = int
else:
    DerivedBool, DerivedFloat, DerivedInt = bool | None, float | None, int | None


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


def key_names(cls: Any, prefix: str = "") -> Iterator[str]:
    """The dotted name of every key of a section's class."""
    for spec in fields(cls):
        yield from key_names(spec.type, f"{prefix}{spec.name}.") if is_dataclass(spec.type) else [prefix + spec.name]
