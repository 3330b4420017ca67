"""From drawn rows to training targets, with the target network. Axes: B windows, K unrolled steps, T window steps."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.agent.planner import MIN_ERROR, Estimate, Planner
from lzero_marl.buffer import Batch, Record
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.roots import Roots
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model.recurrence import Past
from lzero_marl.model.team import TeamModel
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


class Appraisal(NamedTuple):
    """What the target network makes of each step of the windows."""

    psi: np.ndarray  # [B, T + 1, D]
    regret: np.ndarray  # [B, T + 1, D]: by how much the action that was played falls short of psi


def make_targets(
    batch: Batch, planner: Planner, rng: np.random.Generator, train_iter: int, bonus: Bonus | None = None
) -> Targets:
    """Encodes each observation of the windows once, for bootstrapping, consistency and reanalysis alike."""
    config, model = planner.config, planner.model
    K, T = config.learn.unroll_steps, config.learn.td_steps
    roots, put = Roots.of(batch, planner, T), partial(tensor, device=model.device)
    window, played, seen = roots.window, roots.played, roots.seen
    (B, _, A), (reward_scale, value_scale) = window.legal.shape, model.scales()
    entities, present = (column.reshape(-1, *column.shape[2:]) for column in (window.entities, window.present))
    estimate = planner.estimate(entities, present, window.z.repeat(T + 1, 0), A)
    latents, parts = estimate.latent.reshape(B, T + 1, -1), estimate.parts

    policy, own = _reanalyse(batch, roots, planner, estimate, rng)
    values = Appraisal(roots.team_mean(_with_critic(own.psi, latents, window, model)), own.regret)
    rewards = roots.team_mean(window.phi if bonus is None else window.phi + bonus(window, estimate))[:, :T]
    returns_of = partial(_lambda_returns, psi=values.psi, window=window, planner=planner, train_iter=train_iter)
    returns = returns_of(rewards)
    preference = _preference(returns, values, roots, planner, len(batch.rows))
    if config.learn.correct_returns and config.learn.bootstrap == "search":
        returns = _without_exploring(rewards, values, roots, config, returns_of)

    phi = value_prefix(rewards[:, :K]) if config.efficient else rewards[:, :K]
    later_latents = latents[:, 1 : K + 1]
    lengths = np.sqrt(np.einsum("bkl,bkl->bk", later_latents, later_latents)) + np.float32(1e-8)
    # Past a termination any action leads to the absorbing state; out of play, no action changes anything.
    any_action = choice_marks(rng.integers(A // parts, size=(B, K, parts)), A)
    return Targets(
        entities=put(window.entities[:, 0]),
        present=put(window.present[:, 0]),
        later_entities=put(window.entities)[:, 1 : K + 1, ..., : model.spec.entity_size],
        later_present=put(window.present)[:, 1 : K + 1],
        z=put(window.z),
        actions=put(np.where(played[:, :K, None], window.taken[:, :K], any_action)),
        policy=put((policy * window.active[..., None])[:, : K + 1]),
        behaviour=put(window.taken[:, : K + 1] * preference[..., None]),
        illegal=put(~window.legal[:, : K + 1] * np.float32(-1e9)),
        psi=put(returns[:, : K + 1] / np.float32(value_scale)),
        phi=put(phi / np.float32(reward_scale)),
        latents=put(later_latents * ((seen & window.active)[:, 1 : K + 1] / lengths)[..., None]),
        known=put((seen | window.terminated[:, None])[:, : K + 1].astype(np.float32)),
        weights=put(roots.weights),
        team=put(roots.team),
        past=roots.past,
        advice=put((window.advised * played[..., None])[:, : K + 1]) if "advised" in window else None,
        state=put(window.training_state[:, 0]) if "training_state" in window else None,
    )


def _reanalyse(
    batch: Batch, roots: Roots, planner: Planner, estimate: Estimate, rng: np.random.Generator
) -> tuple[np.ndarray, Appraisal]:
    """Searches the windows again. The policies [B, T + 1, A] that it finds also replace those in replay."""
    learn, window = planner.config.learn, roots.window
    (B, length, A), policy = window.legal.shape, window.policy
    step, psi = np.arange(length), estimate.psi.reshape(B, length, -1)
    regret = np.zeros_like(psi)
    reanalysed = roots.played & (step < learn.reanalyse_steps) & (rng.random((B, 1)) < learn.reanalyse_ratio)
    searched = reanalysed | (roots.seen & (step > 0)) if learn.bootstrap == "search" else reanalysed
    if searched.any():
        rows = np.flatnonzero(searched)
        result = planner.search(estimate.rows(rows), window.legal[searched], window.z[rows // length], rng)
        check_outputs("planner", planner, getattr(result, "policy", None), policy=(len(rows), A))
        policy[reanalysed] = result.policy[reanalysed[searched]]
        batch.buffer.rewrite("policy", *roots.by_agent(policy, reanalysed))
        if learn.bootstrap == "search":
            psi[searched] = (result.policy[..., None] * result.action_psi).sum(1) / estimate.parts
            of_the_action = (window.taken[searched][..., None] * result.action_psi).sum(1) / estimate.parts
            regret[searched] = psi[searched] - of_the_action
    return policy, Appraisal(psi, regret)


def _with_critic(psi: np.ndarray, latents: np.ndarray, window: Record, model: TeamModel) -> np.ndarray:
    """With the global state's correction, if training uses it."""
    if "training_state" not in window:
        return psi
    state = model.state_encoder(tensor(window.training_state, model.device))
    return psi + array(model.critic(tensor(latents, model.device), state)) * np.float32(model.scales()[1])


