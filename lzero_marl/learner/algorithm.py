"""One object describes an algorithm. The stock policy types are instances of it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import wraps
from types import MappingProxyType
from typing import Any, get_args

import numpy as np
from torch import nn

from lzero_marl.agent.acting import Acting
from lzero_marl.buffer.replay import Replay, Sampler
from lzero_marl.config import PolicyConfig, PolicyType
from lzero_marl.config.policy import Family
from lzero_marl.errors import UserError, suggest
from lzero_marl.learner.objectives.base import Loss, Objective
from lzero_marl.learner.objectives.muzero import MUZERO
from lzero_marl.learner.objectives.ppo import PPO, from_the_latest_round
from lzero_marl.learner.objectives.qlearning import Q_LEARNING
from lzero_marl.learner.optimiser import MakeOptimiser, MakeSchedule, configured, decay
from lzero_marl.utils import user_code
from lzero_marl.utils.contracts import name_of
from lzero_marl.utils.user_code import Code


def prioritised(buffer: Replay, count: int, config: PolicyConfig) -> tuple[np.ndarray, np.ndarray]:
    return buffer.prioritised(count)


@dataclass(frozen=True)
class Algorithm(Acting):
    """A model, an objective, a planner, an optimiser with its schedule, and a sampler. Make one with `variant`.

    `type` is the stock policy that it builds on, which decides on successor features, the value prefix and sampled
    search. `options` is a dataclass, whose fields are the keys under `policy.options`.
    """

    objective: Objective = MUZERO
    optimiser: MakeOptimiser = configured
    schedule: MakeSchedule = decay
    sampler: Callable[[Replay, int, PolicyConfig], tuple[np.ndarray, np.ndarray]] = prioritised
    options: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise UserError(f"An algorithm's name must be text, not {self.name!r}.")
        if self.type not in get_args(PolicyType):
            raise UserError(
                f"The type of '{self.name}' cannot be {self.type!r}. {suggest(self.type, get_args(PolicyType))}"
            )
        for part in ("model", "planner", "optimiser", "schedule", "sampler"):
            if not callable(given := getattr(self, part)) or isinstance(given, nn.Module):
                raise UserError(f"The {part} of '{self.name}' must be a class or a function, not a {name_of(given)}.")
        if not isinstance(self.objective, Objective):
            raise UserError(f"The objective of '{self.name}' must be an Objective, not a {name_of(self.objective)}.")
        if self.options is not None and not (is_dataclass(self.options) and inspect.isclass(self.options)):
            raise UserError(f"The options of '{self.name}' must be a dataclass, and not an instance of one.")

    def variant(self, name: str, *, losses: Mapping[str, Loss | None] | None = None, **parts: Any) -> "Algorithm":
        """This algorithm under a new name, with other parts. `losses` adds, replaces or, with None, removes some."""
        known = [spec.name for spec in fields(self) if spec.name not in ("name", "type")]
        for part in parts.keys() - known:
            raise UserError(f"An algorithm has no part '{part}'. {suggest(part, [*known, 'losses'])}")
        changed = replace(self, name=name, **parts)
        kept = dict(changed.objective.losses)
        for loss_name, loss in (losses or {}).items():
            if loss is not None:
                kept[loss_name] = loss
            elif kept.pop(loss_name, None) is None:
                raise UserError(f"'{self.name}' has no loss '{loss_name}' to remove. {suggest(loss_name, kept)}")
        return replace(changed, objective=replace(changed.objective, losses=kept))

    def sampler_for(self, config: PolicyConfig) -> Sampler | None:
        return (
            None
            if self.sampler is prioritised
            else wraps(self.sampler)(lambda buffer, count: self.sampler(buffer, count, config))
        )


PARTS: dict[Family, dict[str, Any]] = {
    "planning": {"objective": MUZERO},
    "action_values": {"objective": Q_LEARNING},
    "policy_gradient": {"objective": PPO, "sampler": from_the_latest_round},
}
ALGORITHMS: Mapping[str, Algorithm] = MappingProxyType(
    {kind: Algorithm(kind, kind, **PARTS[PolicyConfig(kind).family]) for kind in get_args(PolicyType)}
)


def algorithm_for(config: PolicyConfig) -> Algorithm:
    if config.algorithm is None:
        return ALGORITHMS[config.type]
    if not isinstance(config.algorithm, Code):
        raise UserError(
            f"policy.algorithm is '{config.algorithm}', which is only a name. Give the Algorithm itself, or "
            "`module:NAME` or `file.py:NAME`."
        )
    return user_code.resolve(config.algorithm, "policy.algorithm")
