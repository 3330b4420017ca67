"""What a task is, and finding one by name. Axes: N agents, O numbers in a native observation, D features."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.errors import UserError, suggest
from lzero_marl.observation import Observation


class Transition(NamedTuple):
    observations: Any  # one native observation per agent
    phi: np.ndarray  # [D] the team's reward features
    terminated: bool
    truncated: bool
    info: dict[str, Any]  # at the end: "won", and "available" [D], the most of each feature on offer, if known


class Simulator(ABC):
    """One running environment. The same seed and actions should give the same episode, or a resumed run drifts."""

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """One native observation per agent."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Transition: ...

    def render(self) -> np.ndarray | None:
        """An RGB frame, drawn without a display."""
        return None

    def close(self) -> None:  # noqa: B027
        pass


class Task(ABC):
    """One team size and map of an environment. A model plays any task of the family that it was trained on."""

    name: str
    family: str
    num_agents: int
    observation_size: int
    num_entities: int
    entity_size: int
    action_names: tuple[str, ...]  # the plain actions
    aimed_actions: int = 0  # further actions; the j-th is aimed at entity row 1 + j
    features: tuple[str, ...] = ("reward",)
    weights: tuple[float, ...] = (1.0,)  # the environment's own reward is phi . weights
    partly_observed: bool = False
    time_limit: int = 0  # steps until a time-out, if known
    reward_suffix = ""  # of an id such as `ID@west=1`

    @property
    def world(self) -> str:
        """One spelling of the id, without a reward."""
        return self.name.removesuffix(self.reward_suffix)

    @property
    def folder(self) -> str:
        """The name of its datasets' folder."""
        return self.world.replace(":", "-") + self.reward_suffix

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        """Whether the teams' final observations [B, N, O] show a termination, for files that flag none at the limit."""
        return np.zeros(len(observations), bool)

    @property
    def num_actions(self) -> int:
        return len(self.action_names) + self.aimed_actions

    @abstractmethod
    def observe(self, observations: np.ndarray) -> Observation:
        """Entities and legal actions for [B, O] observations. Row b may depend on observation b alone."""

    @abstractmethod
    def simulator(self) -> Simulator: ...

    def flatten(self, observations: Any) -> np.ndarray:
        """Some agents' native observations, as checked [n, O] float32."""
        try:
            flat = np.array(observations, np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.name} takes one array of numbers per agent: {error}") from None
        if flat.ndim != 2 or flat.shape[1] != self.observation_size:
            raise UserError(
                f"{self.name} takes one observation of {self.observation_size} numbers per agent, not an array of "
                f"shape {flat.shape}. Are they from another task?"
            )
        return flat


class Family(NamedTuple):
    """What an entry point in the group `lzero_marl.tasks` names."""

    find: Callable[[str], Task | None]  # None if the id belongs to another family
    example: str


_registered: list[Family] = []


def register(family: Family) -> None:
    """Adds a family of tasks for this process and those that it forks."""
    _registered.append(family)


def load_entry(entry: EntryPoint) -> Any:
    """What an entry point names, with a clear error if another package hides our `zoo`."""
    try:
        return entry.load()
    except ModuleNotFoundError as error:
        spec = find_spec("zoo")
        if spec is None or not (error.name or "").startswith("zoo"):
            raise
        where = Path(next(iter(spec.submodule_search_locations or [spec.origin or "."])))
        owner = "LightZero's" if (where.parent / "lzero").is_dir() else "another"
        raise UserError(
            f"Cannot import {entry.module}: {owner} `zoo` package, at {where}, hides the one of lzero-marl. "
            "Use a separate environment for each, and start from a folder that holds no other `zoo`."
        ) from None


@cache
def _installed() -> list[Family]:
    return [load_entry(entry) for entry in entry_points(group="lzero_marl.tasks")]


def families() -> list[Family]:
    return _registered + _installed()


@cache
def find_task(name: str) -> Task:
    """The task of an id. `ID@west=1@east=-1` is that task paying those weights on its features."""
    if "@" in name:
        return _with_reward(name)
    for family in families():
        if (task := family.find(name)) is not None:
            return task
    if not _installed():
        raise UserError(f"Unknown task '{name}': no tasks are installed. Run `pip install -e .` in the checkout.")
    raise UserError(f"Unknown task '{name}'. Task ids look like: {', '.join(f.example for f in families())}.")


def feature_weights(task: Task, reward: Mapping[str, float]) -> np.ndarray:
    """[D] weights on the task's features. A feature that is not named is worth nothing."""
    if not isinstance(reward, Mapping):
        raise UserError(f"A reward maps feature names to weights, such as {{'{task.features[0]}': 1}}, not {reward!r}.")
    for name, weight in reward.items():
        if name not in task.features:
            raise UserError(f"{task.name} has no reward feature '{name}'. {suggest(name, task.features)}")
        if not isinstance(weight, int | float | np.number) or not abs(weight) < 1e30:
            raise UserError(f"The weight of '{name}' must be a finite number, not {weight!r}.")
    weights = np.array([reward.get(name, 0.0) for name in task.features], np.float64)
    if not weights.any():
        raise UserError("A reward needs a weight that is not zero.")
    return weights


def _with_reward(name: str) -> Task:
    world, *parts = name.split("@")
    try:
        reward = {feature: float(weight) for feature, weight in (part.split("=") for part in parts)}
    except ValueError:
        raise UserError(
            f"Unknown task '{name}'. A task with another reward looks like {world}@NAME=1@OTHER=-1."
        ) from None
    task = copy.copy(find_task(world))
    task.name, task.reward_suffix = name, name.removeprefix(world)
    task.weights = tuple(feature_weights(task, reward).tolist())
    return task