def _lambda_returns(
    rewards: np.ndarray, psi: np.ndarray, window: Record, planner: Planner, train_iter: int
) -> np.ndarray:
    """With EfficientZero's off-policy correction: the older the steps, the fewer of them a target trusts."""
    config, learn = planner.config, planner.config.learn
    staleness = (train_iter - window.train_iter) // learn.stale_iters
    horizon = np.maximum(learn.td_steps - staleness, 1) if config.efficient else None
    ending, absorbing = (window.steps, window.terminated), 0.0 - planner.model.value_centre()
    return successor_targets(rewards, psi, *ending, config.discount, learn.td_lambda, horizon, absorbing)


def _preference(returns: np.ndarray, values: Appraisal, roots: Roots, planner: Planner, teams: int) -> np.ndarray:
    """[B, K + 1]: the weight of each played action in the behaviour loss."""
    model, learn = planner.model, planner.config.learn
    unrolled = slice(learn.unroll_steps + 1)
    gain = returns - values.psi - REGRET_WEIGHT * values.regret
    advantage = (gain[:, unrolled] * model.reward_weights(roots.window.z)[:, None]).sum(2) / model.scales()[1]
    error = max(float(model.q_error), MIN_ERROR) * teams / len(returns)  # of one root
    temperature = learn.behaviour_temperature * error
    return advantage_weights(advantage / temperature, roots.played[:, unrolled], roots.weights)


def _without_exploring(
    rewards: np.ndarray,
    values: Appraisal,
    roots: Roots,
    config: PolicyConfig,
    returns_of: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Returns [B, T + 1, D] that get back what exploring cost (Harutyunyan et al. 2016)."""
    td_lambda, step = config.learn.td_lambda, np.arange(values.psi.shape[1])
    regret = roots.team_mean(values.regret * roots.played[..., None])
    returns = returns_of(with_regrets(rewards, regret[:, :-1], config.discount, td_lambda))
    # A value below the root completes a Q, so it must not depend on whether the next action explored.
    of_the_search = values.psi + td_lambda * (returns + regret - values.psi)
    is_below_root = (step > 0) & (step < roots.window.steps[:, None])
    return np.where(is_below_root[..., None], of_the_search, returns)
