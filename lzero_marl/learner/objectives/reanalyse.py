"""From drawn rows to training targets, with the target network. Axes: B windows, K unrolled steps, T window steps."""

from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Batch
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.targets import advantage_weights, successor_targets, value_prefix
from lzero_marl.utils.actions import choice_marks, root_marks
from lzero_marl.utils.contracts import check_outputs


class Targets(NamedTuple):
    entities: Tensor  # [B, E, F] the first observation
    present: Tensor  # [B, E]
    later_entities: Tensor  # [B, K, E, F] those that follow; past the end, the final one repeats
    later_present: Tensor  # [B, K, E]
    z: Tensor  # [B, D]
    actions: Tensor  # [B, K, A], with a 1 at each choice
    policy: Tensor  # [B, K + 1, A]; zero past the end
    behaviour: Tensor  # [B, K + 1, A] the action played, weighted by its advantage
    illegal: Tensor  # [B, K + 1, A] added to the logits: 0 where legal, else hugely negative
    psi: Tensor  # [B, K + 1, D], in units of the value scale
    phi: Tensor  # [B, K, D], in units of the reward scale; for EfficientZero, the value prefix
    latents: Tensor  # [B, K, latent] the target encoder's, at unit length; zero past the end, and out of play
    known: Tensor  # [B, K + 1] 1 where psi, and the phi on the way there, have a target: not past a time-out
    weights: Tensor  # [B]


def make_targets(batch: Batch, planner: Planner, rng: np.random.Generator, train_iter: int) -> Targets:
    """Encodes each observation of the windows once, for bootstrapping, consistency and reanalysis alike."""
    config, learn = planner.config, planner.config.learn
    K, T = learn.unroll_steps, learn.td_steps
    window = batch.buffer.window(batch.rows, T)
    (B, _, A), z = window.legal.shape, window.z.repeat(T + 1, 0)
    entities, present = (column.reshape(-1, *column.shape[2:]) for column in (window.entities, window.present))
    estimate = planner.estimate(entities, present, z, A)
    psi, policy = estimate.psi.reshape(B, T + 1, -1), window.policy
    step = np.arange(T + 1)
    played, seen = (step < window.steps[:, None]) & window.active, step <= window.steps[:, None]
    parts, taken = estimate.parts, root_marks(window.actions[:, : K + 1], A, planner.model.spec.action_parts)

    reanalysed = played & (step < learn.reanalyse_steps) & (rng.random((B, 1)) < learn.reanalyse_ratio)
    searched = reanalysed | (seen & (step > 0)) if learn.bootstrap == "search" else reanalysed
    if searched.any():
        rows = np.flatnonzero(searched)
        result = planner.search(estimate.rows(rows), window.legal[searched], z[rows], rng)
        check_outputs("planner", planner, getattr(result, "policy", None), policy=(len(rows), A))
        policy[reanalysed] = result.policy[reanalysed[searched]]
        batch.buffer.set_policy(window.rows[reanalysed], policy[reanalysed])
        if learn.bootstrap == "search":
            psi[searched] = (result.policy[..., None] * result.action_psi).sum(1) / parts

    # EfficientZero's off-policy correction: the older the steps, the fewer of them a target trusts.
    horizon = np.maximum(T - (train_iter - window.train_iter) // learn.stale_iters, 1) if config.efficient else None
    returns = successor_targets(
        window.phi[:, :T], psi, window.steps, window.terminated, config.discount, learn.td_lambda, horizon
    )
    reward_scale, value_scale = planner.model.scales()
    w = planner.model.reward_weights(window.z)
    advantage = ((returns - psi)[:, : K + 1] * w[:, None]).sum(2) / value_scale
    preference = advantage_weights(advantage / learn.behaviour_temperature, played[:, : K + 1], batch.weights)
    phi = value_prefix(window.phi[:, :K]) if config.efficient else window.phi[:, :K]
    latents = estimate.latent.reshape(B, T + 1, -1)[:, 1 : K + 1]
    lengths = np.sqrt(np.einsum("bkl,bkl->bk", latents, latents)) + np.float32(1e-8)
    # Past a termination any action leads to the absorbing state; out of play, no action changes anything.
    any_action = choice_marks(rng.integers(A // parts, size=(B, K, parts)), A)
    put = partial(tensor, device=planner.model.device)
    return Targets(
        entities=put(window.entities[:, 0]),
        present=put(window.present[:, 0]),
        later_entities=put(window.entities)[:, 1 : K + 1],
        later_present=put(window.present)[:, 1 : K + 1],
        z=put(window.z),
        actions=put(np.where(played[:, :K, None], taken[:, :K], any_action)),
        policy=put((policy * window.active[..., None])[:, : K + 1]),
        behaviour=put(taken * preference[..., None]),
        illegal=put(~window.legal[:, : K + 1] * np.float32(-1e9)),
        psi=put(returns[:, : K + 1] / np.float32(value_scale)),
        phi=put(phi / np.float32(reward_scale)),
        latents=put(latents * ((seen & window.active)[:, 1 : K + 1] / lengths)[..., None]),
        known=put((seen | window.terminated[:, None])[:, : K + 1].astype(np.float32)),
        weights=put(batch.weights),
    )
