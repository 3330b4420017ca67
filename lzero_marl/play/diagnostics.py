"""How far a model can be trusted, measured against the real environment. Axes: R rows of an episode, N roots."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.actor import Actor, Decision
from lzero_marl.agent.export import array
from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Batch, Record, Replay
from lzero_marl.learner.experience import for_replay, played_rewards
from lzero_marl.learner.objectives.roots import Roots
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model.kinds import by_kind
from lzero_marl.model.team import TeamModel, Unrolled, unrolled
from lzero_marl.play.rollouts import Episode, Rollouts
from lzero_marl.tasks import Seen, Task, VectorEnv

NEGLIGIBLE = 0.02  # a rollout stops once the discount has fallen to this
MAX_ROLLOUT = 200


def model_errors(
    planner: Planner, task: Task, played: Sequence[Episode], z: np.ndarray, w: np.ndarray, depth: int
) -> dict[str, Any]:
    """Predicted against realised returns, and mean absolute errors after each of `depth` steps in the model.

    A realised return is discounted, and after a time-out ends with the model's own value.
    """
    windows = (_whole_window(planner, task, episode.record, z) for episode in played)
    columns = zip(*(_unrolled(planner, window, w, depth) for window in windows), strict=True)
    values, returns, rewards, given, known = (np.concatenate(column, 1) for column in columns)

    def errors(gaps: np.ndarray) -> list[float | None]:
        return [float(np.abs(gap[use]).mean()) if use.any() else None for gap, use in zip(gaps, known, strict=True)]

    predicted, realised = values[0, known[0]], returns[0, known[0]]
    varied = min(predicted.std(), realised.std()) > 0
    return {
        "predicted_return": float(predicted.mean()),
        "realised_return": float(realised.mean()),
        "correlation": float(np.corrcoef(predicted, realised)[0, 1]) if varied else None,
        "value_error": errors(values - returns),
        "reward_error": [None, *errors(rewards - given)[1:]],
    }


@torch.no_grad()
def _whole_window(planner: Planner, task: Task, record: Record, z: np.ndarray) -> Record:
    """The roots [R, N, ...] that a learner would make of one episode, with their real rewards as `phi`."""
    model, R = planner.model, len(record.steps)
    replay = Replay(planner.config.other.replay_buffer, R, task.num_agents, np.random.default_rng(0))
    replay.add(for_replay(played_rewards(record, model, task), model, task, z, not model.plans_jointly))
    rows = np.array([max(members, key=record.in_play[0].__getitem__) for members in task.teams.values()])
    roots = Roots.of(Batch(replay, rows, np.ones(len(rows), np.float32)), planner, R - 1)
    window = roots.window.plus(phi=replay.window(rows, R - 1).phi[roots.team])
    by_step = window.only(["entities", "present", "taken", "phi", "active"])
    return record.only(["steps", "terminated"]).plus(
        z=z, **{name: each.swapaxes(0, 1) for name, each in by_step.items()}
    )


@torch.no_grad()
def _unrolled(planner: Planner, episode: Record, w: np.ndarray, depth: int) -> list[np.ndarray]:
    """[depth + 1, R * N] each: the model's value, the realised return, its reward, the real one, and which count."""
    model, config, (R, N, A), taken = planner.model, planner.config, episode.taken.shape, episode.taken
    entities, present = (column.reshape(R * N, *column.shape[2:]) for column in (episode.entities, episode.present))
    estimate = planner.estimate(entities, present, np.tile(episode.z, (R * N, 1)), A)
    given, centre = episode.phi @ w, model.value_centre() @ w
    returns = (estimate.psi @ w + centre).reshape(R, N) * ~episode.terminated[:, None]
    for t in reversed(range(R - 1)):
        returns[t] = given[t] + config.discount * returns[t + 1]
    latent, table = tensor(estimate.latent, model.device), tensor(estimate.actions, model.device).expand(R * N, -1, -1)
    values, rewards, (reward_scale, value_scale) = [estimate.psi @ w], [np.zeros(R * N)], model.scales()
    later = np.minimum(np.arange(R) + np.arange(depth + 1)[:, None], R - 1)  # [depth + 1, R]
    K = config.learn.unroll_steps
    for first in range(0, depth, K):  # as in the search, a value prefix restarts after K steps
        marks = taken[later[first : min(first + K, depth)]].reshape(-1, R * N, A).swapaxes(0, 1)
        ahead = Unrolled(
            *by_kind(model, _unroll, tensor(entities, model.device), latent, tensor(marks, model.device), table)
        )
        latent, phi = ahead.latents[:, -1], array(ahead.phi) @ w * reward_scale
        values += list(array(ahead.psi[:, 1:]).swapaxes(0, 1) @ w * value_scale)
        rewards += list((np.diff(phi, prepend=0) if config.efficient else phi).T)
    known = (episode.steps >= np.maximum(np.arange(depth + 1), 1)[:, None])[..., None] & episode.active
    real = returns[later], given[np.roll(later, 1, 0)], known
    realised, earned, known = (column.reshape(depth + 1, -1) for column in real)
    return [np.array(values) + centre, realised, np.array(rewards) + (1 - config.discount) * centre, earned, known]


