"""The tasks of one command, as objects."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.libraries import is_library_id, maker_of
from lzero_marl.tasks.adapters.opening import open_environment
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.registry import find_task, is_own_code, named, with_reward
from lzero_marl.utils import user_code

TaskName = str | Task | Callable[[], Any]  # an id, a task, or a function that makes an environment
REQUIRED = ("family", "num_agents", "observation_size", "num_entities", "entity_size", "action_names")


class TaskSet:
    """Opens each task of a config once. A name means something only within its set, so no two sets can be confused."""

    def __init__(self, env: EnvConfig) -> None:
        self.env = env
        self._given = {name: name for name in env.tasks + env.eval_tasks}  # from plain text to its `Code`
        self._opened: dict[str, Task] = {}

    def __getitem__(self, name: str) -> Task:
        if name not in self._opened:
            self._opened[str(name)] = _checked(self._open(self._given.get(name) or user_code.recall(name)))
            if self.env.metrics and not isinstance(self._opened[name], OwnTask):
                raise UserError(f"env.metrics is for your own environment, and {name} reports its own.")
            if self.env.shaping and not isinstance(self._opened[name], OwnTask):
                raise UserError(f"env.shaping is for your own environment, and {name} has no info to take it from.")
        return self._opened[name]

    @property
    def trained(self) -> list[Task]:
        return [self[name] for name in self.env.tasks]

    @property
    def unseen(self) -> list[Task]:
        return [self[name] for name in self.env.eval_tasks]

    @property
    def judged(self) -> list[Task]:
        """Those whose scores pick the best checkpoint."""
        return [self[name] for name in self.env.judged_tasks or self.env.tasks]

    def under(self, env: EnvConfig) -> "TaskSet":
        """The same tasks, for a config that has since been filled in from them."""
        tasks = TaskSet(env)
        tasks._opened = dict(self._opened) if env.layouts == self.env.layouts else {}
        return tasks

    def evaluated(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks to evaluate for these, each once."""
        return [self[name] for name in dict.fromkeys(task.evaluated_as or task.name for task in tasks)]

    def check_engines(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task.check_engine()
            if self.env.manager.type == "subprocess" and not task.forkable:
                raise UserError(f"{task.name} does not survive a fork, so env.manager.type must be base.")

    def _open(self, name: str) -> Task:
        if (world := user_code.without_reward(name)) != name:
            return with_reward(self._open(world), name)
        if is_library_id(name):
            return open_environment(str(name), maker_of(name), self.env)
        if not is_own_code(name):
            return find_task(name)
        code = name.renamed(name)  # with its object, and its fingerprint from before it is played
        given = code.given
        task = open_environment(str(name), given, self.env) if callable(given) else copy.copy(named(given, name))
        task.given_as = code
        return task


def _checked(task: Task) -> Task:
    if missing := [name for name in REQUIRED if not hasattr(task, name)]:
        raise UserError(f"The task {task.name} must set {', '.join(missing)}.")
    if len(task.features) != len(task.weights):
        raise UserError(f"The task {task.name} has {len(task.features)} features, but {len(task.weights)} weights.")
    return task
