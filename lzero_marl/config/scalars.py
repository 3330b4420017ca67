"""YAML's plain words, taken as they were typed.

YAML 1.1 reads `010` as 8, `1:30` as 90, `1e-3` as text and `NO` as false. Here a number is decimal, and a number or a
flag keeps its text, for a key that wants text.
"""

import re
from typing import Any

import yaml

YAML_TYPE = "tag:yaml.org,2002:"


class Typed:
    text: str

    def __str__(self) -> str:
        return self.text


class TypedInt(Typed, int):
    pass


class TypedFloat(Typed, float):
    pass


class TypedFlag(Typed, int):
    """`yes`, `no`, `on` or `off`, as 1 or 0."""


class Loader(yaml.SafeLoader):
    pass


class Dumper(yaml.SafeDumper):
    """Quotes the text that `Loader` would take for a number."""


def _typed(kind: Any, value: float, text: str) -> Any:
    typed = kind(value)
    typed.text = text
    return typed


def _int(_: Loader, node: yaml.ScalarNode) -> Any:
    if ":" in node.value:
        return node.value
    digits = node.value.replace("_", "")
    return _typed(TypedInt, int(digits, 10 if digits.lstrip("+-").isdecimal() else 0), node.value)


def _float(loader: Loader, node: yaml.ScalarNode) -> Any:
    return node.value if ":" in node.value else _typed(TypedFloat, loader.construct_yaml_float(node), node.value)


def _flag(loader: Loader, node: yaml.ScalarNode) -> Any:
    flag = loader.construct_yaml_bool(node)
    return flag if node.value.lower() in ("true", "false") else _typed(TypedFlag, flag, node.value)


for _class in (Loader, Dumper):
    _class.add_implicit_resolver(f"{YAML_TYPE}int", re.compile(r"^[-+]?0[0-9_]+$"), list("-+0"))
    _class.add_implicit_resolver(
        f"{YAML_TYPE}float", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
    )
Loader.add_constructor(f"{YAML_TYPE}int", _int)
Loader.add_constructor(f"{YAML_TYPE}float", _float)
Loader.add_constructor(f"{YAML_TYPE}bool", _flag)
Loader.add_constructor(f"{YAML_TYPE}timestamp", lambda _, node: node.value)
Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))
