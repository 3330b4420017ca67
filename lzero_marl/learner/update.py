"""Gradient steps, in rounds of `update_per_collect` that share one target network."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from lzero_marl.agent.export import array
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.errors import UserError
from lzero_marl.learner.budget import Budget
from lzero_marl.learner.calibration import fit_units
from lzero_marl.learner.objectives.base import Values
from lzero_marl.learner.optimiser import Descent, decay, flatten, rate_share
from lzero_marl.learner.regimes import Regime
from lzero_marl.learner.rehearsal import Rehearsal
from lzero_marl.model import Backbone
from lzero_marl.utils.seeds import stream

LOGGED = ("total_loss", "grad_norm", "cur_lr", "value", "target_value", "value_error")
ERROR_RATE = 0.03  # of the running means of Q's error and of the value loss


class Learner:
    """The optimiser and the target network.

    The target network holds still during a round, so a second thread can compute the round's targets ahead of the
    updates, and the result is the same with or without it.
    """

    def __init__(self, model: Backbone, regime: Regime) -> None:
        self.model, self.regime, self.budget, self.iteration = model, regime, Budget(regime.config), 0
        self.config = self.budget.with_expected_updates()
        self._follows_budget = regime.algorithm.schedule is decay and not regime.config.policy.learn.lr_decay_iters
        algorithm, self._side_objectives = regime.algorithm, regime.side_objectives(model)
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and regime.trains(name))
        model.all_scaled_heads()  # refuses a part that has none
        self._trained = {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
        if not self._trained:
            raise UserError("online.freeze leaves nothing to train.")
        self.target = algorithm.planner_for(copy.deepcopy(model).requires_grad_(False), self.config)
        self._descent = Descent(self._trained, self.config, algorithm.optimiser, algorithm.schedule)
        self._target_weights = flatten(self.target.model.get_parameter(name) for name in self._trained)
        self._training_mode()
        self._encoder = regime.encoder(model)
        model.eval()
        self._rng = stream("targets", regime.config.seed)
        self._ahead: dict[Batch, Future[Any]] = {}
        self.rehearsal: Rehearsal | None = None
        self._diversity = regime.diversity
        self._value_loss = 0.0  # a running mean

    @property
    def curves(self) -> list[str]:
        objectives = [self.regime.objective, *self._side_objectives]
        return [*(name for objective in objectives for name in objective.curves), *LOGGED]

    def prefetch(self, batches: Sequence[Batch], executor: Any) -> None:
        """Starts on the targets of this round's next updates. `executor.submit` must draw from `rng` in order."""
        self._fit_scales(batches[0])
        prepare = torch.no_grad()(self.regime.objective.targets)
        for i, batch in enumerate(batches):
            self._ahead[batch] = executor.submit(prepare, batch, self.target, self._rng, self.iteration + i)

    def update(self, batch: Batch) -> dict[str, Any]:
        """One step. Returns the numbers for `curves`, and each window's value error as `priority`."""
        targets = self._targets(batch)
        if not self.model.training:
            self._training_mode()
        if self._follows_budget:
            share = rate_share(self.config.learn, self.budget.learned(self.iteration))
            self._descent.set_rate(share * self.budget.warmth(self.iteration))
        with _seeded(self.regime.config.seed, self.iteration, self.model.device):
            with self._encoder.in_use():
                step = self.regime.objective.forward(self.model, targets, self._present_weights())
                total, logs = self.regime.objective.evaluate(step)
            if self.rehearsal:
                total = total + self.rehearsal.loss(self.model, self.iteration)
            for objective in self._side_objectives:
                side_targets = objective.targets(batch, self.target, self._rng, self.iteration)
                side_total, side_logs = objective.evaluate(objective.forward(self.model, side_targets, self.config))
                total, logs = total + side_total, logs | side_logs
            self._check_finite(logs)
            norm = self._descent.backward(total, self._diversity.second_loss(step) if self._diversity else None)
            logs |= {"total_loss": total.item(), "grad_norm": norm, "cur_lr": self._descent.rate}
            if not math.isfinite(norm):
                self._blame_gradient(targets)
            self._descent.step()
        self.regime.after_update(self.model)
        self.iteration += 1
        self._value_loss += ERROR_RATE * (logs.get("value_loss", 0.0) - self._value_loss)
        logs |= self._value_errors(step.values())
        if self._diversity:
            self._diversity.note(logs["diversity"])
        if self.iteration % self.config.learn.update_per_collect == 0:
            self._move_target()
            if self._diversity:
                self._diversity.end_round()
        return logs

    def state_dict(self) -> dict[str, Any]:
        return {
            "target_model": self.target.model.state_dict(),
            "optimizer": self._descent.state_dict(),
            "iteration": self.iteration,
            "value_loss": self._value_loss,
            "rng": self._rng.bit_generator.state,
        } | ({"diversity": self._diversity.state_dict()} if self._diversity else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.model.load_state_dict(state["target_model"])
        self._refresh_target()
        self._descent.load_state_dict(state["optimizer"], state["iteration"])
        self.iteration, self._rng.bit_generator.state = state["iteration"], state["rng"]
        self._value_loss = state["value_loss"]
        if self._diversity:
            self._diversity.load_state_dict(state["diversity"])

    def _present_weights(self) -> PolicyConfig:
        """The config with this update's loss weights.

        Noisy returns keep the value loss high, and its gradient would swamp the prior's in the encoder. The limit
        follows earlier batches, since one that followed this batch would play down rare, large rewards.
        """
        policy = self.budget.faded(self.config, self.iteration)
        learn = policy.learn
        if not learn.value_limit or learn.value_weight * self._value_loss <= learn.value_limit:
            return policy
        return replace(policy, learn=replace(learn, value_weight=learn.value_limit / self._value_loss))

    def _targets(self, batch: Batch) -> Any:
        if batch in self._ahead:
            return self._ahead.pop(batch).result()
        self._fit_scales(batch)
        with torch.no_grad():
            return self.regime.objective.targets(batch, self.target, self._rng, self.iteration)

    def _refresh_target(self) -> None:
        self.target.refresh()
        if self.rehearsal:
            self.rehearsal.refresh()

    def _training_mode(self) -> None:
        """A frozen part keeps its running statistics too."""
        self.model.train()
        for name, part in self.model.named_children():
            if not self.regime.trains(f"{name}."):
                part.eval()

    def _check_finite(self, logs: Mapping[str, float]) -> None:
        for name, number in logs.items():
            if not math.isfinite(number):
                raise self._failure(f"{name} is {number}")

    def _blame_gradient(self, targets: Any) -> None:
        """Every loss is finite, so this finds the one whose gradient is not."""
        objective = self.regime.objective
        for name, loss in objective.losses.items():
            value = loss.compute(objective.forward(self.model, targets, self.config))
            gradients = (
                torch.autograd.grad(value, list(self._trained.values()), allow_unused=True)
                if value.requires_grad
                else ()
            )
            if not all(gradient is None or gradient.isfinite().all() for gradient in gradients):
                raise self._failure(f"The gradient of {name}_loss is not finite")
        raise self._failure("grad_norm is not finite")

    def _failure(self, problem: str) -> UserError:
        return UserError(
            f"{problem} at update {self.iteration}, which was not applied. The last checkpoint is good. "
            "Look for huge observations, or lower policy.learn.learning_rate."
        )

    def _value_errors(self, values: Values) -> dict[str, Any]:
        if values.q_error is not None:
            self.model.q_error.lerp_(values.q_error, ERROR_RATE)
        predicted, wanted, z = (array(x) for x in (values.predicted, values.wanted, values.z))
        scale, errors = self.model.scales()[1], abs(predicted - wanted).sum(1)
        centre = float((z * self.model.value_centre()).sum(1).mean()) if self.regime.predicts_values else 0.0
        return {
            "value": float((predicted * z).sum(1).mean()) * scale + centre,
            "target_value": float((wanted * z).sum(1).mean()) * scale + centre,
            "value_error": float(errors.mean()) * scale,
            "priority": errors,
        }

    def _fit_scales(self, batch: Batch) -> None:
        if (discount := self.budget.discount(self.iteration)) != self.config.discount:
            self.config = replace(self.config, discount=discount)
            self.target.use_discount(discount)
        if self.iteration % self.config.learn.update_per_collect or not self.regime.predicts_values:
            return
        batch.buffer.shaping_share = self.budget.shaping_left(self.iteration)
        fit_units([self.model, self.target.model], batch.buffer, self.config, is_first=not self.iteration)
        self._refresh_target()

    @torch.no_grad()
    def _move_target(self) -> None:
        """Its weights follow slowly, and its buffers, such as running means, at once."""
        learn = self.config.learn
        share = 1 - (1 - learn.target_rate) ** learn.update_per_collect
        self._target_weights.lerp_(self._descent.weights(), share)
        self.regime.after_round(self.model, self.iteration, self.budget.spent(self.iteration))
        for theirs, ours in zip(self.target.model.buffers(), self.model.buffers(), strict=True):
            theirs.copy_(ours)
        self._refresh_target()


@contextmanager
def _seeded(seed: int, iteration: int, device: torch.device) -> Iterator[None]:
    """Dropout and other noise in an update depend only on its number, so that a resumed run repeats them."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    before = {generator: generator.get_state() for generator in (torch.default_generator, *on_gpu)}
    for generator in before:
        generator.manual_seed((seed * 0x9E3779B1 + iteration) % 2**32)  # the CPU's keeps 32 bits
    try:
        yield
    finally:
        for generator, state in before.items():
            generator.set_state(state)
