"""The registered environment: a shell around one copy of a `VectorEnv`."""

from collections.abc import Mapping
from dataclasses import fields
from itertools import cycle
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.config.checking import build
from lzero_marl.envs.runtime import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_marl.tasks import Seen, TaskSet, VectorEnv
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.utils import user_code

ONLY = np.zeros(1, int)


@ENV_REGISTRY.register("lzero_marl_team")
class TeamEnv(BaseEnv):
    """For DI-engine's own workers. Ours read its `cfg` and `tasks`, and then step all copies as arrays.

    An observation has `task`, the id, and `agent_state` [N, O], the native observations. The reward is the team's.
    """

    observation_space = action_space = reward_space = None  # they depend on the task

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self.cfg, self.tasks = cfg, cfg.get("task_set") or _task_set(cfg)
        self._seed, self._dynamic_seed = 0, True
        self._env: VectorEnv | None = None

    @staticmethod
    def create_collector_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [{**cfg, "task_set": _task_set(cfg)}] * (cfg["collector_env_num"] or 1)

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """DI-engine's own evaluator names no task, so the environments share out the judged ones."""
        tasks = _task_set(cfg)
        judged = cycle(tasks.evaluated(tasks.judged))
        return [{**cfg, "task_set": tasks, "played": next(judged).name} for _ in range(cfg["evaluator_env_num"])]

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        self._seed, self._dynamic_seed = seed, dynamic_seed

    def reset(self) -> dict[str, Any]:
        seed, self._return, options = self._seed, 0.0, self.tasks.env
        self._seed = int(np.random.default_rng(seed).integers(2**31)) if self._dynamic_seed else seed
        if self._env is None:
            task = self.tasks[self.cfg.get("played") or self.cfg["tasks"][0]]
            self._env = task.vector_env(1, options) or ListEnv(task, [seed], options)
        return self._observation(self._env.reset(ONLY, [seed]))

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        assert self._env is not None
        step = self._env.step(ONLY, np.asarray(action, np.int64)[None])
        reward, done = float(step.phi[0] @ self._env.task.weights), bool(step.ended[0])
        self._return += reward
        info = {"eval_episode_return": self._return} if done else {}
        return BaseEnvTimestep(self._observation(step.seen), np.array([reward], np.float32), done, info)

    def close(self) -> None:
        if self._env is not None:
            self._env.close()

    def __repr__(self) -> str:
        return f"TeamEnv({', '.join(self.cfg['tasks'])})"

    def _observation(self, seen: Seen) -> dict[str, Any]:
        assert self._env is not None
        return {"task": self._env.task.name, "agent_state": seen.obs[0]}


def _task_set(cfg: Mapping[str, Any]) -> TaskSet:
    """From the `env` part of DI-engine's config."""
    keys = {spec.name for spec in fields(EnvConfig)} - {"manager", "stop_value"}
    values = user_code.admitted({"env": {name: value for name, value in cfg.items() if name in keys}})
    return TaskSet(build(EnvConfig, values["env"], "env."))
