"""The team environment, and starting a manager of them."""

import multiprocessing
import signal
from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.observation import remember
from lzero_marl.runtime import ENV_REGISTRY, BaseEnv, BaseEnvManager, BaseEnvTimestep
from lzero_marl.tasks import Simulator, find_task


@ENV_REGISTRY.register("lzero_marl_team")
class TeamEnv(BaseEnv):
    """Plays whichever task `reset` names, so that one manager serves tasks of any team size.

    An observation has `task`, the id, and `agent_state` [N, frames, O], each agent's latest native observations.
    The reward is the team's. `info` has `phi` and `terminated`, which tells a termination from a time-out, and at
    the end `eval_episode_return`.
    """

    observation_space = action_space = reward_space = None  # they depend on the task

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self.cfg = cfg
        self._simulators: dict[str, Simulator] = {}
        self._seed, self._dynamic_seed = 0, True
        if multiprocessing.current_process().name.startswith("subprocess_env_manager"):
            # Ctrl-C reaches the whole process group, and the trainer needs its workers until it has saved.
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    @staticmethod
    def create_collector_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [cfg] * cfg["collector_env_num"]

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [cfg] * cfg["evaluator_env_num"]

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """Seeds the resets that bring no seed of their own."""
        self._seed, self._dynamic_seed = seed, dynamic_seed

    def reset(self, task: str | None = None, seed: int | None = None, frames: int = 1) -> dict[str, Any]:
        self._name, self._frames, self._return = task or self.cfg["tasks"][0], frames, 0.0
        self._task = find_task(self._name)
        if self._name not in self._simulators:
            self._simulators[self._name] = self._task.simulator()
        if seed is None:
            seed = self._seed
            self._seed = int(np.random.default_rng(seed).integers(2**31)) if self._dynamic_seed else seed
        self._memory: np.ndarray | None = None
        return self._observation(self._simulators[self._name].reset(seed))

    @property
    def simulator(self) -> Simulator:
        return self._simulators[self._name]

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        observations, phi, terminated, truncated, extra = self.simulator.step(action)
        phi = np.array(phi, np.float64)
        reward = float(phi @ self._task.weights)
        self._return += reward
        info = {**extra, "phi": phi, "terminated": bool(terminated)}
        if terminated or truncated:
            info["eval_episode_return"] = self._return
        done = bool(terminated or truncated)
        return BaseEnvTimestep(self._observation(observations), np.array([reward], np.float32), done, info)

    def close(self) -> None:
        while self._simulators:
            self._simulators.popitem()[1].close()

    def __repr__(self) -> str:
        return f"TeamEnv({', '.join(self.cfg['tasks'])})"

    def _observation(self, observations: Any) -> dict[str, Any]:
        self._memory = remember(self._memory, self._task.flatten(observations), self._frames)
        return {"task": self._name, "agent_state": self._memory}


def step_all(manager: BaseEnvManager, actions: Mapping[int, np.ndarray]) -> dict[int, BaseEnvTimestep]:
    """Steps the manager. Rewards are checked here, since DI-engine buries what an environment raises."""
    if envs := vars(manager).get("_envs"):  # in this process
        for i, action in actions.items():
            envs[i].simulator.announce(action)
    timesteps = manager.step(actions)
    for timestep in timesteps.values():
        if not abs(timestep.reward[0]) < 1e30:
            phi = timestep.info["phi"].tolist()
            raise UserError(f"A reward of {timestep.obs['task']} is NaN, infinite or beyond 1e30: {phi}.")
    return timesteps


def running(manager: BaseEnvManager) -> BaseEnvManager:
    """The manager, launched."""
    if manager._cfg.auto_reset or manager._cfg.get("shared_memory"):
        raise UserError("env.manager.auto_reset and shared_memory must be false. `make_configs` sets them.")
    if manager.closed:
        manager.launch()
    return manager
