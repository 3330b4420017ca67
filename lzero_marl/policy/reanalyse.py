"""From drawn rows to training targets, with the target network. Axes: B windows, K unrolled steps, T window steps."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.actions import choice_marks, root_marks
from lzero_marl.buffer import Batch
from lzero_marl.model import Planner
from lzero_marl.policy.teams import tensor
from lzero_marl.targets import advantage_weights, successor_targets, value_prefix


class Targets(NamedTuple):
    entities: Tensor  # [B, E, F] the first observation
    present: Tensor  # [B, E]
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

    retargeted = played & (step < learn.reanalyse_steps) & (rng.random((B, 1)) < learn.reanalyse_ratio)
    searched = retargeted | (seen & (step > 0)) if learn.bootstrap == "search" else retargeted
    if searched.any():
        rows = np.flatnonzero(searched)
        result = planner.search(estimate.rows(rows), window.legal[searched], z[rows], rng)
        policy[retargeted] = result.policy[retargeted[searched]]
        batch.buffer.set_policy(window.rows[retargeted], policy[retargeted])
        if learn.bootstrap == "search":
            psi[searched] = (result.policy[..., None] * result.action_psi).sum(1) / parts

    # EfficientZero's off-policy correction: the older the steps, the fewer of them a target trusts.
    horizon = np.maximum(T - (train_iter - window.train_iter) // learn.stale_iters, 1) if config.efficient else None
    expected = psi
    psi = successor_targets(
        window.phi[:, :T], psi, window.steps, window.terminated, config.discount, learn.td_lambda, horizon
    )
    reward_scale, value_scale = planner.model.scales()
    advantage = ((psi - expected)[:, : K + 1] * planner.model.payment(window.z)[:, None]).sum(2) / value_scale
    merit = advantage_weights(advantage / learn.behaviour_temperature, played[:, : K + 1], batch.weights)
    phi = value_prefix(window.phi[:, :K]) if config.efficient else window.phi[:, :K]
    latents = estimate.latent.reshape(B, T + 1, -1)[:, 1 : K + 1]
    lengths = np.sqrt(np.einsum("bkl,bkl->bk", latents, latents)) + np.float32(1e-8)
    arrays = (
        window.entities[:, 0],
        window.present[:, 0],
        window.z,
        # Past a termination any action leads to the absorbing state; out of play, no action changes anything.
        np.where(played[:, :K, None], taken[:, :K], choice_marks(rng.integers(A // parts, size=(B, K, parts)), A)),
        (policy * window.active[..., None])[:, : K + 1],
        taken * merit[..., None],
        ~window.legal[:, : K + 1] * np.float32(-1e9),
        psi[:, : K + 1] / np.float32(value_scale),
        phi / np.float32(reward_scale),
        latents * ((seen & window.active)[:, 1 : K + 1] / lengths)[..., None],
        (seen | window.terminated[:, None])[:, : K + 1].astype(np.float32),
        batch.weights,
    )
    return Targets(*(tensor(array, planner.model.device) for array in arrays))
