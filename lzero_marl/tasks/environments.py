"""The environments of a collector or an evaluator: a `VectorEnv` for each task that it plays."""

import sys
from contextlib import suppress
from dataclasses import replace
from typing import Literal, Self

from lzero_marl.config import EnvConfig
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.tasks.pool import Pool, PoolEnv
from lzero_marl.tasks.task_set import TaskSet
from lzero_marl.tasks.vector import VectorEnv
from lzero_marl.utils.hangs import CLOSE_SECONDS, within
from lzero_marl.utils.seeds import stream

Purpose = Literal["collect", "eval"]
HEAVY_SIMULATORS = 2  # for collecting, and as many for evaluating


class Environments:
    """Each has `count` copies. Closing them leaves no process behind."""

    def __init__(self, tasks: TaskSet, purpose: Purpose, seed: int) -> None:
        tasks.check_engines(tasks.trained)
        played = tasks.trained + (tasks.unseen if purpose == "eval" else [])
        is_sole = any(task.sole for task in played)
        self.count, self._purpose = 1 if is_sole else _count(tasks, purpose), purpose
        self._options = tasks.env if purpose == "collect" else replace(tasks.env, global_state=False, shaping=None)
        self._build_seeds = stream("building", seed, int(purpose == "eval")).integers(2**31, size=self.count).tolist()
        in_processes = self._options.manager.type == "subprocess" and not is_sole
        self._pool = Pool(tasks, self._build_seeds, self._options) if in_processes else None
        self._opened: dict[str, VectorEnv] = {}

    def __getitem__(self, task: Task) -> VectorEnv:
        if task.name not in self._opened:
            if task.heavy and self._purpose == "eval":  # which plays its tasks one after another
                self._close_engines()
            self._opened[task.name] = self._open(task)
        return self._opened[task.name]

    def close(self) -> None:
        try:
            self._close_engines()
        finally:
            if self._pool:
                self._pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, task: Task) -> VectorEnv:
        if batched := task.vector_env(self.count, self._options):
            return batched
        if self._pool:
            return PoolEnv(task, self.count, self._options, self._pool)
        return ListEnv(task, self._build_seeds, self._options)

    def _close_engines(self) -> None:
        while self._opened:
            with suppress(TimeoutError):
                within(CLOSE_SECONDS, self._opened.popitem()[1].close)


def _count(tasks: TaskSet, purpose: Purpose) -> int:
    """The evaluator's default is too many for a heavy engine."""
    if purpose == "collect":
        return tasks.env.collector_env_num
    asked = tasks.env.evaluator_env_num
    if asked != EnvConfig.evaluator_env_num or not any(task.heavy for task in tasks.trained):
        return asked
    print(f"This engine is heavy, so env.evaluator_env_num is {HEAVY_SIMULATORS} and not {asked}.", file=sys.stderr)
    return HEAVY_SIMULATORS
