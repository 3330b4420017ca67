"""Gradient steps, in rounds of `update_per_collect` that share one target network."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import torch

from lzero_marl.buffer import Batch
from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.model import Backbone, actor_for
from lzero_marl.model.native import native_encoder
from lzero_marl.policy.loss import PLANNING
from lzero_marl.policy.optimiser import FlatAdamW, flatten
from lzero_marl.policy.pretraining import PRETRAINING, feature_loss, labelled_steps
from lzero_marl.policy.qlearning import Q_LEARNING
from lzero_marl.seeds import stream
from lzero_marl.targets import decayed

LOGGED = ("total_loss", "grad_norm", "cur_lr", "value", "target_value", "value_error")
ERROR_RATE = 0.01  # of the running mean of Q's error


def freeze(model: Backbone, config: Config) -> None:
    """Pretraining learns the features alone, and fine-tuning what it is told to. Otherwise the features stay fixed."""
    frozen = config.online.freeze if config.stage == "online" else ["features"]
    for name, parameter in model.named_parameters():
        part = name.partition(".")[0]
        if part != "features" if config.stage == "pretrain" else part in frozen or name == "features.w":
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("online.freeze leaves nothing to train.")


class Updater:
    """The optimiser and the target network.

    The target network holds still during a round, so a second thread can compute the round's targets ahead of the
    updates, and the result is the same with or without it.
    """

    def __init__(self, model: Backbone, settings: Config) -> None:
        self.model, self.settings, self.config, self.iteration = model, settings, settings.policy, 0
        config, self._pretraining = settings.policy, settings.stage == "pretrain"
        self.objective = PRETRAINING if self._pretraining else PLANNING if config.plans else Q_LEARNING
        freeze(model, settings)
        self.target = actor_for(copy.deepcopy(model).requires_grad_(False), config)
        learned = [i for i, parameter in enumerate(model.parameters()) if parameter.requires_grad]
        online, target = list(model.parameters()), list(self.target.model.parameters())
        self._optimizer = FlatAdamW([online[i] for i in learned], config.learn.weight_decay)
        self._target_weights = flatten(target[i] for i in learned)
        encoder = (
            (model.features.encoder, model.spec.entity_size) if self._pretraining else (model.encoder, model.columns)
        )
        self._encoder = native_encoder(*encoder) if config.search.fused else None
        self._tunes_features = (
            model.spec.learned and settings.stage == "online" and "features" not in settings.online.freeze
        )
        self._rng = stream("targets", settings.seed)
        self._ahead: dict[Batch, Future[Any]] = {}

    def prefetch(self, batches: Sequence[Batch], executor: Any) -> None:
        """Starts on the targets of this round's next updates. `executor.submit` must draw from `rng` in order."""
        self._fit_scales(batches[0])
        for i, batch in enumerate(batches):
            self._ahead[batch] = executor.submit(
                self.objective.prepare, batch, self.target, self._rng, self.iteration + i
            )

    def update(self, batch: Batch) -> dict[str, Any]:
        """One step. Returns the loss's parts, the `LOGGED` numbers, and each window's value error as `priority`."""
        if batch in self._ahead:
            targets = self._ahead.pop(batch).result()
        else:
            self._fit_scales(batch)
            targets = self.objective.prepare(batch, self.target, self._rng, self.iteration)
        learn = self.config.learn
        start = learn.learning_rate
        rate = decayed(learn.lr_schedule, start, start * learn.lr_final_ratio, self.iteration, learn.lr_decay_iters)

        total, parts, *outputs, q = self.objective.loss(self.model, targets, self.config, self._encoder)
        if self._tunes_features:
            total = total + feature_loss(self.model, labelled_steps(batch, self.model.device), self.config).total
        norm = self._optimizer.backward(total, learn.max_grad_norm)
        logs: dict[str, Any] = dict(zip(self.objective.parts, parts.tolist(), strict=True))
        logs |= {"total_loss": total.item(), "grad_norm": norm, "cur_lr": rate}
        for name, number in logs.items():
            if not math.isfinite(number):
                raise UserError(
                    f"{name} is {number} at update {self.iteration}, which was not applied. The last checkpoint is "
                    "good. Look for huge observations, or lower policy.learn.learning_rate."
                )
        self._optimizer.step(rate)
        if self._pretraining:
            self.model.features.w.data.clamp_(self.config.features.w_low, self.config.features.w_high)
        self.iteration += 1
        predicted, wanted, z = (x.cpu().numpy() for x in outputs)
        scale, errors = self.model.scales()[1], abs(predicted - wanted).sum(1)
        if q is not None:
            self.model.q_error.lerp_((q - outputs[1]).abs().sum(1).mean(), ERROR_RATE)
        if self.iteration % learn.update_per_collect == 0:
            self._move_target()
        return logs | {
            "value": float((predicted * z).sum(1).mean()) * scale,
            "target_value": float((wanted * z).sum(1).mean()) * scale,
            "value_error": float(errors.mean()) * scale,
            "priority": errors,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "target_model": self.target.model.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "iteration": self.iteration,
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.target.model.load_state_dict(state["target_model"])
        self.target.refresh()
        self._optimizer.load_state_dict(state["optimizer"])
        self.iteration, self._rng.bit_generator.state = state["iteration"], state["rng"]

    def _fit_scales(self, batch: Batch) -> None:
        fixed, before = self.config.learn.reward_scale, self.model.magnitudes.tolist()
        magnitudes = batch.buffer.magnitudes if fixed is None else (fixed, fixed)
        if any(new > old for new, old in zip(magnitudes, before, strict=True)):
            self.model.widen_scales(*magnitudes)
            self.target.model.widen_scales(*magnitudes)
            self.target.refresh()

    def _move_target(self) -> None:
        share = 1 - (1 - self.config.learn.target_rate) ** self.config.learn.update_per_collect
        self._target_weights.lerp_(self._optimizer.flat, share)
        self.target.model.q_error.copy_(self.model.q_error)
        if self.model.spec.learned and not self.settings.from_data:
            risen = min(self.iteration / self.settings.online.anneal_iters, 1.0)
            for model in (self.model, self.target.model):
                model.residual_weight.copy_(torch.clamp(model.residual_weight, min=risen))
        self.target.refresh()
