"""`grid_search`: every combination of the values offered anywhere in nested lists and mappings."""

import hashlib
import json
import math
import re
from itertools import product
from typing import Any

from lzero_marl.config.scalars import TypedFlag
from lzero_marl.errors import UserError

GRID, MAX_NAME = "grid_search", 100
Point = dict[str, Any]  # the chosen values, by dotted key


def count(node: Any, path: str = "") -> int:
    """How many combinations there are, without making them."""
    if isinstance(node, dict) and GRID in node:
        if len(node) > 1 or not isinstance(node[GRID], list) or not node[GRID]:
            raise UserError(
                f"{path or 'An experiment'} must be just {{{GRID}: [VALUE, ...]}}, with at least one value."
            )
        return sum(count(option, path) for option in node[GRID])
    return math.prod(count(child, _below(path, name)) for name, child in _children(node))


def expand(node: Any, path: str = "") -> list[tuple[Point, Any]]:
    """Each point of the grid, with the node as it is there."""
    if isinstance(node, dict) and GRID in node:
        return [({path: value}, value) for option in node[GRID] for _, value in expand(option, path)]
    if not (children := _children(node)):
        return [({}, node)]
    results = []
    for choices in product(*(expand(child, _below(path, name)) for name, child in children)):
        values = [value for _, value in choices]
        point = {name: value for chosen, _ in choices for name, value in chosen.items()}
        results.append((point, dict(zip(node, values, strict=True)) if isinstance(node, dict) else values))
    return results


def as_text(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(as_text, value)) or "none"
    if isinstance(value, dict):
        return "+".join(f"{name}={as_text(item)}" for name, item in value.items()) or "none"
    value = bool(value) if isinstance(value, TypedFlag) else value
    return value if isinstance(value, str) else json.dumps(value, default=str)


def folder_name(text: str) -> str:
    """A name that any file system takes. If it had to change, a digest keeps it apart from others."""
    safe = re.sub(r"[^A-Za-z0-9_=,+.-]", "-", text)[:MAX_NAME].strip(".-")
    return safe if safe and safe == text else f"{safe}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _children(node: Any) -> list[tuple[Any, Any]]:
    return list(node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ())


def _below(path: str, name: Any) -> str:
    return f"{path}.{name}" if path else str(name)
