"""From drawn rows to training targets, with the target network. Axes: B windows, K unrolled steps, T window steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.agent.planner import MIN_ERROR, Estimate, Planner
from lzero_marl.buffer import Batch, Record
from lzero_marl.learner.objectives.roots import Roots
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model.recurrence import Past
from lzero_marl.targets import advantage_weights, successor_targets, value_prefix, with_regrets
from lzero_marl.utils.actions import choice_marks
from lzero_marl.utils.contracts import check_outputs

REGRET_WEIGHT = 2.0  # a lucky return is not imitated where the search expects that action to lose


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
    team: Tensor  # [B] the team of each window, counting from 0
    past: Past | None = None  # with a recurrent state, what it reads up to the first observation
    state: Tensor | None = None  # [B, S] the global state there, if training uses it
    peers: Tensor | None = None  # [members, B, A] in a population, the priors that this member is compared with
    advice: Tensor | None = None  # [B, K + 1, A] with a 1 at each choice of the player that is imitated


Bonus = Callable[[Record, Estimate], np.ndarray]  # phi [B, T + 1, D] to add, from a window in its context


def make_targets(
    batch: Batch, planner: Planner, rng: np.random.Generator, train_iter: int, bonus: Bonus | None = None
) -> Targets:
    """Encodes each observation of the windows once, for bootstrapping, consistency and reanalysis alike."""
    config, learn, model = planner.config, planner.config.learn, planner.model
    K, T = learn.unroll_steps, learn.td_steps
    roots = Roots.of(batch, planner, T)
    window, rewards, team_mean, put = (
        roots.window,
        roots.window.phi,
        roots.team_mean,
        partial(tensor, device=model.device),
    )
    (B, _, A), z = window.legal.shape, window.z.repeat(T + 1, 0)
    entities, present = (column.reshape(-1, *column.shape[2:]) for column in (window.entities, window.present))
    estimate = planner.estimate(entities, present, z, A)
    psi, policy = estimate.psi.reshape(B, T + 1, -1), window.policy
    step, regret = np.arange(T + 1), np.zeros_like(psi)
    played, seen = (step < window.steps[:, None]) & window.active, step <= window.steps[:, None]
    parts, taken = estimate.parts, window.taken

    reanalysed = played & (step < learn.reanalyse_steps) & (rng.random((B, 1)) < learn.reanalyse_ratio)
    searched = reanalysed | (seen & (step > 0)) if learn.bootstrap == "search" else reanalysed
    if searched.any():
        rows = np.flatnonzero(searched)
        result = planner.search(estimate.rows(rows), window.legal[searched], z[rows], rng)
        check_outputs("planner", planner, getattr(result, "policy", None), policy=(len(rows), A))
        policy[reanalysed] = result.policy[reanalysed[searched]]
        batch.buffer.rewrite("policy", *roots.by_agent(policy, reanalysed))
        if learn.bootstrap == "search":
            psi[searched] = (result.policy[..., None] * result.action_psi).sum(1) / parts
            regret[searched] = psi[searched] - (taken[searched][..., None] * result.action_psi).sum(1) / parts

    # EfficientZero's off-policy correction: the older the steps, the fewer of them a target trusts.
    horizon = np.maximum(T - (train_iter - window.train_iter) // learn.stale_iters, 1) if config.efficient else None
    rewards = team_mean(rewards if bonus is None else rewards + bonus(window, estimate))[:, :T]
    if "training_state" in window:
        own, state = put(estimate.latent.reshape(B, T + 1, -1)), model.state_encoder(put(window.training_state))
        psi = psi + array(model.critic(own, state)) * np.float32(model.scales()[1])
    psi, absorbing = team_mean(psi), 0.0 - model.value_centre()

    def returns_of(phi: np.ndarray) -> np.ndarray:
        ending = window.steps, window.terminated
        return successor_targets(phi, psi, *ending, config.discount, learn.td_lambda, horizon, absorbing)

    returns, (reward_scale, value_scale) = returns_of(rewards), model.scales()
    gain = returns - psi - REGRET_WEIGHT * regret
    advantage = (gain[:, : K + 1] * model.reward_weights(window.z)[:, None]).sum(2) / value_scale
    error = max(float(model.q_error), MIN_ERROR) * len(batch.rows) / B  # of one root
    preference = advantage_weights(advantage / (learn.behaviour_temperature * error), played[:, : K + 1], roots.weights)
    if learn.correct_returns and learn.bootstrap == "search":
        regret = team_mean(regret * played[..., None])
        returns = returns_of(with_regrets(rewards, regret[:, :T], config.discount, learn.td_lambda))
        # A value below the root completes a Q, so it must not depend on whether the next action explored.
        of_the_search = psi + learn.td_lambda * (returns + regret - psi)
        is_below_root = (step > 0) & (step < window.steps[:, None])
        returns = np.where(is_below_root[..., None], of_the_search, returns)
    phi = value_prefix(rewards[:, :K]) if config.efficient else rewards[:, :K]
    latents = estimate.latent.reshape(B, T + 1, -1)[:, 1 : K + 1]
    lengths = np.sqrt(np.einsum("bkl,bkl->bk", latents, latents)) + np.float32(1e-8)
    # Past a termination any action leads to the absorbing state; out of play, no action changes anything.
    any_action = choice_marks(rng.integers(A // parts, size=(B, K, parts)), A)
    return Targets(
        entities=put(window.entities[:, 0]),
        present=put(window.present[:, 0]),
        later_entities=put(window.entities)[:, 1 : K + 1, ..., : model.spec.entity_size],
        later_present=put(window.present)[:, 1 : K + 1],
        z=put(window.z),
        actions=put(np.where(played[:, :K, None], taken[:, :K], any_action)),
        policy=put((policy * window.active[..., None])[:, : K + 1]),
        behaviour=put(taken[:, : K + 1] * preference[..., None]),
        illegal=put(~window.legal[:, : K + 1] * np.float32(-1e9)),
        psi=put(returns[:, : K + 1] / np.float32(value_scale)),
        phi=put(phi / np.float32(reward_scale)),
        latents=put(latents * ((seen & window.active)[:, 1 : K + 1] / lengths)[..., None]),
        known=put((seen | window.terminated[:, None])[:, : K + 1].astype(np.float32)),
        weights=put(roots.weights),
        team=put(roots.team),
        past=roots.past,
        advice=put((window.advised * played[..., None])[:, : K + 1]) if "advised" in window else None,
        state=put(window.training_state[:, 0]) if "training_state" in window else None,
    )
