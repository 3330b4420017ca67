"""A `VectorEnv` of Python simulators, which step one by one."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.base import Simulator, Task, Transition
from lzero_marl.tasks.vector import Seen, TimeStep, VectorEnv, Views
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.sandbox import Sandbox

T = TypeVar("T")


class Glimpse(NamedTuple):
    """One copy's part of `Seen`."""

    obs: np.ndarray
    state: Any
    training_state: Any


class Copy:
    """One simulator, built at its first reset, with global random streams of its own."""

    def __init__(self, task: Task, options: EnvConfig, build_seed: int) -> None:
        self._task, self._options, self._build_seed = task, options, build_seed
        self._simulator: Simulator | None = None
        self._streams, self._steps = GlobalStreams(), 0

    @property
    def simulator(self) -> Simulator:
        if self._simulator is None:
            with self._own_streams(self._build_seed):
                self._simulator = self._task.simulator()
        return self._simulator

    def reset(self, seed: int) -> Glimpse:
        def reset() -> Glimpse:
            simulator, self._steps = self.simulator, 0
            with self._own_streams(seed):
                return self._glimpse(simulator.reset(seed))

        return self._attempted("reset", reset)

    def step(self, actions: np.ndarray) -> Transition:
        """Its `observations` are a `Glimpse`."""

        def step() -> Transition:
            with self._own_streams():
                observations, phi, terminated, truncated, info = self.simulator.step(actions)
                return Transition(self._glimpse(observations), np.array(phi, np.float64), terminated, truncated, info)

        self._steps += 1
        return self._attempted("step", step)

    def render(self, _: None) -> np.ndarray | None:
        """What it draws at random must not change the episode."""
        with GlobalStreams().installed(self._steps) if self._task.draws_globally else nullcontext():
            return self.simulator.render()

    def native_views(self, _: None) -> Views | None:
        return self.simulator.native_views()

    def insist(self, exact: Sequence[Any]) -> None:
        self.simulator.insist(exact)

    def save_replay(self, path: Path) -> None:
        self.simulator.save_replay(path)

    def close(self, _: None = None) -> None:
        simulator, self._simulator = self._simulator, None
        if simulator is not None:
            simulator.close()

    def _glimpse(self, observations: Any) -> Glimpse:
        simulator = self.simulator
        training_state = simulator.training_state() if self._options.global_state else None
        return Glimpse(self._task.flatten(observations), simulator.global_state(), training_state)

    def _own_streams(self, seed: int | None = None) -> AbstractContextManager[None]:
        return self._streams.installed(seed) if self._task.draws_globally else nullcontext()

    def _attempted(self, kind: str, call: Callable[[], T]) -> T:
        manager = self._options.manager
        for _ in range(manager.max_retry - 1):
            try:
                return call()
            except Exception:
                if kind == "reset":
                    time.sleep(manager.retry_waiting_time)
                if kind == "reset" and manager.retry_type == "renew":
                    self.close()
        try:
            return call()
        except Exception as error:
            if not isinstance(error, UserError):
                error.add_note(f"The environment {self._task.name} raised this in a {kind}.")
            raise


