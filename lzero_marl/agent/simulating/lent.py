"""The environments of a user's own loop, as something to fork."""

from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks import Seen, Task, VectorEnv
from lzero_marl.tasks.adapters.simulator import OwnSimulator
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.copies import Forks
from lzero_marl.tasks.fork_checks import check_forks, check_twins
from lzero_marl.utils.sandbox import Sandbox
from lzero_marl.utils.seeds import stream


class LentEnvironments:
    """They are never stepped. Each class of them is checked when it is first given."""

    def __init__(self, task: Task) -> None:
        self._task, self._checked = task, set[type]()

    def opened(self, envs: Any, seen: Seen) -> VectorEnv:
        """For a JAX engine, `envs` are its states."""
        task, count = self._task, len(seen.obs)
        if envs is None:
            raise UserError("With policy.search.model=simulator, call act(observations, env=env).")
        if not isinstance(envs, list | tuple) or len(envs) != count:
            raise UserError(f"For {count} environments, env must be a list with an item for each.")
        if batched := task.vector_env(count, EnvConfig()):
            batched.adopt(envs)
            return batched
        simulators = [task.simulator_around(env, obs) for env, obs in zip(envs, seen.obs, strict=True)]
        for env, simulator, obs, given in zip(envs, simulators, seen.obs, seen.in_play, strict=True):
            self._check_team(simulator, given)
            if type(env) not in self._checked and given.any():
                with Sandbox(0):
                    if self._can_make_another():
                        check_forks(task)
                check_twins(task, simulator, obs, stream("selection", 0))
                self._checked.add(type(env))
        return Forks(task, simulators, EnvConfig())

    def _check_team(self, simulator: Any, given: np.ndarray) -> None:
        names = self._task.agent_names
        acting = names
        if isinstance(simulator, OwnSimulator):
            acting = [str(agent) for agent in simulator.game.acting if agent in simulator.game.agents]
        if given.any() and (missing := [name for name in acting if not given[names.index(name)]]):
            raise UserError(
                f"Planning in the simulator is centralised, so it needs the observation of {missing[0]} too."
            )

    def _can_make_another(self) -> bool:
        """A checkpoint imports no code, so it may not know the environment's function."""
        if not isinstance(self._task, OwnTask):
            return True
        if self._task.sole:
            return False
        try:
            self._task.simulator().close()
        except UserError:
            return False
        return True
