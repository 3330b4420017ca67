"""The policy of the Q-learning baselines."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.agent.native import NativeEncoders
from lzero_marl.config import PolicyConfig
from lzero_marl.model import Backbone, ValueModel
from lzero_marl.model.values import ActionValues
from lzero_marl.tasks import Observation


class Choice(NamedTuple):
    action: np.ndarray  # [B]
    policy: np.ndarray  # [B, A]


class ModelFreePolicy:
    """Acts at once, where a `Planner` would search."""

    def __init__(self, model: Backbone, config: PolicyConfig, threads: int = 1) -> None:
        self.model, self.config = model, config
        self.refresh()
        self._encoder = NativeEncoders.of(model, config)

    def describe(self) -> str:
        reason = self._encoder.reason
        return "none, in a model-free baseline" + (reason and f", with the encoder in torch, since {reason}")

    def use_discount(self, discount: float) -> None:
        self.config = replace(self.config, discount=discount)

    def refresh(self) -> None:
        """Call after training, which leaves the model in training mode."""
        if self.model.training:
            self.model.eval()

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        """psi [B, D] of following z. Only a model of successor features is asked."""
        raise NotImplementedError


class GreedyPolicy(ModelFreePolicy):
    """Acts on the action values."""

    model: ValueModel

    @torch.no_grad()
    def action_values(self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int) -> ActionValues:
        with self._encoder.in_use():
            return self.model.action_values(entities, present, z, num_actions)

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        psi = self._psi(seen, z)
        return psi[np.arange(len(z)), np.where(seen.legal, np.einsum("bad,bd->ba", psi, z), -np.inf).argmax(1)]

    def plan(
        self,
        seen: Observation,
        z: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
        sizes: Sequence[int] | None = None,
    ) -> Choice:
        """Draws from the softmax of Q over `policy.q.temperature`, scaled again by the search's temperature."""
        scores = np.einsum("bad,bd->ba", self._psi(seen, z), self.model.reward_weights(w)) * self.model.logit_scale
        temperature = self.config.search_for(evaluating, self.model.plays_greedily).temperature
        noise = rng.gumbel(size=scores.shape) * temperature
        action = np.where(seen.legal, scores + noise, -np.inf).argmax(1)
        return Choice(action, np.eye(scores.shape[1], dtype=np.float32)[action])

    def _psi(self, seen: Observation, z: np.ndarray) -> np.ndarray:
        entities, present, task = (torch.from_numpy(x).to(self.model.device) for x in (seen.entities, seen.present, z))
        return array(self.action_values(entities, present, task, seen.legal.shape[1]).psi)
