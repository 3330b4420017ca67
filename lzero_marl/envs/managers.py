"""DI-engine's env managers: starting, stepping and closing one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Literal

import numpy as np
from easydict import EasyDict

from lzero_marl.config import Config
from lzero_marl.config.ding import to_ding
from lzero_marl.envs.runtime import BaseEnvManager, BaseEnvTimestep, compile_config, create_env_manager, quiet
from lzero_marl.envs.team import TeamEnv
from lzero_marl.errors import UserError
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.signals import interruptible


def compiled(config: Config) -> EasyDict:
    main, create = to_ding(config)
    return compile_config(main, seed=config.seed, auto=True, create_cfg=create, save_cfg=False)


@contextmanager
def environments(config: Config, tasks: TaskSet, use: Literal["collect", "eval"]) -> Iterator[BaseEnvManager]:
    """A launched env manager, which leaves no process behind."""
    tasks.check_engines(tasks.trained)
    cfg, count = (
        compiled(config).env,
        config.env.collector_env_num if use == "collect" else config.env.evaluator_env_num,
    )
    manager = create_env_manager(cfg.manager, [partial(TeamEnv, {**cfg, "task_set": tasks})] * count)
    try:
        with interruptible():
            with quiet():
                running(manager)
            yield manager
    finally:
        _close(manager)


def step_all(manager: BaseEnvManager, actions: Mapping[int, np.ndarray]) -> dict[int, BaseEnvTimestep]:
    """Steps the manager. Rewards are checked here, since DI-engine buries what an environment raises."""
    if envs := vars(manager).get("_envs"):  # in this process
        for i, action in actions.items():
            envs[i].simulator.announce(action)
    timesteps = manager.step(actions)
    for timestep in timesteps.values():
        if not abs(timestep.reward[0]) < 1e30:
            name, phi = timestep.obs["task"], timestep.info["phi"]
            if phi.shape != (shape := (len(manager.env_ref.tasks[name].features),)):
                raise UserError(f"step() of {name} must give phi the shape {shape}, not {phi.shape}.")
            raise UserError(f"A reward of {name} is NaN, infinite or beyond 1e30: {phi.tolist()}.")
    return timesteps


def running(manager: BaseEnvManager) -> BaseEnvManager:
    """The manager, launched. Our workers reset each environment themselves, with its next task and seed."""
    if manager._cfg.get("shared_memory"):
        raise UserError("env.manager.shared_memory must be false, since tasks differ in shape. `make_configs` sets it.")
    manager._auto_reset = False
    if manager.closed:
        manager.launch()
    return manager


def _close(manager: BaseEnvManager) -> None:
    try:
        manager.close()
    except (OSError, EOFError):  # a worker has died; the rest are stopped below
        pass
    finally:
        for process in vars(manager).get("_subprocesses", {}).values():
            process.kill()
            process.join()
