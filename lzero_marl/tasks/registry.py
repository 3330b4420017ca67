"""Families of tasks, and finding a task by its id."""

import copy
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.libraries import EXAMPLES, is_library_id
from lzero_marl.tasks.base import Task, feature_weights
from lzero_marl.utils import user_code
from lzero_marl.utils.user_code import Code


class Family(NamedTuple):
    """Tasks by id. Give one to `register`, or name it in the entry point group `lzero_marl.tasks`."""

    find: Callable[[str], Task | None]  # None if the id belongs to another family
    example: str


_registered: list[Family] = []


def register(family: Family) -> None:
    """Adds a family of tasks for this process, and for the workers and the trials that it starts."""
    if not isinstance(family, Family):
        raise UserError(f"register takes a Family, not a {type(family).__name__}.")
    if family not in _registered:
        _registered.append(family)


def registered() -> list[Family]:
    return list(_registered)


def load_entry(entry: EntryPoint) -> Any:
    """What an entry point names, with a clear error if another package hides our `zoo`."""
    try:
        return entry.load()
    except ModuleNotFoundError as error:
        spec = find_spec("zoo")
        if spec is None or not (error.name or "").startswith("zoo"):
            raise
        where = Path(next(iter(spec.submodule_search_locations or [spec.origin or "."])))
        owner = "LightZero's" if (where.parent / "lzero").is_dir() else "another"
        raise UserError(
            f"Cannot import {entry.module}: {owner} `zoo` package, at {where}, hides the one of lzero-marl. "
            "Use a separate environment for each, and start from a folder that holds no other `zoo`."
        ) from None


@cache
def _installed() -> list[Family]:
    return [load_entry(entry) for entry in entry_points(group="lzero_marl.tasks")]


def families() -> list[Family]:
    return _registered + _installed()


def family_task(name: str) -> Task | None:
    if "@" in name and not user_code.is_name(name):
        return with_reward(find_task(name.partition("@")[0]), name)
    if (world := user_code.without_reward(name)) != name:
        return (plain := family_task(world)) and with_reward(plain, name)
    task = next((task for family in families() if (task := family.find(str(name))) is not None), None)
    return None if task is None else named(task, name)


def is_own_code(name: str) -> TypeGuard[Code]:
    """Whether this is the user's function or task. An id such as smax:MMM has the form of a function too."""
    if not isinstance(name, Code) or is_library_id(name):
        return False
    return name.given is not None or family_task(name) is None


def named(task: Task, name: str) -> Task:
    """The task under the name that a config has for it."""
    if not isinstance(task, Task):
        raise UserError(f"{name} must be a Task, not a {type(task).__name__}.")
    if getattr(task, "name", None) != name:
        task = copy.copy(task)
        task.name = str(name)
    return task


def find_task(name: str) -> Task:
    """The task of an id. `ID@west=1@east=-1` is that task with those reward weights on its features."""
    if task := family_task(name):
        return task
    if user_code.is_name(name):
        raise UserError(
            f"{name} is your own environment, and a checkpoint never imports code. Give it again: "
            "--task MODULE:FUNCTION on the command line, or tasks=[make_env] in Python."
        )
    if not _installed():
        raise UserError(f"Unknown task '{name}': no tasks are installed. Run `pip install -e .` in the checkout.")
    raise UserError(f"Unknown task '{name}'. Task ids look like: {', '.join(examples())}.")


def examples() -> list[str]:
    """An id of each form."""
    return [*(family.example for family in families()), *EXAMPLES]


def with_reward(task: Task, name: str) -> Task:
    """The task under `name`, which is its own followed by weights."""
    world, parts = task.name, name.removeprefix(task.name).split("@")[1:]
    try:
        reward = {feature: float(weight) for feature, weight in (part.split("=") for part in parts)}
    except ValueError:
        raise UserError(
            f"Unknown task '{name}'. A task with another reward looks like {world}@NAME=1@OTHER=-1."
        ) from None
    task = copy.copy(task)
    task.name, task.reward_suffix = str(name), name.removeprefix(world)
    task.weights = tuple(feature_weights(task, reward).tolist())
    return task
