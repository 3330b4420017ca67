"""Tasks as one DI-engine environment."""

import multiprocessing
import signal
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields
from itertools import cycle
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.config.checking import build
from lzero_marl.envs.runtime import ENV_REGISTRY, BaseEnv, BaseEnvTimestep
from lzero_marl.errors import UserError
from lzero_marl.tasks import Simulator, TaskSet
from lzero_marl.tasks.batching import remember
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import NO_ACTION
from lzero_marl.utils.global_streams import GlobalStreams


def too_long(call: str, task: str) -> str:
    return f"A {call} of {task} took longer than env.manager.{call}_timeout."


@ENV_REGISTRY.register("lzero_marl_team")
class TeamEnv(BaseEnv):
    """Plays whichever task `reset` names, so that one manager serves tasks of any team size.

    An observation has `task`, the id, and `agent_state` [N, frames, O], each agent's latest native observations.
    `last_action` [N] is -1 after a reset, so that all of an episode's observations can be stacked.
    The reward is the team's. `info` has `phi` and `terminated`, which tells a termination from a time-out, and at
    the end `eval_episode_return`, and `cut` if it was `env.time_limit` that ended the episode.
    """

    observation_space = action_space = reward_space = None  # they depend on the task

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        self.cfg, self.tasks = cfg, cfg.get("task_set") or _task_set(cfg)
        self._simulators: dict[str, Simulator] = {}
        self._seed, self._dynamic_seed = 0, True
        self.failure: Exception | None = None  # what the latest call raised, which DI-engine turns into text
        self.playing, self.called_at = "", 0.0  # the task of the latest call, and when that began
        self._streams = GlobalStreams()
        if multiprocessing.current_process().name.startswith("subprocess_env_manager"):
            # Ctrl-C reaches the whole process group, and the trainer needs its workers until it has saved.
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    @staticmethod
    def create_collector_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [{**cfg, "task_set": _task_set(cfg)}] * cfg["collector_env_num"]

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        """DI-engine's own evaluator names no task, so the environments share out the judged ones."""
        tasks = _task_set(cfg)
        judged = cycle(tasks.evaluated(tasks.judged))
        return [{**cfg, "task_set": tasks, "first_task": next(judged).name} for _ in range(cfg["evaluator_env_num"])]

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """Seeds the resets that bring no seed of their own."""
        self._seed, self._dynamic_seed = seed, dynamic_seed

    def reset(
        self,
        task: str | None = None,
        seed: int | None = None,
        frames: int | None = None,
        pictures: int = 0,
        idle: bool = False,
    ) -> dict[str, Any]:
        """The episode's first `pictures` observations also have a `picture`, if the task can be drawn.

        An `idle` reset starts no episode, and so builds no simulator before there is a seed for it.
        """
        if idle:
            return {}
        self._pictures = pictures
        self._task = self.tasks[task or self.cfg.get("first_task") or self.cfg["tasks"][0]]
        self.playing, self._frames, self._return = self._task.name, frames or self.tasks.frames, 0.0
        if seed is None:
            seed = self._seed
            self._seed = int(np.random.default_rng(seed).integers(2**31)) if self._dynamic_seed else seed
        self._memory: np.ndarray | None = None
        self._steps = 0
        with self._noting_failure("reset"):
            if self.playing not in self._simulators:
                if self._task.heavy and self.cfg.get("tasks_in_turn"):
                    self.close()
                with self._own_streams(self.cfg.get("build_seed", seed)):
                    self._simulators[self.playing] = self._task.simulator()
            with self._own_streams(seed):
                observation = self._observation(self.simulator.reset(seed))
        return observation | self._picture() | {"last_action": np.full(self._task.num_agents, NO_ACTION)}

    @property
    def simulator(self) -> Simulator:
        return self._simulators[self.playing]

    def step(self, action: np.ndarray) -> BaseEnvTimestep:
        with self._noting_failure("step"), self._own_streams():
            observations, phi, terminated, truncated, extra = self.simulator.step(action)
            observation = self._observation(observations) | {"last_action": np.array(action)}
        observation |= self._picture()
        self._steps += 1
        if not (terminated or truncated or self._task.time_limit) and self._steps >= self.tasks.env.time_limit:
            truncated, extra = True, extra | {"cut": True}
        phi = np.array(phi, np.float64)
        fits = phi.shape == (len(self._task.features),)
        reward = float(phi @ self._task.weights) if fits else np.nan  # which `step_all` reports
        self._return += reward
        info = {**extra, "phi": phi, "terminated": bool(terminated)}
        if terminated or truncated:
            info["eval_episode_return"] = self._return
        done = bool(terminated or truncated)
        return BaseEnvTimestep(observation, np.array([reward], np.float32), done, info)

    def close(self) -> None:
        while self._simulators:
            self._simulators.popitem()[1].close()

    def __repr__(self) -> str:
        return f"TeamEnv({', '.join(self.cfg['tasks'])})"

    def _own_streams(self, seed: int | None = None) -> AbstractContextManager[None]:
        return self._streams.installed(seed) if self._task.draws_globally else nullcontext()

    @contextmanager
    def _noting_failure(self, call: str) -> Iterator[None]:
        self.failure, self.called_at = None, time.monotonic()
        try:
            yield
        except Exception as error:
            if isinstance(error, TimeoutError) and not error.args:  # as an alarm raises it
                error.args = (too_long(call, self.playing),)
            if not isinstance(error, UserError):
                error.add_note(f"The environment {self.playing} raised this in a {call}.")
            self.failure = error
            raise

    def _picture(self) -> dict[str, np.ndarray]:
        """A replay is not worth a run, and must not change one by what it draws at random."""
        if not self._pictures:
            return {}
        try:
            with GlobalStreams().installed(self._steps) if self._task.draws_globally else nullcontext():
                picture = self.simulator.render()
        except Exception as error:
            warnings.warn(f"{self.playing} cannot be drawn: {type(error).__name__}: {error}", stacklevel=1)
            picture = None
        self._pictures = 0 if picture is None else self._pictures - 1
        return {} if picture is None else {"picture": picture}

    def _observation(self, observations: Any) -> dict[str, Any]:
        self._memory = remember(self._memory, self._task.flatten(observations), self._frames)
        optional = {"global_state": self.simulator.global_state()}
        if self.tasks.env.global_state:
            optional["training_state"] = self.simulator.training_state()
        given = {name: value for name, value in optional.items() if value is not None}
        return {"task": self.playing, "agent_state": self._memory, **given}


def _task_set(cfg: Mapping[str, Any]) -> TaskSet:
    """From the `env` part of DI-engine's config."""
    keys = {spec.name for spec in fields(EnvConfig)} - {"manager", "stop_value"}
    values = user_code.admitted({"env": {name: value for name, value in cfg.items() if name in keys}})
    return TaskSet(build(EnvConfig, values["env"], "env."))
