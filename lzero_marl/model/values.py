"""The model-free baselines' model: action values on the planner's encoder. Axes: B team steps, N agents (padded)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.export import array
from lzero_marl.model.heads import zeroed
from lzero_marl.model.native import NativeEncoder, native_encoder
from lzero_marl.observation import Observation, Spec


class ValueHead(nn.Module):
    """psi for each action: a state value, plus the dot product of the action's vector with a query per feature."""

    def __init__(self, features: int, config: PolicyConfig) -> None:
        super().__init__()
        sizes = config.model
        self.hidden = nn.Sequential(
            nn.Linear(sizes.latent_size, sizes.hidden_size),
            nn.ReLU(),
            nn.Linear(sizes.hidden_size, sizes.hidden_size),
            nn.ReLU(),
        )
        self.value = zeroed(sizes.hidden_size, features)
        self.query = zeroed(sizes.hidden_size, features * sizes.action_size)
        self.scale = sizes.action_size**-0.5 * (
            1.0 if config.type == "ma_bc" else 0.1
        )  # Q's gaps are smaller than logits'

    def forward(self, latent: Tensor, actions: Tensor) -> Tensor:
        """[M, latent], [A, size] or [M, A, size] -> [M, A, D]."""
        hidden = self.hidden(latent)
        queries = self.query(hidden).view(len(latent), -1, actions.shape[-1])
        return self.value(hidden)[:, None] + (queries @ actions.transpose(-1, -2)).transpose(1, 2) * self.scale


class Mixer(nn.Module):
    """The team's psi from its agents', for any team size.

    Weights are non-negative and the same for every feature, so the team's psi . w rises with each agent's, for any w.
    """

    def __init__(self, features: int, config: PolicyConfig) -> None:
        super().__init__()
        self.kind, latent, size = config.q.mixer, config.model.latent_size, config.model.hidden_size

        def network(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(nn.Linear(inputs, size), nn.ReLU(), zeroed(size, outputs))

        if self.kind in ("qmix", "qplex"):
            self.attention, self.gain, self.bias = network(2 * latent, 1), network(latent, 1), network(latent, features)
        if self.kind == "qplex":
            self.joint = network(2 * (latent + config.model.action_size), 1)

    def forward(self, taken: Tensor, best: Tensor, latents: Tensor, vectors: Tensor, agents: Tensor) -> Tensor:
        """psi of the actions taken and of the greedy ones [B, N, D] -> [B, 1, D]; with no mixer, [B, N, D].

        `latents` and the actions' `vectors` are [B, N, ...], and zero for padding. The state is the latents' mean.
        """
        if self.kind in ("none", "vdn"):
            return taken if self.kind == "none" else taken.sum(1, keepdim=True)

        def with_team(own: Tensor) -> Tensor:
            return torch.cat([own, (own.sum(1, keepdim=True) / agents.sum(1)[:, None, None]).expand_as(own)], 2)

        both = with_team(latents)
        state = both[:, :1, latents.shape[2] :]
        weights = self.attention(both).masked_fill(~agents[..., None], -1e9).softmax(1)
        weights = weights * (1 + functional.elu(self.gain(state)))
        if self.kind == "qplex":  # advantages are never positive, so any positive weight keeps the greedy joint action
            emphasis = 1 + functional.elu(self.joint(with_team(torch.cat([latents, vectors], 2))))
            taken = taken + (emphasis - 1) * (taken - best).detach()
        return (weights * taken).sum(1, keepdim=True) + self.bias(state)


class ValueModel(Backbone):
    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.prediction = ValueHead(spec.num_features, config)
        self.mixer = Mixer(spec.num_features, config)
        self.log_multiplier = nn.Parameter(torch.zeros(()))  # of the Lagrangian form of CQL
        self.logit_scale = 1.0 if config.type == "ma_bc" else 1 / config.q.temperature

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        bias = [self.mixer.bias[2]] if hasattr(self.mixer, "bias") else []
        return [], [self.prediction.value, self.prediction.query, *bias]


class Choice(NamedTuple):
    action: np.ndarray  # [B]
    policy: np.ndarray  # [B, A]


class Reflex:
    """Acts on the action values at once, where a `Planner` would search."""

    def __init__(self, model: ValueModel, config: PolicyConfig) -> None:
        self.model, self.config = model, config
        self._encoder: NativeEncoder | None = None
        self._stale = True

    def describe(self) -> str:
        return "none, in a model-free baseline"

    def refresh(self) -> None:
        self._stale = True

    @torch.no_grad()
    def action_psi(
        self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """psi [M, A, D] in units of the value scale, the latents and the actions' vectors."""
        model = self.model
        if self._stale and not (self._encoder and self._encoder.attached()):
            self._encoder = native_encoder(model.encoder, model.columns) if self.config.search.fused else None
        self._stale = False
        latent, table = model.encode(entities, present, z, self._encoder), model.actions(entities, num_actions)
        return model.prediction(latent, table), latent, table

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        """psi [B, D] of following z."""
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
        scores = np.einsum("bad,bd->ba", self._psi(seen, z), self.model.payment(w)) * self.model.logit_scale
        noise = rng.gumbel(size=scores.shape) * self.config.search_for(evaluating).temperature
        action = np.where(seen.legal, scores + noise, -np.inf).argmax(1)
        return Choice(action, np.eye(scores.shape[1], dtype=np.float32)[action])

    def _psi(self, seen: Observation, z: np.ndarray) -> np.ndarray:
        entities, present, task = (torch.from_numpy(x).to(self.model.device) for x in (seen.entities, seen.present, z))
        return array(self.action_psi(entities, present, task, seen.legal.shape[1])[0])
