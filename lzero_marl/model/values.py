"""The model-free baselines' model: action values on the planner's encoder. Axes: B team steps, N agents (padded)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.heads import zeroed
from lzero_marl.model.kinds import by_kind
from lzero_marl.model.operations import pad_teams
from lzero_marl.model.team import chosen_vectors
from lzero_marl.tasks import Spec
from lzero_marl.utils.contracts import check_outputs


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
        gap = 1.0 if config.clones else 0.1  # Q's gaps are smaller than logits'
        self.scale = sizes.action_size**-0.5 * gap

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

    def scaled_layers(self) -> list[nn.Module]:
        """Those whose outputs are in units of the value scale."""
        return [self.bias[2]] if self.kind in ("qmix", "qplex") else []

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


class ActionValues(NamedTuple):
    psi: Tensor  # [M, A, D], in units of the value scale
    latent: Tensor  # [M, latent]
    table: Tensor  # [A, size] or [M, A, size]


class ValueModel(Backbone):
    def __init__(self, spec: Spec, config: PolicyConfig) -> None:
        super().__init__(spec, config)
        self.prediction = ValueHead(spec.num_features, config)
        self.mixer: nn.Module = Mixer(spec.num_features, config)
        self.log_multiplier = nn.Parameter(torch.zeros(()))  # of the Lagrangian form of CQL
        self.logit_scale = 1.0 if config.clones else 1 / config.q.temperature

    def scaled_heads(self) -> tuple[list[nn.Module], list[nn.Module]]:
        heads = [self.output_layer("prediction", name) for name in ("value", "query")]
        return [], heads + getattr(self.mixer, "scaled_layers", list)()

    def action_values(self, entities: Tensor, present: Tensor, z: Tensor, num_actions: int) -> ActionValues:
        if self.spec.kinds:

            def of_one_kind(own: ValueModel, *rows: Tensor) -> ActionValues:
                values = own.action_values(rows[0], rows[1], rows[2], num_actions)
                return values._replace(table=values.table.expand(len(values.psi), -1, -1))

            return ActionValues(*by_kind(self, of_one_kind, entities, present, z))
        latent, table = self.embed(entities, present, z, num_actions)
        psi = self.prediction(latent, table)
        check_outputs("prediction", self.prediction, psi, psi=(len(latent), num_actions, self.spec.num_features))
        return ActionValues(psi, latent, table)

    def mix(
        self, values: ActionValues, actions: Tensor, best: Tensor, agents: Tensor, state: Tensor | None = None
    ) -> Tensor:
        """The team's psi [B, 1, D], or each agent's [B, N, D], from the real agents' actions and greedy ones [M].

        The mixer sees any global `state` [M, S] in the latents that it gets.
        """
        latents = values.latent if state is None else values.latent + self.state_encoder(state)
        taken, top = chosen_vectors(values.psi, torch.stack([actions, best], 1)).unbind(1)
        vectors = chosen_vectors(values.table, actions[:, None])[:, 0]
        team = self.mixer(*(pad_teams(own, agents) for own in (taken, top, latents, vectors)), agents)
        (B, N), D = agents.shape, self.spec.num_features
        check_outputs(
            "mixer", self.mixer, team, psi=(B, N, D) if getattr(team, "shape", ()) == (B, N, D) else (B, 1, D)
        )
        return team
