"""How far a model can be trusted, measured against the real environment. Axes: R rows of an episode, N roots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.context import Perception, recalled_after, with_context
from lzero_marl.agent.export import array
from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Segment
from lzero_marl.envs.managers import step_all
from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model.kinds import by_kind
from lzero_marl.model.team import TeamModel, Unrolled, unrolled
from lzero_marl.tasks import Observation, Task
from lzero_marl.utils.actions import root_marks
from lzero_marl.worker.play import Played, TeamActions, actions_of

NEGLIGIBLE = 0.02  # a rollout stops once the discount has fallen to this
MAX_ROLLOUT = 200


def model_errors(planner: Planner, episodes: Sequence[Segment], w: np.ndarray, depth: int) -> dict[str, Any]:
    """Predicted against realised returns, and mean absolute errors after each of `depth` steps in the model.

    A realised return is discounted, and after a time-out ends with the model's own value.
    """
    columns = zip(*(_unrolled(planner, episode, w, depth) for episode in episodes), strict=True)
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
def _unrolled(planner: Planner, episode: Segment, w: np.ndarray, depth: int) -> list[np.ndarray]:
    """[depth + 1, R * N] each: the model's value, the realised return, its reward, the real one, and which count."""
    model, config, (R, N, A) = planner.model, planner.config, episode.legal.shape
    entities, present = (
        column.reshape(R * N, *column.shape[2:]) for column in (_in_context(model, episode), episode.present)
    )
    estimate = planner.estimate(entities, present, np.tile(episode.z, (R * N, 1)), A)
    given = np.broadcast_to((episode.phi @ w).reshape(R, -1), (R, N))
    centre = model.value_centre() @ w
    returns = (estimate.psi @ w + centre).reshape(R, N) * ~episode.terminated[:, None]
    for t in reversed(range(R - 1)):
        returns[t] = given[t] + config.discount * returns[t + 1]
    taken = root_marks(episode.actions, A, model.spec.action_parts)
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
    active = np.ones((R, N), bool) if episode.active is None else episode.active
    known = (episode.steps >= np.maximum(np.arange(depth + 1), 1)[:, None])[..., None] & active
    real = returns[later], given[np.roll(later, 1, 0)], known
    realised, earned, known = (column.reshape(depth + 1, -1) for column in real)
    return [np.array(values) + centre, realised, np.array(rewards) + (1 - config.discount) * centre, earned, known]


def _unroll(model: TeamModel, entities: Tensor, latent: Tensor, marks: Tensor, table: Tensor) -> Unrolled:
    return unrolled(model, latent, marks @ table, table)


def _in_context(model: TeamModel, episode: Segment) -> np.ndarray:
    """The entities [R, N, ...] of one whole episode."""
    kinds = None if episode.kinds is None else np.broadcast_to(episode.kinds, episode.actions.shape)
    if episode.recalled is None or episode.previous is None:
        return with_context(episode.entities, None, kinds)
    last = Observation(episode.entities[-1], episode.present[-1], episode.legal[-1])
    final = recalled_after(model, episode.recalled[-1], last, episode.previous[-1], np.ones(len(last.legal), bool))
    return with_context(episode.entities, np.concatenate([episode.recalled[1:], final[None]]), kinds)


def blocked_share(played: Sequence[Played]) -> float | None:
    """The share of agents' steps in which a teammate was in the way, if the task can tell."""
    steps = [step for episode in played for step in episode.transitions]
    return float(np.mean([step["blocked"] / len(step["action"]) for step in steps])) if "blocked" in steps[0] else None


def agreement(scores: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float | None:
    """The share of pairs of actions that are put in the true order, each weighted by its true gap. Chance is 0.5."""
    right = total = 0.0
    for score, truth in zip(scores, truths, strict=True):
        gaps = np.maximum(truth[:, None] - truth, 0)
        right, total = right + (gaps * (1 + np.sign(score[:, None] - score))).sum() / 2, total + gaps.sum()
    return right / total if total else None


def rankings(
    env: BaseEnvManager,
    planner: Planner,
    team: TeamActions,
    task: Task,
    played: Sequence[Played],
    vectors: tuple[np.ndarray, np.ndarray],
    counts: tuple[int, int],
    rng: np.random.Generator,
) -> dict[str, Any]:
    """How well the prior, the search's Q and its policy order an agent's actions, against real rollouts.

    `vectors` are z and w, and `counts` the positions to try and the rollouts for each action.
    """
    positions, rollouts = counts
    steps = [(episode, t) for episode in played for t in range(len(episode.transitions))]
    scores: dict[str, list[np.ndarray]] = {"prior": [], "q": [], "policy": []}
    truths: list[np.ndarray] = []
    for index in rng.permutation(len(steps))[: positions if task.action_parts == 1 else 0]:
        (episode, t), agent = steps[index], int(rng.integers(task.num_agents))
        perception = Perception()
        for step in episode.transitions[0 if planner.model.recurrent_size else t : t + 1]:
            seen = perception.see(planner.model, [task], {0: step["obs"]})
        z, w = (np.tile(vector, (task.num_agents, 1)) for vector in vectors)
        result, legal = planner.plan(seen, z, w, rng, evaluating=True), np.flatnonzero(seen.legal[agent])
        forced = legal.repeat(rollouts) if len(legal) > 1 else legal[:0]
        batches = [forced[start : start + env.env_num] for start in range(0, len(forced), env.env_num)]
        returns = [_roll_out(env, team, task, episode, t, agent, batch, planner, rng) for batch in batches]
        if returns and np.isfinite(np.concatenate(returns)).all():
            truths.append(np.concatenate(returns).reshape(-1, rollouts).mean(1))
            for name, column in scores.items():
                column.append(getattr(result, name)[agent, legal])
    return {"positions": len(truths)} | {name: agreement(column, truths) for name, column in scores.items()}


def _roll_out(
    env: BaseEnvManager,
    team: TeamActions,
    task: Task,
    episode: Played,
    t: int,
    agent: int,
    forced: np.ndarray,
    planner: Planner,
    rng: np.random.Generator,
) -> np.ndarray:
    """The team's discounted return from step t, if the agent first takes each action. NaN if t is not reached again."""
    live, returns, start = list(range(len(forced))), np.zeros(len(forced)), episode.transitions[t]["obs"]
    discount = planner.config.discount
    env.reset({i: {"task": start["task"], "seed": episode.seed, "frames": start["agent_state"].shape[1]} for i in live})
    for step in episode.transitions[: t + 1]:
        if not all(np.array_equal(env.ready_obs[i]["agent_state"], step["obs"]["agent_state"]) for i in live):
            return returns * np.nan
        if planner.model.recurrent_size and step is not episode.transitions[t]:  # so that the team remembers it
            team(task, dict.fromkeys(live, step["obs"]), rng)
        if step is not episode.transitions[t] and any(
            timestep.done for timestep in step_all(env, dict.fromkeys(live, step["action"])).values()
        ):
            return returns * np.nan
    for k in range(MAX_ROLLOUT):
        if not live or discount**k < NEGLIGIBLE:
            break
        ready = env.ready_obs
        actions = actions_of(team, task, {i: ready[i] for i in live}, rng)
        for i in live if k == 0 else ():
            actions[i][agent] = forced[i]
        for i, timestep in step_all(env, actions).items():
            returns[i] += discount**k * timestep.reward[0]
            if timestep.done:
                live.remove(i)
    return returns
