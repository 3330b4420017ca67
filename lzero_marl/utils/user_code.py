"""The user's own functions and objects in a config.

Files hold only names. In memory a name is a `Code`, which carries its object wherever the config goes. A name read from
a checkpoint is plain text, so opening someone else's checkpoint imports nothing.
"""

import functools
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from lzero_marl.errors import UserError
from lzero_marl.utils.fingerprints import Fingerprint, fingerprint

TASK_KEYS = ("env.tasks", "env.judged_tasks", "env.eval_tasks", "adapt.tasks", "online.tasks")
KEYS = (*TASK_KEYS, "env.entities", "policy.model.encoder", "policy.algorithm")
_FUNCTION = r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*(-[0-9a-f]{6}|-[0-9a-f]{8})?(~\d+)?"
_REWARD = r"(@[^@=/:]+=[^@/:]*)*"
_NAME = re.compile(rf"({_FUNCTION}|gym:[\w.]+:[^@]+){_REWARD}")


class Code(str):
    """A name that the user gave to this process: with its object, or else as permission to import it."""

    given: Any = None
    fingerprint: Fingerprint | None = None

    @classmethod
    def of(cls, given: Any) -> "Code":
        """A function is named by its module and its arguments. A task and an algorithm have a `name`."""
        marks = fingerprint(given) if callable(given) else Fingerprint(given.name, given.name, (id(given),), ())
        code = cls(marks.name)
        code.given, code.fingerprint = given, marks
        return code

    def renamed(self, name: str) -> "Code":
        code = Code(name)
        vars(code).update(vars(self))
        return code

    def __deepcopy__(self, _: Any) -> "Code":
        return self


# So that a run need not be given its code again in the process that trained it.
_by_run: dict[Path, dict[str, Code]] = {}
_by_name: dict[str, Code] = {}


def is_name(text: str) -> bool:
    """Whether this names code: `module:function`, `file.py:function` or `gym:module:id`, with a reward or without."""
    return _NAME.fullmatch(text) is not None


def without_reward(name: str) -> str:
    """`NAME` of `NAME@red=1@blue=-1`. What the user gave stays a `Code`."""
    world = re.sub(rf"{_REWARD}$", "", name)
    if world == name or getattr(name, "given", None) is not None:
        return name
    return admit(world) if isinstance(name, Code) else recall(world)


def is_object(value: Any) -> bool:
    """Whether this is a function, a task or an algorithm, as opposed to a name or other data."""
    return callable(value) or (not isinstance(value, str | Path) and isinstance(getattr(value, "name", None), str))


def admit(value: Any, known: list[Code] | None = None) -> Any:
    """What the user gave, or a list of such, as `Code`. It gets a name that no other object among `known` has."""
    known = [] if known is None else known
    if isinstance(value, list | tuple):
        return [admit(item, known) for item in value]
    if is_object(value):
        code = _apart_from(known, Code.of(value))
    elif isinstance(value, Code):
        code = value
    elif isinstance(value, str) and is_name(value):
        code = _by_name.get(value) or Code(value)
    else:
        return value
    known.append(code)
    if code.given is None or callable(code.given):
        _by_name[str(code)] = code
    return code


def admitted(values: Mapping[str, Any]) -> dict[str, Any]:
    """The user's nested config values, with what they give under `KEYS` admitted."""
    known: list[Code] = []
    return _mapped(values, lambda value: admit(value, known))


def resolve(name: str, key: str) -> Any:
    """The object behind the value of a config key."""
    if isinstance(name, Code):
        return _imported(name) if name.given is None else name.given
    if not is_name(name):
        raise UserError(f"{key} must be a function, `module:function` or `file.py:function`, not '{name}'.")
    argument = key.rpartition(".")[2]
    raise UserError(
        f"This run was trained with your own {argument} ({name}), and a checkpoint never imports code. "
        f"Give it again: {key}=MODULE:NAME on the command line, or {argument}= in Agent.load."
    )


