"""The optimiser and its schedule."""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.optim import Optimizer, lr_scheduler
from torch.optim.lr_scheduler import LRScheduler

from lzero_marl.config import LearnConfig, PolicyConfig
from lzero_marl.errors import UserError
from lzero_marl.learner.soap import Soap, Uncompiled
from lzero_marl.utils.contracts import name_of

MakeOptimiser = Callable[[dict[str, nn.Parameter], PolicyConfig], Optimizer]
MakeSchedule = Callable[[Optimizer, PolicyConfig], LRScheduler]

# In a task of few states SOAP moves a logit by only some times the rate. So in a run of fewer updates than these, the
# prior's head steps faster in proportion, or it could not undo an early mistake.
PRIOR_HEAD, PRIOR_ITERS, MOST_SPEED = re.compile(r"prediction\.(\d+\.)?(query|guard)\."), 3000, 8.0


def flatten(parameters: Iterable[Tensor]) -> Tensor:
    """Moves the parameters into one tensor, of which each becomes a view."""
    parameters = list(parameters)
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view_as(parameter)
    return flat


class FlatAdamW(Uncompiled, torch.optim.AdamW):
    """With dozens of small tensors, stepping and clipping them one by one costs more than the arithmetic does."""

    def __init__(self, parameters: dict[str, nn.Parameter], config: PolicyConfig) -> None:
        self.flat = flatten(parameters.values())
        super().__init__([self.flat], config.learn.learning_rate, weight_decay=config.learn.weight_decay, fused=True)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Straight to torch's kernel, with torch's state: its checks take longer than the kernel."""
        if self.flat.grad is None:
            return
        (group,), state = self.param_groups, self.state[self.flat]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device=self.flat.device)
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(self.flat), torch.zeros_like(self.flat)
        state["step"] += 1
        moments = [state["exp_avg"]], [state["exp_avg_sq"]]
        tensors: tuple[Any, ...] = [self.flat], [self.flat.grad], *moments, [], [state["step"]]
        settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize")}
        torch._fused_adamw_(*tensors, beta1=group["betas"][0], beta2=group["betas"][1], **settings)


def configured(parameters: dict[str, nn.Parameter], config: PolicyConfig) -> Optimizer:
    """`policy.learn.optimiser`."""
    if config.learn.optimiser == "adamw":
        return FlatAdamW(parameters, config)
    shapes = [parameter.shape for parameter in parameters.values()]
    speed = min(max(PRIOR_ITERS / (config.learn.lr_decay_iters or PRIOR_ITERS), 1.0), MOST_SPEED)
    speeds = [
        torch.full_like(parameter, speed if config.plans and PRIOR_HEAD.match(name) else 1.0).flatten()
        for name, parameter in parameters.items()
    ]
    rate, weight_decay = config.learn.learning_rate, config.learn.weight_decay
    return Soap(flatten(parameters.values()), shapes, rate, weight_decay, torch.cat(speeds))


def rate_share(learn: LearnConfig, done: float) -> float:
    """The rate over the first one, once `policy.learn.lr_schedule` has gone that share of its way."""
    done, final = min(done, 1.0), learn.lr_final_ratio
    return {
        "constant": 1.0,
        "linear": 1 + (final - 1) * done,
        "cosine": final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
        "exponential": final**done,
        "inverse": 1 / (1 + (1 / final - 1) * done),
    }[learn.lr_schedule]


def decay(optimiser: Optimizer, config: PolicyConfig) -> LRScheduler:
    """`policy.learn.lr_schedule`, over `lr_decay_iters` steps."""
    return lr_scheduler.LambdaLR(
        optimiser, lambda step: rate_share(config.learn, step / (config.learn.lr_decay_iters or 1))
    )


def bisector(main: Tensor, second: Tensor) -> Tensor:
    """Along the bisector of two gradients, by the mean of their projections on it. The second's counts for no more
    than the main one's (Peng et al. 2020)."""
    direction = normalize(normalize(main, dim=0) + normalize(second, dim=0), dim=0)
    along = main @ direction
    return direction * (along + torch.minimum(second @ direction, along)) / 2