class CopiesEnv(VectorEnv):
    """Stacks what its copies give, wherever they run."""

    def __init__(self, task: Task, count: int, options: EnvConfig) -> None:
        super().__init__(task, count, options)
        self._equal_shares = task.common_shares(np.ones(task.num_agents, bool))

    @abstractmethod
    def _each(self, method: str, envs: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        """Calls that method of each of these copies, with its argument."""

    def _reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Seen:
        return self._stacked(self._each("reset", envs.tolist(), seeds))

    def _step(self, envs: np.ndarray, actions: np.ndarray) -> TimeStep:
        steps: list[Transition] = self._each("step", envs.tolist(), list(actions.copy()))
        (V, N), D = actions.shape, len(self.task.features)
        rewards, shares, flags = np.empty((V, N, D)), np.empty((V, N)), np.empty((2, V, N), bool)
        for i, (_, phi, terminated, truncated, info) in enumerate(steps):
            if phi.shape != (D,):
                raise UserError(f"step() of {self.task.name} must give phi the shape {(D,)}, not {phi.shape}.")
            rewards[i], shares[i] = info.get("own_phi", phi), info.get("shares", self._equal_shares)
            flags[0, i] = info.get("terminations", bool(terminated))
            flags[1, i] = info.get("truncations", bool(truncated and not terminated))
        return TimeStep(
            seen=self._stacked([step.observations for step in steps]),
            phi=np.array([step.phi for step in steps]),
            rewards=rewards,
            shares=shares,
            terminated=flags[0],
            truncated=flags[1],
            ended=np.array([bool(step.terminated or step.truncated) for step in steps]),
            info=[dict(step.info) for step in steps],
        )

    def _render(self, env: int) -> np.ndarray | None:
        return self._each("render", [env], [None])[0]

    def native_views(self, envs: np.ndarray) -> list[Views | None]:
        return self._each("native_views", envs.tolist(), [None] * len(envs))

    def insist(self, envs: np.ndarray, exact: np.ndarray) -> None:
        self._each("insist", envs.tolist(), list(exact))

    def save_replay(self, env: int, path: Path) -> None:
        self._each("save_replay", [env], [path])

    def close(self) -> None:
        self._each("close", range(self.count), [None] * self.count)

    def _stacked(self, glimpses: Sequence[Glimpse]) -> Seen:
        task = self.task
        obs, states, training_states = zip(*glimpses, strict=True)
        if (counts := set(map(len, obs))) != {task.num_agents}:
            raise UserError(f"{task.name} has {task.num_agents} agents, but gave {max(counts)} observations.")
        if self.options.global_state and not all(_is_state(each, task.state_size) for each in training_states):
            raise UserError(f"The global state of {task.name} must be {task.state_size} finite numbers at every step.")
        return task.look(np.array(obs), *(None if each[0] is None else each for each in (states, training_states)))


class ListEnv(CopiesEnv):
    """Its copies are in this process."""

    def __init__(self, task: Task, build_seeds: Sequence[int], options: EnvConfig) -> None:
        super().__init__(task, len(build_seeds), options)
        self._copies = [Copy(task, options, seed) for seed in build_seeds]

    def forks(self, envs: np.ndarray, seeds: np.ndarray, sandbox: Sandbox) -> VectorEnv:
        live, places = np.unique(envs, return_inverse=True)
        originals = Forks(self.task, [self._copies[env].simulator for env in live], self.options)
        return originals.forks(places, seeds, sandbox)

    def _each(self, method: str, envs: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        results = []
        for env, argument in zip(envs, arguments, strict=True):
            self.called_at = time.monotonic()
            results.append(getattr(self._copies[env], method)(argument))
        return results


class Forks(CopiesEnv):
    """Simulators in the middle of their episodes. They are never reset, and draw from the streams of their sandbox."""

    def __init__(self, task: Task, simulators: Sequence[Simulator], options: EnvConfig) -> None:
        super().__init__(task, len(simulators), replace(options, global_state=False))
        self.simulators = simulators

    def forks(self, envs: np.ndarray, seeds: np.ndarray, sandbox: Sandbox) -> "Forks":
        made: dict[int, Simulator] = {}
        for env in np.unique(envs).tolist():
            places = np.flatnonzero(envs == env)
            made.update(zip(places.tolist(), self.simulators[env].forks(seeds[places].tolist(), sandbox), strict=True))
        return Forks(self.task, [made[place] for place in range(len(envs))], self.options)

    def native_views(self, envs: np.ndarray) -> list[Views | None]:
        return [self.simulators[env].native_views() for env in envs]

    def insist(self, envs: np.ndarray, exact: np.ndarray) -> None:
        for env, own in zip(envs, exact, strict=True):
            self.simulators[env].insist(own)

    def _each(self, method: str, envs: Sequence[int], arguments: Sequence[Any]) -> list[Any]:
        assert method == "step"
        steps = []
        for env, actions in zip(envs, arguments, strict=True):
            self.called_at = time.monotonic()
            step = self.simulators[env].step(actions)
            glimpse = Glimpse(np.array(step.observations, np.float32), None, None)
            steps.append(Transition(glimpse, np.array(step.phi), step.terminated, step.truncated, step.info))
        return steps


def _is_state(state: Any, size: int) -> bool:
    return np.shape(state) == (size,) and bool(np.isfinite(state).all())
