"""The policy of MAPPO."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.export import array
from lzero_marl.agent.greedy import Choice, ModelFreePolicy
from lzero_marl.model.actor_critic import ActorCritic
from lzero_marl.tasks import Observation
from lzero_marl.utils.actions import best_choices, join


class StochasticPolicy(ModelFreePolicy):
    """Draws from the model's probabilities."""

    model: ActorCritic

    def refresh(self) -> None:
        super().refresh()
        self.memo: dict[str, Any] = {}  # what targets have computed from these weights

    @torch.no_grad()
    def log_policy(self, seen: Observation) -> tuple[torch.Tensor, torch.Tensor]:
        """As `ActorCritic.policy`."""
        with self._encoder.in_use():
            return self.model.policy(*(torch.as_tensor(column, device=self.model.device) for column in seen))

    def plan(
        self,
        seen: Observation,
        z: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
        sizes: Sequence[int] | None = None,
    ) -> Choice:
        log_policy = array(self.log_policy(seen)[0])
        temperature = self.config.search_for(True, self.model.plays_greedily).temperature if evaluating else 1.0
        scores = np.where(seen.legal, log_policy + temperature * rng.gumbel(size=log_policy.shape), -np.inf)
        return Choice(join(best_choices(scores, self.model.spec.action_parts), scores.shape[1]), np.exp(log_policy))
