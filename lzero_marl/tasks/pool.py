"""A `VectorEnv` whose copies each have a process, for environments that are slow."""

import multiprocessing
import pickle
import signal
import traceback
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.copies import CopiesEnv, Copy
from lzero_marl.tasks.task_set import TaskSet

_our_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()  # of every pool's pipes


class Pool:
    """Each process keeps a copy of every task that it is asked to play. They are forked, so make it before threads."""

    def __init__(self, tasks: TaskSet, build_seeds: Sequence[int], options: EnvConfig) -> None:
        context, self._pipes, processes = multiprocessing.get_context("fork"), list[Connection](), list[Any]()
        self.close = weakref.finalize(self, _end, processes)
        self._asked: set[int] = set()  # those that have not answered yet
        for seed in build_seeds:
            ours, theirs = context.Pipe()
            _our_ends.add(ours)
            process = context.Process(target=_serve, args=(theirs, tasks, options, seed), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            processes.append(process)
        for pipe in self._pipes:
            if not pipe.poll(options.manager.connect_timeout):
                raise TimeoutError("An environment's process took longer than env.manager.connect_timeout to start.")
            pipe.recv()

    def call(self, task: str, method: str, envs: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        """The copies work at the same time. All answer before an error is raised, so that no answer is left over."""
        try:
            for env, argument in zip(envs, arguments, strict=True):
                self._pipes[env].send((task, method, argument))
                self._asked.add(env)
            answers = [self._answer(env) for env in envs]
        except (EOFError, ConnectionError):
            raise RuntimeError(f"A process that was playing {task} has died.") from None
        for error in (answer for answer in answers if isinstance(answer, Exception)):
            raise error
        return answers

    @property
    def idle(self) -> list[int]:
        """The processes that are not stuck in a call."""
        return [env for env in range(len(self._pipes)) if env not in self._asked]

    def _answer(self, env: int) -> Any:
        answer = self._pipes[env].recv()
        self._asked.remove(env)
        return answer


class PoolEnv(CopiesEnv):
    def __init__(self, task: Task, count: int, options: EnvConfig, pool: Pool) -> None:
        super().__init__(task, count, options)
        self._pool = pool

    def _each(self, method: str, envs: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        return self._pool.call(str(self.task.name), method, envs, arguments)

    def close(self) -> None:
        with suppress(RuntimeError):  # a process has died
            self._each("close", idle := self._pool.idle, [None] * len(idle))


def _serve(pipe: Connection, tasks: TaskSet, options: EnvConfig, build_seed: int) -> None:
    # Ctrl-C reaches the whole process group, and the trainer needs its environments until it has saved.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for inherited in _our_ends:  # or no process would notice that its parent has gone
        inherited.close()
    copies: dict[str, Copy] = {}
    with suppress(EOFError, ConnectionError):
        pipe.send(None)
        while True:
            name, method, argument = pipe.recv()
            try:
                if name not in copies:
                    copies[name] = Copy(tasks[name], options, build_seed)
                pipe.send(getattr(copies[name], method)(argument))
            except Exception as error:
                pipe.send(_portable(error))


def _portable(error: Exception) -> Exception:
    """The error with its traceback as text, in a form that can be sent."""
    trace = "".join(traceback.format_exception(error))
    try:
        sent = pickle.loads(pickle.dumps(error))
    except Exception:
        sent = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, UserError):
        sent.add_note(f"In its process:\n{trace}")
    return sent


def _end(processes: Sequence[Any]) -> None:
    for process in processes:
        process.kill()
        process.join()
