"""Builds DI-engine's parts from a typed config, through its own registries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from easydict import EasyDict

from lzero_marl.config import Config
from lzero_marl.ding_config import to_ding
from lzero_marl.entry.signals import interruptible
from lzero_marl.envs import running
from lzero_marl.runtime import BaseEnvManager, compile_config, create_env_manager, get_vec_env_setting, quiet
from lzero_marl.tasks import check_engines


def compiled(config: Config) -> EasyDict:
    main, create = to_ding(config)
    return compile_config(main, seed=config.seed, auto=True, create_cfg=create, save_cfg=False)


@contextmanager
def environments(cfg: EasyDict, use: Literal["collect", "eval"]) -> Iterator[BaseEnvManager]:
    """A launched env manager, which leaves no process behind."""
    check_engines(cfg.env.tasks, cfg.env.manager.type)
    env_class, collecting, evaluating = get_vec_env_setting(cfg.env)
    makers = [partial(env_class, cfg=each) for each in (collecting if use == "collect" else evaluating)]
    manager = create_env_manager(cfg.env.manager, makers)
    try:
        with interruptible():
            with quiet():
                running(manager)
            yield manager
    finally:
        _close(manager)


def _close(manager: BaseEnvManager) -> None:
    try:
        manager.close()
    except (OSError, EOFError):  # a worker has died; the rest are stopped below
        pass
    finally:
        for process in vars(manager).get("_subprocesses", {}).values():
            process.kill()
            process.join()