def _unroll(model: TeamModel, entities: Tensor, latent: Tensor, marks: Tensor, table: Tensor) -> Unrolled:
    return unrolled(model, latent, marks @ table, table)


def blocked_share(played: Sequence[Episode]) -> float | None:
    """The share of agents' steps in which a teammate was in the way, if the task can tell."""
    if played[0].blocked is None:
        return None
    return sum(episode.blocked or 0 for episode in played) / sum(each.record.actions[:-1].size for each in played)


def agreement(scores: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float | None:
    """The share of pairs of actions that are put in the true order, each weighted by its true gap. Chance is 0.5."""
    right = total = 0.0
    for score, truth in zip(scores, truths, strict=True):
        gaps = np.maximum(truth[:, None] - truth, 0)
        right, total = right + (gaps * (1 + np.sign(score[:, None] - score))).sum() / 2, total + gaps.sum()
    return right / total if total else None


def rankings(
    env: VectorEnv, actor: Actor, played: Sequence[Episode], positions: int, rollouts: int, rng: np.random.Generator
) -> dict[str, Any]:
    """How well the prior, the search's Q and its policy order an agent's actions, against real rollouts."""
    steps = [(episode, t) for episode in played for t in range(len(episode.record.steps) - 1)]
    scores: dict[str, list[np.ndarray]] = {"prior": [], "q": [], "policy": []}
    truths: list[np.ndarray] = []
    for index in rng.permutation(len(steps))[: positions if actor.task.action_parts == 1 else 0]:
        (episode, t), agent = steps[index], int(rng.integers(actor.task.num_agents))
        legal = np.flatnonzero(episode.record.legal[t, agent] & episode.record.acting[t, agent])
        forced = legal.repeat(rollouts) if len(legal) > 1 else legal[:0]
        batches = [forced[start : start + env.count] for start in range(0, len(forced), env.count)]
        tried = [_roll_out(env, actor, episode, t, agent, batch, rng) for batch in batches]
        if outcomes := [] if None in tried else list(filter(None, tried)):
            truths.append(np.concatenate([returns for returns, _ in outcomes]).reshape(-1, rollouts).mean(1))
            decision = outcomes[0][1]
            for name, column in scores.items():
                column.append(getattr(decision.search, name)[decision.row(0, agent), legal])
    return {"positions": len(truths)} | {name: agreement(column, truths) for name, column in scores.items()}


def _roll_out(
    env: VectorEnv, actor: Actor, episode: Episode, t: int, agent: int, forced: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, Decision] | None:
    """The team's discounted return from step t, if the agent first takes each action, and the search at that step.

    None if t is not reached again.
    """
    rollouts, envs, discount = Rollouts(env, actor, whole=False), np.arange(len(forced)), actor.planner.config.discount
    rollouts.start(envs.tolist(), [episode.seed] * len(envs))
    for step in range(t + 1):
        if len(rollouts.live) < len(envs) or (rollouts.seen(envs).obs != episode.record.obs[step]).any():
            return None
        if step < t:
            rollouts.step(partial(actor.follow, actions=np.tile(episode.record.actions[step], (len(envs), 1))))
    decisions: list[Decision] = []

    def decide(places: np.ndarray, seen: Seen) -> Decision:
        decision = actor.act(places, seen, rng)
        if not decisions:
            decision.columns.actions[:, agent] = forced
            actor.perception.note_actions(places, decision.columns, decision.columns.actions)
            decisions.append(decision)
        return decision

    returns = np.zeros(len(envs))
    for k in range(MAX_ROLLOUT):
        if not rollouts.live or discount**k < NEGLIGIBLE:
            break
        episodes, outcome = rollouts.step(decide)
        returns[[each.env for each in episodes]] += discount**k * outcome.phi @ actor.task.weights
    return returns, decisions[0]
