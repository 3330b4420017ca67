"""Rollouts of drawn joint actions, for agents who move at once.

Axes: V environments, K candidates, R rollouts, N agents, A actions, F features.
"""

import math
from typing import NamedTuple

import numpy as np

from lzero_marl.agent.simulating.guide import Findings, Guide, Position
from lzero_marl.utils.actions import best_choices, join, marks

DEEPEST = 12  # steps of a rollout
ROUNDS = (
    (1 / 2, 1),
    (1 / 4, 4),
    (1 / 4, 16),
)  # each one's share of the rollouts, and one in how many candidates it has
DRAWS = 4  # for each candidate, since a confident prior repeats itself
PRIOR_WORTH = 0.1  # of the value's error: what a candidate must gain to make up for being e times less likely


class Candidates(NamedTuple):
    actions: np.ndarray  # [V, K, N]
    log_prior: np.ndarray  # [V, K]; -inf where an environment has fewer


def search_joint_actions(
    guide: Guide, position: Position, team: int, steps: int, found: Findings, rng: np.random.Generator
) -> None:
    """Improves the actions of one team's deciding agents in `found`, with at most `steps` simulator steps each time.

    Each round rolls the best candidates so far out again (sequential halving, Karnin et al. 2013). Within a round all
    meet the same chance, so that a difference is the candidate's doing.
    """
    depth = min(max(round(math.sqrt(steps) / 2), 1), DEEPEST)
    rollouts, members = steps // depth, list(guide.task.teams.values())[team]
    choosing = position.deciding & np.isin(np.arange(position.deciding.shape[1]), members)
    candidates = _drawn(position, choosing, found.action, max(rollouts // 2, 1), guide.task.action_parts, rng)
    (V, K), F = candidates.log_prior.shape, position.weights.shape[1]
    worth = PRIOR_WORTH * guide.value_error * np.abs(position.weights).max(1, keepdims=True)
    totals, tries, scores = np.zeros((V, K, F)), np.zeros((V, K), np.int32), candidates.log_prior.copy()
    kept = np.isfinite(scores) & (np.isfinite(scores).sum(1, keepdims=True) > 1)
    if not kept.any():
        return
    for share, one_in in ROUNDS:
        ranks = (-np.where(kept, scores, -np.inf)).argsort(1, kind="stable").argsort(1)
        kept &= ranks < max(K // one_in, 2)
        repeats = kept * (int(share * rollouts) // np.maximum(kept.sum(1, keepdims=True), 1))
        if not repeats.any():
            break
        env, candidate, repeat = np.nonzero(np.arange(repeats.max()) < repeats[..., None])
        returns = _returns(guide, position, choosing, env, candidates.actions[env, candidate], repeat, depth, rng)
        np.add.at(totals, (env, candidate), returns[:, team])
        tries += repeats
        means = np.einsum("vkf,vf->vk", totals, position.weights) / np.maximum(tries, 1)
        latest = np.where(kept, means / worth + candidates.log_prior, -np.inf)
        # Counted from the round's best, so that those who dropped out earlier, under other chance, stay behind.
        np.subtract(latest, latest.max(1, keepdims=True), out=scores, where=kept)
    _note(found, choosing & kept.any(1, keepdims=True), candidates, scores, totals, tries, guide.task.action_parts)


def _drawn(
    position: Position, choosing: np.ndarray, usual: np.ndarray, count: int, parts: int, rng: np.random.Generator
) -> Candidates:
    """Different joint actions: the `usual` one [V, N], the likeliest, and draws from an ever flatter prior."""
    log_prior = position.appraisal.log_prior
    (V, N, A), is_legal = log_prior.shape, np.isfinite(log_prior[:, None])
    finite = np.where(is_legal, log_prior[:, None], 0)
    sharpness = np.minimum(np.linspace(2, 0, DRAWS * count), 1)[:, None, None]
    noise = rng.gumbel(size=(V, DRAWS * count, N, A))
    noise[:, 0] = 0
    draws = join(best_choices(np.where(is_legal, finite * sharpness + noise, -np.inf), parts), A)
    draws = np.concatenate([usual[:, None], np.where(choosing[:, None], draws, usual[:, None])], 1)
    actions, is_real = usual[:, None].repeat(count, 1), np.zeros((V, count), bool)
    for env, own in enumerate(draws.tolist()):
        different = list(dict.fromkeys(map(tuple, own)))[:count]
        actions[env, : len(different)], is_real[env, : len(different)] = different, True
    likelihood = (marks(actions, A, parts) * finite * choosing[:, None, :, None]).sum((2, 3))
    return Candidates(actions, np.where(is_real, likelihood, -np.inf))


def _returns(
    guide: Guide,
    position: Position,
    choosing: np.ndarray,
    env: np.ndarray,
    first: np.ndarray,
    scenario: np.ndarray,
    depth: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """[R, teams, F]: the discounted return of the `first` actions [R, N], then of the prior's, then the value.

    Rollouts with the same `env` and `scenario` [R] share the simulator's chance, and the prior's.
    """
    model, parts, discount = guide.planner.model, guide.task.action_parts, guide.planner.config.discount
    (V, N, A), scenarios = position.appraisal.log_prior.shape, int(scenario.max()) + 1
    temperature = guide.planner.config.search_for(not guide.is_training, model.plays_greedily).temperature
    seeds = rng.integers(2**31, size=(V, scenarios))[env, scenario]
    worlds, perception = position.env.forks(position.envs[env], seeds, position.sandbox), position.perception.forks(env)
    live, log_prior, acting = np.arange(len(env)), position.appraisal.log_prior[env], position.appraisal.acting[env]
    returns = np.zeros((len(env), *position.appraisal.values.shape[1:]))
    for step in range(depth):
        noise = rng.gumbel(size=(V, scenarios, N, A))[env[live], scenario[live]] * temperature if temperature else 0
        actions = join(best_choices(log_prior + noise, parts), A)
        if step == 0:
            actions = np.where(choosing[env], first, actions)
        rewards, ended, after = guide.advance(worlds, live, perception, live, acting, actions, position.z[env[live]])
        is_last = ended | (step == depth - 1)
        returns[live] += discount**step * (rewards + discount * after.values * is_last[:, None, None])
        live, log_prior, acting = live[~is_last], after.log_prior[~is_last], after.acting[~is_last]
        if not len(live):
            break
    return returns


def _note(
    found: Findings,
    chosen: np.ndarray,
    candidates: Candidates,
    scores: np.ndarray,
    totals: np.ndarray,
    tries: np.ndarray,
    parts: int,
) -> None:
    """For the `chosen` agents [V, N]: the best candidate, and each agent's share of what was found of all."""
    (V, N, A), everywhere = found.prior.shape, np.arange(len(scores))
    best, taken = scores.argmax(1), marks(candidates.actions, A, parts)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    visits = np.einsum("vk,vkna->vna", tries, taken)
    found.action[chosen] = candidates.actions[everywhere, best][chosen]
    found.policy[chosen] = np.einsum("vk,vkna->vna", weights / weights.sum(1, keepdims=True), taken)[chosen]
    found.visits[chosen] = visits[chosen]
    found.action_psi[chosen] = (np.einsum("vkf,vkna->vnaf", totals, taken) / np.maximum(visits, 1)[..., None])[chosen]
    psi = totals[everywhere, best] / np.maximum(tries[everywhere, best], 1)[:, None]
    found.psi[chosen] = np.broadcast_to(psi[:, None], (V, N, psi.shape[1]))[chosen]
