"""The baselines' loss: n-step Q-learning through a mixer, with CQL and cloning. Axes: B team steps, M real agents."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.model.backbone import Encoder
from lzero_marl.model.features import spread
from lzero_marl.model.team import chosen_vectors
from lzero_marl.model.values import Reflex, ValueModel
from lzero_marl.policy.objectives import Loss, Objective
from lzero_marl.policy.teams import Teams, team_steps, tensor


class QTargets(NamedTuple):
    teams: Teams
    psi: Tensor  # [B, 1, D], or with no mixer [B, N, D]; in units of the value scale
    w: Tensor  # [M, D]
    cloning: bool


def greedy(psi: Tensor, w: Tensor, legal: Tensor) -> Tensor:
    return (psi * w[:, None]).sum(2).masked_fill(~legal, -torch.inf).argmax(1)


def mixed(
    model: ValueModel, psi: Tensor, latent: Tensor, table: Tensor, actions: Tensor, best: Tensor, agents: Tensor
) -> Tensor:
    taken, top = chosen_vectors(psi, torch.stack([actions, best], 1)).unbind(1)
    vectors = chosen_vectors(table, actions[:, None])[:, 0]
    return model.mixer(*(spread(values, agents) for values in (taken, top, latent, vectors)), agents)


@torch.no_grad()
def make_targets(batch: Batch, target: Reflex, rng: np.random.Generator, train_iter: int) -> QTargets:
    model, config, n = target.model, target.config, target.config.q.steps
    teams, window = team_steps(batch, n, model.device)
    sizes = teams.agents.sum(1)
    z, w = (tensor(v, model.device).repeat_interleave(sizes, 0) for v in (window.z, model.payment(window.z)))
    psi, latent, table = target.action_psi(teams.entities[:, 1], teams.present[:, 1], z, teams.legal.shape[2])
    best = greedy(psi, w, teams.legal[:, 1])
    later = mixed(model, psi, latent, table, best, best, teams.agents)
    gathered = np.einsum("btd,t->bd", window.phi[:, :n], config.discount ** np.arange(n)) / model.scales()[1]
    discount = config.discount ** np.minimum(window.steps, n) * ~(window.terminated & (window.steps <= n))
    now, scale = (tensor(values.astype(np.float32), model.device) for values in (gathered, discount))
    return QTargets(
        teams,
        now[:, None] + scale[:, None, None] * later,
        w,
        config.type == "ma_bc" or train_iter < config.q.cloning_iters,
    )


def q_loss(model: ValueModel, targets: QTargets, config: PolicyConfig, encoder: Encoder | None = None) -> Loss:
    """CQL's term, the log-sum-exp of Q / temperature less the data action's, is the cloning loss on those logits."""
    teams, options = targets.teams, config.q
    entities, legal, sizes = teams.entities[:, 0], teams.legal[:, 0], teams.agents.sum(1)
    latent = model.encode(entities, teams.present[:, 0], teams.z.repeat_interleave(sizes, 0), encoder)
    table = model.actions(entities, legal.shape[1])
    psi = model.prediction(latent, table)
    team = mixed(model, psi, latent, table, teams.actions, greedy(psi.detach(), targets.w, legal), teams.agents)
    shares = teams.agents / sizes[:, None] * teams.weights[:, None] / len(sizes)  # [B, N]
    value = ((team - targets.psi).square().sum(2) * shares).sum()
    logits = ((psi * targets.w[:, None]).sum(2) * model.logit_scale).masked_fill(~legal, -1e9)
    gap = (functional.cross_entropy(logits, teams.actions, reduction="none") * shares[teams.agents]).sum()
    multiplier = options.cql_weight * model.log_multiplier.clamp(-10, 10).exp()
    total = gap if targets.cloning else config.learn.value_weight * value + multiplier.detach() * gap
    if options.cql_target is not None and not targets.cloning:  # the multiplier grows while the gap is above its target
        total = total - (multiplier - multiplier.detach()) * (gap.detach() - options.cql_target)
    parts = torch.stack([value, gap, multiplier]).detach()
    return Loss(
        total, parts, team[:, 0].detach(), team[:, 0].detach() if config.type == "ma_bc" else targets.psi[:, 0], teams.z
    )


Q_LEARNING = Objective(("value_loss", "behaviour_loss", "cql_weight"), make_targets, q_loss)
