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
from lzero_marl.utils.fingerprints import Fingerprint, fingerprint, module_name
from lzero_marl.utils.former_names import former_names
from lzero_marl.utils.scripts import PREFIX, Script, function_name

TASK_KEYS = ("env.tasks", "env.judged_tasks", "env.eval_tasks", "adapt.tasks", "online.tasks")
IDENTIFIED_KEYS = (*TASK_KEYS, "env.entities", "policy.model.encoder", "env.partners", "run.imitate")
KEYS = (*IDENTIFIED_KEYS, "policy.algorithm")  # an algorithm is known by its own `name`
_FUNCTION = r"(.+\.py|[^\W\d][\w.]*):[^\W\d][\w.]*(-[0-9a-f]{6}|-[0-9a-f]{8})?(~\d+)?"
_REWARD = r"(@[^@=]+=[^@/:]*)*"
_NAME = re.compile(rf"(({PREFIX})?{_FUNCTION}|gym:[\w.]+:[^@]+){_REWARD}")


class Code(str):
    """A name that the user gave to this process: with its object, or else as permission to import it."""

    given: Any = None
    fingerprint: Fingerprint | None = None  # of `given`, which keeps it when it is sent to another process

    @classmethod
    def of(cls, given: Any) -> "Code":
        """A function is named by its module and its arguments. A task and an algorithm have a `name`."""
        prefix, given = (PREFIX, given.function) if isinstance(given, Script) else ("", given)
        marks = fingerprint(given) if callable(given) or hasattr(given, "simulator") else None
        code = cls(prefix + marks.name if marks else given.name)
        code.given, code.fingerprint = given, marks
        return code

    def marks(self) -> Fingerprint:
        """It imports what was given only by name."""
        return self.fingerprint or fingerprint(resolve(self, ""), file_in(self))

    def renamed(self, name: str) -> "Code":
        code = Code(name)
        code.given, code.fingerprint = resolve(self, ""), self.marks()
        return code

    def spellings(self) -> list[str]:
        """The names under which a run or a dataset that has no digest may know it."""
        marks = self.marks()
        by_file = [f"{marks.file.name}:{marks.name.rpartition(':')[2]}"] if marks.file else []
        former = former_names(self.given) if callable(self.given) and not file_in(self) else []
        return list(dict.fromkeys([str(self), as_module(self), marks.name, *by_file, *former]))

    def answers_to(self, name: str) -> bool:
        if (file := file_in(name)) and file.exists():
            functions = [spelling.rpartition(":")[2] for spelling in self.spellings()]
            return file == self.marks().file and name.rpartition(":")[2] in functions
        return as_module(name.partition("~")[0]) in self.spellings()

    def __deepcopy__(self, _: Any) -> "Code":
        return self


# So that a run need not be given its code again in the process that trained it.
_by_run: dict[Path, dict[str, Code]] = {}
_by_name: dict[str, Code] = {}


def is_name(text: str) -> bool:
    """Whether this names code: `module:function`, `file.py:function` or `gym:module:id`, with a reward or without."""
    return _NAME.fullmatch(text) is not None


def file_in(name: str) -> Path | None:
    """Of `file.py:function`."""
    where = function_name(name).rpartition(":")[0]
    return Path(where).expanduser().resolve() if where.endswith(".py") else None


def as_module(name: str) -> str:
    """`file.py:function` as `module:function`."""
    file = file_in(name)
    return f"{module_name(file)}:{name.rpartition(':')[2]}" if file else str(name)


def split_reward(name: str) -> tuple[str, str]:
    """`NAME` and `@red=1@blue=-1`, of the two together."""
    world = re.sub(rf"{_REWARD}$", "", name)
    return world, name.removeprefix(world)


def plain_reward(reward: str) -> str:
    """One spelling of `@red=1@blue=-1`."""
    try:
        weights = {name: float(weight) for name, weight in (part.split("=") for part in reward.split("@")[1:])}
    except ValueError:
        return reward
    return "".join(f"@{name}={weight!r}" for name, weight in sorted(weights.items()))


def without_reward(name: str) -> str:
    """`NAME` of `NAME@red=1@blue=-1`. What the user gave stays a `Code`."""
    world, reward = split_reward(name)
    if not reward or not isinstance(name, Code):
        return recall(world) if reward else name
    if name.given is None:
        return admit(world)
    return name if getattr(name.given, "name", None) == name else name.renamed(world)


def is_object(value: Any) -> bool:
    """Whether this is a function, a script, a task or an algorithm, as opposed to a name or other data."""
    has_a_name = not isinstance(value, str | Path) and isinstance(getattr(value, "name", None), str)
    return callable(value) or isinstance(value, Script) or has_a_name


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
        code = Code(value)  # with no fingerprint, and from a file with no object, since either may have changed
        code.given = None if file_in(value) else getattr(_by_name.get(value), "given", None)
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


def worlds_in(values: Mapping[str, Any]) -> list[Any]:
    """The names under `IDENTIFIED_KEYS` in a config's values, each once and without a reward."""
    return list(dict.fromkeys(without_reward(name) for name in _names(values, IDENTIFIED_KEYS) if name))


def renamed(values: Mapping[str, Any], names: Mapping[Code, str]) -> dict[str, Any]:
    """A config's values with other `names` for some of its code, also where a task is a key or has a reward."""
    codes = {str(code): code.renamed(name) for code, name in names.items()}
    _by_name.update({str(code): code for code in codes.values()})

    def rename(value: Any) -> Any:
        if isinstance(value, list):
            return [rename(item) for item in value]
        world, reward = split_reward(value) if isinstance(value, str) else (None, "")
        return codes[world].renamed(codes[world] + reward) if world in codes else value

    result = _mapped(values, rename)
    for section, name in _sections(result, ("data.paths", "data.quality")):
        if isinstance(section[name], Mapping):
            section[name] = {rename(task): each for task, each in section[name].items()}
    for section, name in _sections(result, ("env.eval_rewards",)):
        section[name] = [row | {"task": rename(row["task"])} for row in section[name]]
    return result


def _apart_from(known: Sequence[Code], code: Code) -> Code:
    namesakes = {other: other.fingerprint for other in known if other.partition("~")[0] == code}
    for other, marks in namesakes.items():
        if marks is None or code.fingerprint is None or marks.digest == code.fingerprint.digest:
            return other
    return code.renamed(f"{code}~{len(namesakes) + 1}") if namesakes else code


def _sections(values: Mapping[str, Any], keys: Sequence[str] = KEYS) -> Iterator[tuple[Any, str]]:
    """The mapping that holds each of the `keys` that is there, and its name in it."""
    for key in keys:
        *path, name = key.split(".")
        section: Any = values
        for step in path:
            section = section.get(step) if isinstance(section, Mapping) else None
        if isinstance(section, Mapping) and name in section:
            yield section, name


def _names(values: Mapping[str, Any], keys: Sequence[str] = KEYS) -> Iterator[Any]:
    for section, name in _sections(values, keys):
        for value in section[name].values() if isinstance(section[name], Mapping) else [section[name]]:
            yield from value if isinstance(value, list) else [value]


def _mapped(values: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    def copied(value: Any) -> Any:
        return {name: copied(item) for name, item in value.items()} if isinstance(value, Mapping) else value

    result = copied(values)
    for section, name in _sections(result):
        value = section[name]
        section[name] = {k: change(each) for k, each in value.items()} if isinstance(value, Mapping) else change(value)
    return result


def _imported(name: str) -> Any:
    (where, _, path), file = function_name(name).rpartition(":"), file_in(name)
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