class Descent:
    """Clips a gradient and steps an optimiser, at the rate of its schedule."""

    def __init__(
        self,
        parameters: dict[str, nn.Parameter],
        config: PolicyConfig,
        optimiser: MakeOptimiser,
        schedule: MakeSchedule,
    ) -> None:
        self._parameters, self._config, self._make_schedule = list(parameters.values()), config, schedule
        self._name, self.optimiser = name_of(optimiser), optimiser(parameters, config)
        if not isinstance(self.optimiser, Optimizer):
            raise UserError(
                f"The optimiser ({self._name}) must return a torch Optimizer, not {name_of(self.optimiser)}."
            )
        self._flat = self.optimiser.flat if isinstance(self.optimiser, FlatAdamW | Soap) else None
        self._first_groups = [_settings(group) for group in self.optimiser.param_groups]
        self._start_schedule(0)

    @property
    def rate(self) -> float:
        return float(self.optimiser.param_groups[0]["lr"])

    def set_rate(self, share: float) -> None:
        """For the next step, in place of the schedule's: that share of the first rate."""
        for group, first in zip(self.optimiser.param_groups, self._first_groups, strict=True):
            group["lr"] = share * first["lr"]

    def weights(self) -> Tensor:
        """All that it trains, end to end."""
        return nn.utils.parameters_to_vector(self._parameters) if self._flat is None else self._flat

    def backward(self, loss: Tensor, second: Tensor | None = None) -> float:
        """Computes the clipped gradient, and returns its norm before clipping. It bisects that of any `second` loss."""
        limit = self._config.learn.max_grad_norm
        if not loss.requires_grad:  # every weight is zero
            loss = loss + 0 * self._parameters[0].sum()
        if second is not None:  # a loss whose gradient is the joined one
            joined = bisector(self._gradient(loss, keep=True), self._gradient(second))
            loss = nn.utils.parameters_to_vector(self._parameters) @ joined
        if self._flat is None:
            for parameter in self._parameters:
                parameter.grad = None
            loss.backward()
            return nn.utils.clip_grad_norm_(self._parameters, limit).item()
        gradient = self._flat.grad = self._gradient(loss)
        norm = torch.linalg.vector_norm(gradient).item()
        if norm > limit:
            gradient *= limit / norm
        return norm

    def step(self) -> None:
        if not 0 <= self.rate < math.inf:
            raise UserError(f"The schedule ({name_of(self._make_schedule)}) gave a learning rate of {self.rate}.")
        self.optimiser.step()
        if self._flat is None and not all(p.isfinite().all() for p in self._parameters):
            raise UserError(f"The optimiser ({self._name}) made a weight a NaN or an infinity.")
        self._schedule.step()

    def state_dict(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any] | None, steps: int) -> None:
        """The schedule is stepped again from its start, since not every one has a state that can be saved.

        With no `state` the optimiser starts afresh.
        """
        self._start_schedule(steps)
        if state is not None and self._flat is not None:  # whose settings come from the config, which may be a new one
            state = state | {"param_groups": self.optimiser.state_dict()["param_groups"]}
        if state is not None:
            self.optimiser.load_state_dict(state)

    def _gradient(self, loss: Tensor, keep: bool = False) -> Tensor:
        parts = torch.autograd.grad(loss, self._parameters, retain_graph=keep, materialize_grads=True)
        return torch._C._nn.flatten_dense_tensors(list(parts))

    def _start_schedule(self, steps: int) -> None:
        for group, first in zip(self.optimiser.param_groups, self._first_groups, strict=True):
            group.update(first)
        self._schedule = self._make_schedule(self.optimiser, self._config)
        if not isinstance(self._schedule, LRScheduler) or isinstance(self._schedule, lr_scheduler.ReduceLROnPlateau):
            raise UserError(
                f"The schedule ({name_of(self._make_schedule)}) must return a torch LRScheduler that needs no metric."
            )
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
            for _ in range(steps):
                self._schedule.step()


def _settings(group: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name != "params"}
