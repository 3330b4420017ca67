"""All copies of a task as one environment of arrays. Axes: V environments, N agents, O observation, D features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.utils.hangs import within
from lzero_marl.utils.sandbox import Sandbox

T = TypeVar("T")
HANG_SECONDS = 600
Views = dict[int, tuple[Any, Any]]  # by an agent's number: its name and its observation, as the environment has them


class Seen(NamedTuple):
    """What the agents of some environments observe."""

    obs: np.ndarray  # [V, N, O] native observations
    entities: np.ndarray  # [V, N, E, F]
    present: np.ndarray  # [V, N, E]
    legal: np.ndarray  # [V, N, A]
    in_play: np.ndarray  # [V, N]
    acting: np.ndarray  # [V, N] in play, and not waiting for its turn
    state: np.ndarray  # [V, S] the engine's global state, for datasets; S is 0 if there is none
    training_state: np.ndarray  # [V, S] that for `env.global_state`; S is 0 without it

    def of(self, envs: np.ndarray) -> "Seen":
        return Seen(*(column[envs] for column in self))


class TimeStep(NamedTuple):
    """What one step did in some environments."""

    seen: Seen  # after it; where the episode has ended, its final observation
    phi: np.ndarray  # [V, D] the reward features that are reported
    rewards: np.ndarray  # [V, N, D] the reward features that each agent is handed, and learns from
    shares: np.ndarray  # [V, N] how much each agent's count in its team's: 1 in a sum, and less in a common reward
    terminated: np.ndarray  # [V, N]
    truncated: np.ndarray  # [V, N]; an episode that ends with any of these is a time-out
    ended: np.ndarray  # [V]
    info: list[dict[str, Any]]  # as in a `Transition`, and with "cut" if it was `env.time_limit` that ended it


class Rules(Protocol):
    """What it needs of its `Task`."""

    name: str
    time_limit: int

    def look(self, obs: np.ndarray, state: Any = None, training_state: Any = None) -> Seen: ...


class VectorEnv(ABC):
    """`count` copies, of which each call names those that it is for. None starts a new episode by itself."""

    def __init__(self, task: Rules, count: int, options: EnvConfig) -> None:
        self.task: Any = task
        self.count, self.options = count, options
        self.called_at = 0.0  # an engine that steps its copies in turn notes when it reached the latest
        self.seeds, self.steps = np.zeros((2, count), np.int64)  # of each one's episode

    def reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Seen:
        self.seeds[envs], self.steps[envs] = seeds, 0
        return self._watched("reset", lambda: self._reset(envs, seeds))

    def step(self, envs: np.ndarray, actions: np.ndarray) -> TimeStep:
        """`actions` is [V, N]."""
        step = self._watched("step", lambda: self._step(envs, actions))
        for rewards in (step.phi, step.rewards):
            if (wrong := ~(np.abs(rewards) < 1e30).all(-1)).any():
                raise UserError(
                    f"A reward of {self.task.name} is NaN, infinite or beyond 1e30: {rewards[wrong][0].tolist()}."
                )
        self.steps[envs] += 1
        if not self.task.time_limit:
            for i in np.flatnonzero(~step.ended & (self.steps[envs] >= self.options.time_limit)):
                step.ended[i], step.truncated[i], step.info[i] = True, ~step.terminated[i], step.info[i] | {"cut": True}
        return step

    def render(self, env: int) -> np.ndarray | None:
        """An RGB frame, if the task can be drawn."""
        return self._watched("step", lambda: self._render(env))

    def native_views(self, envs: np.ndarray) -> list[Views | None]:
        """As in `Simulator`."""
        return [None] * len(envs)

    def insist(self, envs: np.ndarray, exact: np.ndarray) -> None:
        """As in `Simulator`, with objects [V, N]."""
        raise NotImplementedError

    def forks(self, envs: np.ndarray, seeds: np.ndarray, sandbox: Sandbox) -> "VectorEnv":
        """New copies to plan in. The i-th is where `envs[i]` is, with the chance of `seeds[i]`."""
        raise UserError(f"{self.task.name} cannot be copied from here. Planning in it needs env.manager.type=base.")

    def adopt(self, states: Sequence[Any]) -> None:
        """Its copies take these states of a JAX engine's, for `Agent.act`."""
        raise UserError(f"{self.task.name} cannot plan in an environment of yours.")

    def save_replay(self, env: int, path: Path) -> None:
        """As in `Simulator`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def _reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Seen: ...

    @abstractmethod
    def _step(self, envs: np.ndarray, actions: np.ndarray) -> TimeStep: ...

    @abstractmethod
    def _render(self, env: int) -> np.ndarray | None: ...

    def _watched(self, kind: str, call: Callable[[], T]) -> T:
        return watched(self.task.name, self.options, kind, call, lambda: self.called_at)


def watched(
    name: str, options: EnvConfig, kind: str, call: Callable[[], T], since: Callable[[], float] = lambda: 0.0
) -> T:
    """Ends a step or a reset that hangs. `since` is as in `within`."""
    seconds = getattr(options.manager, f"{kind}_timeout") or HANG_SECONDS
    try:
        return within(seconds, call, since)
    except TimeoutError as error:
        error.args = error.args or (f"A {kind} of {name} took longer than env.manager.{kind}_timeout.",)
        raise
