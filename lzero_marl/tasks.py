"""What a task is, and finding one by name. Axes: N agents, O numbers in a native observation, D features."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.errors import UserError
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
    for family in families():
        if (task := family.find(name)) is not None:
            return task
    if not _installed():
        raise UserError(f"Unknown task '{name}': no tasks are installed. Run `pip install -e .` in the checkout.")
    raise UserError(f"Unknown task '{name}'. Task ids look like: {', '.join(f.example for f in families())}.")
