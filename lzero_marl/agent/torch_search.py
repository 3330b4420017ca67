"""The search's callbacks into torch, for a model that native code does not run. Axes: B roots."""

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.config import PolicyConfig
from lzero_marl.mcts import Step
from lzero_marl.model.team import TeamModel, chosen_vectors, unrolled


class SteppingCallback:
    """A node's state is its latent and its memory."""

    def __init__(self, model: TeamModel, config: PolicyConfig, table: Tensor) -> None:
        self.model, self.config, self.table = model, config, table

    @torch.no_grad()
    def __call__(self, state: np.ndarray, action: np.ndarray) -> Step:
        latent, memory = self._tensor(state).tensor_split([self.model.latent_size], 1)
        vectors = chosen_vectors(self.table, self._tensor(action)[:, None])
        latent, memory, phi = self.model.step(latent, memory, vectors[:, 0])
        logits, psi, legality = self.model.predict(latent[:, None], self.table)
        return self._step(torch.cat([latent, memory], 1), (logits + legality)[:, 0], psi[:, 0], phi)

    def _step(self, state: Tensor, logits: Tensor, psi: Tensor, phi: Tensor) -> Step:
        reward_scale, value_scale = self.model.scales()
        return Step(
            array(state), array(logits), array(psi) * value_scale, array(phi) * reward_scale, self.config.discount
        )

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.model.device)


class UnrollingCallback(SteppingCallback):
    """For a model with an `unroll` of the user's: each node is reached by that method, as in training.

    A node's state is a latent, the actions played since, and how many they are. After `unroll_steps` of them, the
    latent that they lead to takes the first one's place.
    """

    @property
    def columns(self) -> int:
        """Of a state, beside the latent."""
        return self.config.learn.unroll_steps + 1

    @torch.no_grad()
    def __call__(self, state: np.ndarray, action: np.ndarray) -> Step:
        start, path, taken = self._tensor(state).tensor_split([self.model.latent_size, -1], 1)
        roots, path, taken = torch.arange(len(state)), path.long(), taken[:, 0].long()
        path[roots, taken] = self._tensor(action).long()
        depth = taken + 1
        ahead = unrolled(self.model, start, chosen_vectors(self.table, path[:, : int(depth.max())]), self.table)
        whole = depth == self.config.learn.unroll_steps
        start = torch.where(whole[:, None], ahead.latents[roots, depth], start)
        after = torch.cat([start, path, depth.masked_fill(whole, 0)[:, None]], 1)
        logits = (ahead.logits + ahead.legality)[roots, depth]
        return self._step(after, logits, ahead.psi[roots, depth], ahead.phi[roots, taken])
