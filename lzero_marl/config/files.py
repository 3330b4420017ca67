"""Reading YAML, and laying `KEY=VALUE` settings over a config."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from lzero_marl.errors import UserError
from lzero_marl.utils import user_code

MAX_BYTES = 1 << 20
MAX_NODES = 100_000


class TextNumber(float):
    """A word such as `1e-3`, which plain YAML takes for text. It is a number, unless its key wants text."""

    text: str

    def __new__(cls, text: str) -> "TextNumber":
        number = super().__new__(cls, text.replace("_", ""))
        number.text = text
        return number

    def __getnewargs__(self) -> tuple[Any]:
        return (self.text,)

    def __str__(self) -> str:
        return self.text


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""


for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver(
        "!number", re.compile(r"^[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
    )
_Loader.add_constructor("!number", lambda _, node: TextNumber(node.value))
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))


def to_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_size(root, source)
        _check_keys(root, "", set())
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "a tab; indent with spaces" if "'\\t'" in (error.problem or "") else error.problem
        raise UserError(f"{source}{line} is not valid YAML: {problem}.") from None
    except UserError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _check_size(root: yaml.Node, source: str) -> None:
    """Counts values with every alias expanded, and gives up at the limit."""
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.CollectionNode):
            children = [n for pair in node.value for n in pair] if isinstance(node, yaml.MappingNode) else node.value
            waiting += children
            count += len(children)
        if count > MAX_NODES:
            raise UserError(f"{source} expands to more than {MAX_NODES:,} values.")


def _check_keys(node: yaml.Node, path: str, given: set[str]) -> None:
    """Refuses a key that is given twice, dotted or nested, where plain YAML keeps the last."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _check_keys(item, "", set())
    names = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        name = str(key.value)
        if name in names or path + name in given:
            raise yaml.MarkedYAMLError(problem=f"the key '{name}' appears twice", problem_mark=key.start_mark)
        names.add(name)
        if not isinstance(value, yaml.MappingNode):
            given.add(path + name)
        _check_keys(value, f"{path}{name}.", given)


def read_yaml(path: Path) -> dict[str, Any]:
    """A file's mapping, with dotted keys nested."""
    return merged({}, read_mapping(path))


def read_mapping(path: Path) -> dict[Any, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes for a config.")
    values = parse_yaml(data, str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold a mapping of keys to values.")
    return values


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words, whose values are YAML, as a nested dict."""
    values: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or not name:
            raise UserError(f"'{setting}' is not a setting of the form KEY=VALUE.")
        values = merged(values, {name: parse_yaml(text, f"The value of {name}")})
    return values


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it. A dotted key stands for nested ones."""
    result = dict(base)
    for dotted, value in changes.items():
        name, dot, rest = str(user_code.admit(dotted) if callable(dotted) else dotted).partition(".")
        value = {rest: value} if dot else value
        if isinstance(value, Mapping):
            value = merged(result[name] if isinstance(result.get(name), Mapping) else {}, value)
        result[name] = value
    return result
