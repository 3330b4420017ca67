"""DI-engine's env managers: starting, stepping and closing one."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
import torch
from easydict import EasyDict

from lzero_marl.config import Config, EnvConfig
from lzero_marl.config.ding import to_ding
from lzero_marl.config.sections import ManagerConfig
from lzero_marl.envs.runtime import BaseEnvManager, BaseEnvTimestep, compile_config, create_env_manager, quiet
from lzero_marl.envs.team import TeamEnv, too_long
from lzero_marl.errors import UserError
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.hangs import takes_signals, within
from lzero_marl.utils.seeds import stream
from lzero_marl.utils.signals import interruptible

T = TypeVar("T")
HANG_SECONDS, CLOSE_SECONDS = 600, 60
HEAVY_SIMULATORS = 2  # for collecting, and as many for evaluating


def compiled(config: Config) -> EasyDict:
    main, create = to_ding(config)
    return compile_config(main, seed=config.seed, auto=True, create_cfg=create, save_cfg=False)


@contextmanager
def torch_threads(config: Config) -> Iterator[None]:
    """Half of `run.threads`, since the rest compute targets. Left alone, torch takes every core."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, config.run.threads // 2))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def environments(config: Config, tasks: TaskSet, use: Literal["collect", "eval"]) -> Iterator[BaseEnvManager]:
    """A launched env manager, which leaves no process behind."""
    tasks.check_engines(tasks.trained)
    cfg = compiled(config).env
    shared = {**cfg, "task_set": tasks, "tasks_in_turn": use == "eval"}
    rng = stream("building", config.seed, int(use == "eval"))
    seeds = rng.integers(2**31, size=_count(config.env, tasks, use)).tolist()
    makers = [partial(TeamEnv, shared | {"build_seed": seed}) for seed in seeds]
    manager = create_env_manager(EasyDict({**cfg.manager, **_alarms(config.env.manager)}), makers)
    try:
        with interruptible(), torch_threads(config):
            with quiet():
                running(manager)
            yield manager
    finally:
        _close(manager)


def _alarms(manager: ManagerConfig) -> dict[str, Any]:
    """DI-engine's timeouts are signals, which reach only the main thread of a process."""
    return {} if takes_signals() or manager.type == "subprocess" else {"step_timeout": None, "reset_timeout": None}


def _count(env: EnvConfig, tasks: TaskSet, use: Literal["collect", "eval"]) -> int:
    """The default is too many for a heavy engine. A collecting environment keeps a simulator for each task."""
    key = "collector_env_num" if use == "collect" else "evaluator_env_num"
    asked, heavy = getattr(env, key), sum(task.heavy for task in tasks.trained)
    if not heavy or asked != getattr(EnvConfig, key):
        return asked
    count = max(HEAVY_SIMULATORS // heavy, 1) if use == "collect" else HEAVY_SIMULATORS
    print(f"This engine is heavy, so env.{key} is {count} in place of the default of {asked}.", file=sys.stderr)
    return count


def step_all(manager: BaseEnvManager, actions: Mapping[int, np.ndarray]) -> dict[int, BaseEnvTimestep]:
    """Steps the manager. Rewards are checked here, since DI-engine buries what an environment raises."""

    def step() -> dict[int, BaseEnvTimestep]:
        if envs := _in_this_process(manager):
            for i, action in actions.items():
                envs[i].simulator.announce(action)
        return manager.step(actions)

    timesteps = _watched(manager, "step", step)
    for timestep in timesteps.values():
        if not abs(timestep.reward[0]) < 1e30:
            name, phi = timestep.obs["task"], timestep.info["phi"]
            if phi.shape != (shape := (len(manager.env_ref.tasks[name].features),)):
                raise UserError(f"step() of {name} must give phi the shape {shape}, not {phi.shape}.")
            raise UserError(f"A reward of {name} is NaN, infinite or beyond 1e30: {phi.tolist()}.")
    return timesteps


def reset_one(manager: BaseEnvManager, i: int, start: Mapping[str, Any]) -> None:
    _watched(manager, "reset", lambda: manager.reset({i: start}))


def _watched(manager: BaseEnvManager, kind: str, call: Callable[[], T]) -> T:
    """Ends a step or a reset that hangs, unless DI-engine does. Raises an environment's own error in place of its."""
    envs, key = _in_this_process(manager), f"{kind}_timeout"
    try:
        if manager._cfg[key]:
            return call()
        seconds = manager.env_ref.cfg["manager"].get(key) or HANG_SECONDS
        return within(seconds, call, lambda: max((env.called_at for env in envs), default=0.0))
    except TimeoutError as error:
        if not error.args:
            latest = max(envs, key=lambda env: env.called_at, default=None)
            error.args = (too_long(kind, latest.playing if latest else "an environment"),)
        raise
    except RuntimeError:
        for env in envs:
            if env.failure is not None:
                raise env.failure from env.failure.__cause__
        raise


def _in_this_process(manager: BaseEnvManager) -> list[TeamEnv]:
    return vars(manager).get("_envs") or []


def running(manager: BaseEnvManager) -> BaseEnvManager:
    """The manager, launched. Our workers reset each environment themselves, with its next task and seed."""
    if manager._cfg.get("shared_memory"):
        raise UserError("env.manager.shared_memory must be false, since tasks differ in shape. `make_configs` sets it.")
    manager._auto_reset = False
    if manager.closed:
        manager.launch({i: {"idle": True} for i in range(manager.env_num)})
    return manager


def _close(manager: BaseEnvManager) -> None:
    try:
        with suppress(OSError, EOFError):  # a worker has died or hangs; the rest are stopped below
            within(CLOSE_SECONDS, manager.close)
    finally:
        for process in vars(manager).get("_subprocesses", {}).values():
            process.kill()
            process.join()
