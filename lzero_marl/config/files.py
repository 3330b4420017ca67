"""Reading YAML, and laying `KEY=VALUE` settings over a config."""

import copy
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from lzero_marl.config.scalars import YAML_TYPE, Dumper, Loader
from lzero_marl.errors import UserError
from lzero_marl.utils import user_code

MAX_BYTES = 1 << 20
MAX_NODES = 100_000
MAX_DEPTH = 32  # of nested keys
# The keys of these mappings are the user's names, in which a dot is a dot.
BY_NAME = ("env.teams", "env.partners", "data.paths", "data.quality", "policy.learn.loss_weights")


def to_yaml(values: Mapping[str, Any]) -> str:
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        loader = Loader(text)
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
    """Refuses a key that is given twice, dotted or nested, where plain YAML keeps the last. Every key is text."""
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _check_keys(item, "", set())
    names = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        name = str(key.value)
        if isinstance(key, yaml.ScalarNode) and key.tag != f"{YAML_TYPE}merge":
            key.tag = f"{YAML_TYPE}str"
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
    values = copy.deepcopy(_parsed_file(data, str(path)))
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold a mapping of keys to values.")
    return values


@functools.lru_cache(8)
def _parsed_file(data: bytes, source: str) -> Any:
    """A command reads a run's config several times, and parsing it is slow."""
    return parse_yaml(data, source)


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` words, whose values are YAML, as a nested dict."""
    values: dict[str, Any] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals or not name:
            raise UserError(f"'{setting}' is not a setting of the form KEY=VALUE.")
        value = parse_yaml(text, f"The value of {name:.100}")
        is_cut_short = isinstance(value, str) and text.startswith(f"{value} #")  # YAML's comment, as in `try #2`
        values = merged(values, {name: text if is_cut_short else value})
    return values


def merged(base: Mapping[str, Any], changes: Mapping[str, Any], path: tuple[str, ...] = ()) -> dict[str, Any]:
    """`base` with `changes` laid over it, both of the section at `path`. A dotted key stands for nested ones."""
    if len(path) > MAX_DEPTH:
        raise UserError(f"Unknown config key '{'.'.join(path):.60}...': it has more than {MAX_DEPTH} parts.")
    result, holds_names = dict(base), ".".join(path).endswith(BY_NAME)
    for key, value in changes.items():
        dotted = str(user_code.admit(key) if user_code.is_object(key) else key)
        name, dot, rest = (dotted, "", "") if holds_names else dotted.partition(".")
        value = {rest: value} if dot else value
        if isinstance(value, Mapping):
            value = merged(result[name] if isinstance(result.get(name), Mapping) else {}, value, (*path, name))
        result[name] = value
    return result