def resolve_function(name: str, key: str) -> Callable[..., Any]:
    if not callable(function := resolve(name, key)):
        raise UserError(f"{key} must be a function, and {name} is a {type(function).__name__}.")
    return function


def remember(folder: Path, values: Mapping[str, Any]) -> None:
    """Notes the code in the config of the run in `folder`."""
    _by_run[folder.resolve()] = {str(name): name for name in _names(values) if isinstance(name, Code)}


def recall(name: Any, folder: Path | None = None) -> Any:
    """The code that this process was given under a saved name, or else the name."""
    if isinstance(name, list):
        return [recall(item, folder) for item in name]
    if not isinstance(name, str):
        return name
    own = _by_run.get(folder.resolve(), {}) if folder else {}
    return own.get(name) or _by_name.get(name, name)


def recalled(folder: Path | None, values: Mapping[str, Any]) -> dict[str, Any]:
    return _mapped(values, lambda name: recall(name, folder))


def named_as_saved(values: Mapping[str, Any], saved: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """`values`, where a function that the run in `folder` knows under another name has that name.

    The first release made other names, and a name changes when an argument, such as a counter, is changed in place.
    """
    ours, theirs = list(dict.fromkeys(_names(values))), list(dict.fromkeys(_names(saved)))
    renamed = {}
    for name in theirs:
        earlier = _by_run.get(folder.resolve(), {}).get(name)
        heirs = [code for code in ours if code not in theirs and _was(code, name, earlier)]
        if name not in ours and len(heirs) == 1:
            renamed[heirs[0]] = heirs[0].renamed(name)

    def rename(value: Any) -> Any:
        return [rename(item) for item in value] if isinstance(value, list) else renamed.get(value, value)

    return _mapped(values, rename)


def _was(code: str, name: str, earlier: Code | None) -> bool:
    marks = code.fingerprint if isinstance(code, Code) else None
    if marks is None:
        return False
    same_objects = earlier is not None and earlier.fingerprint is not None and earlier.fingerprint.bound == marks.bound
    return marks.former == name or (bool(marks.bound) and same_objects)


def _apart_from(known: Sequence[Code], code: Code) -> Code:
    assert code.fingerprint is not None
    namesakes = {other: other.fingerprint for other in known if other.partition("~")[0] == code}
    for other, marks in namesakes.items():
        if marks is None or marks.opaque == code.fingerprint.opaque:
            return other
    return code.renamed(f"{code}~{len(namesakes) + 1}") if namesakes else code


def _sections(values: Mapping[str, Any]) -> Iterator[tuple[Any, str]]:
    """The mapping that holds each of `KEYS` that is there, and its name in it."""
    for key in KEYS:
        *path, name = key.split(".")
        section: Any = values
        for step in path:
            section = section.get(step) if isinstance(section, Mapping) else None
        if isinstance(section, Mapping) and name in section:
            yield section, name


def _names(values: Mapping[str, Any]) -> Iterator[Any]:
    for section, name in _sections(values):
        yield from section[name] if isinstance(section[name], list) else [section[name]]


def _mapped(values: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    def copied(value: Any) -> Any:
        return {name: copied(item) for name, item in value.items()} if isinstance(value, Mapping) else value

    result = copied(values)
    for section, name in _sections(result):
        section[name] = change(section[name])
    return result


def _imported(name: str) -> Any:
    where, _, path = name.rpartition(":")
    file = Path(where).expanduser().resolve() if where.endswith(".py") else None
    folder = str(file.parent if file else Path.cwd())
    if folder not in sys.path:  # as `python` has it, and an installed command does not
        sys.path.append(folder)
    try:
        module = _run_file(file, file.stat().st_mtime_ns) if file else pkgutil.resolve_name(f"{where}:")
    except Exception as error:
        raise UserError(f"Cannot import {name}: {type(error).__name__}: {error}") from error
    try:
        return attrgetter(path)(module)
    except AttributeError:
        raise UserError(f"{where} has no function or object '{path}'.") from None


@functools.cache
def _run_file(file: Path, _changed: int) -> SimpleNamespace:
    return SimpleNamespace(**runpy.run_path(str(file)))
