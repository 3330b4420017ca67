"""From played or recorded episodes to what the buffer holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.context import last_actions, past_of
from lzero_marl.agent.export import array
from lzero_marl.buffer import Segment
from lzero_marl.config import PolicyConfig
from lzero_marl.data import Episodes
from lzero_marl.errors import UserError
from lzero_marl.model import Backbone
from lzero_marl.targets import largest_magnitudes
from lzero_marl.targets.units import unusual_steps
from lzero_marl.tasks import Observation, Task, TaskSet
from lzero_marl.tasks.batching import as_teams, extent, observe, observe_teams
from lzero_marl.tasks.fitting import kind_numbers, reward_weights
from lzero_marl.utils.actions import NO_ACTION

LABEL_STEPS = 512  # team steps that go through the feature model at once


def played_episode(task: Task, transitions: Sequence[Mapping[str, Any]]) -> tuple[Episodes, np.ndarray]:
    """Consecutive transitions as an episode, and the agents' memories [T + 1, N, frames, O]."""
    T, last = len(transitions), transitions[-1]
    observations = [*(step["obs"] for step in transitions), last["next_obs"]]
    memories = np.stack([obs["agent_state"] for obs in observations])
    state = np.array([obs.get("global_state", ()) for obs in observations], np.float32)
    legal = observe(task, memories[:, :, :1].reshape(-1, 1, task.observation_size)).legal
    actions = np.array(
        [step["action"] for step in transitions] + [np.zeros(task.num_agents, int)],
        np.int64 if task.action_parts > 1 else np.int32,
    )
    features = np.array([step["phi"] for step in transitions] + [np.zeros(len(task.features))])
    rewards = (features @ task.weights).astype(np.float32), features.astype(np.float32)
    ending = np.arange(T, -1, -1, dtype=np.int32), np.full(T + 1, last["terminated"])
    legal = legal.reshape(T + 1, task.num_agents, -1)
    return Episodes(memories[:, :, 0], legal, actions, *rewards, *ending, state), memories


def seen_in(task: Task, episodes: Episodes, memories: np.ndarray, shape: tuple[int, int] | None = None) -> Observation:
    """Every agent's view [R, N, ...], with the recorded masks."""
    R, N = memories.shape[:2]
    seen = observe_teams([(task, memories.reshape(R * N, *memories.shape[2:]))], shape)
    entities, present, legal = (part.reshape(R, N, *part.shape[1:]) for part in seen)
    legal[..., : task.num_actions] = episodes.legal
    legal[..., 0] |= ~legal.any(2)  # a final observation may allow nothing, yet be searched for its value
    return Observation(entities, present, legal)


@torch.no_grad()
def learned_features(model: Backbone, episodes: Episodes, seen: Observation) -> np.ndarray:
    """The team's phi [R, D], with zeros for the residual feature."""
    phi, acted = np.zeros((len(episodes.steps), model.spec.num_features), np.float32), np.flatnonzero(episodes.steps)
    for start in range(0, len(acted), LABEL_STEPS):
        rows = acted[start : start + LABEL_STEPS]
        pairs = (torch.from_numpy(np.stack([x[rows], x[rows + 1]], 2)).to(model.device) for x in seen[:2])
        agents = torch.ones(len(rows), episodes.actions.shape[1], dtype=torch.bool, device=model.device)
        mixed, _ = model.features(*(pair.flatten(0, 1) for pair in pairs), agents)
        phi[rows, :-1] = (mixed * model.features.unit).cpu().numpy()
    return phi


@torch.no_grad()
def encoded_task(model: Backbone, seen: Observation, episodes: Episodes, phi: np.ndarray) -> np.ndarray:
    """The task encoder's w [D], from the first agent's view and phi [T, D] of the steps that were played."""
    acted = episodes.steps > 0
    inputs = seen.entities[acted, 0], seen.present[acted, 0], phi[:, :-1], episodes.reward[None, acted]
    entities, *others = (torch.from_numpy(np.ascontiguousarray(x)).to(model.device) for x in inputs)
    return np.append(model.features.task_encoder(model.features.units(entities), *others)[0].cpu().numpy(), 0.0)


def model_features(model: Backbone, task: Task, episodes: Episodes, seen: Observation, residual: bool) -> np.ndarray:
    """phi [R, D] as the model predicts it."""
    if model.spec.learned:
        phi = learned_features(model, episodes, seen)
        phi[:, -1] = residual * (episodes.reward - (phi * reward_weights(model.spec, task, None)).sum(1))
        return phi
    if not model.spec.features or task.features == ("reward",):
        return episodes.reward[:, None]
    if not episodes.features.size:
        raise UserError(
            f"The data of {task.name} has no 'features' ({', '.join(task.features)}). Learn some with the pretrain "
            "stage, or use a scalar policy such as ma_muzero."
        )
    return episodes.features


def played_segment(
    model: Backbone,
    config: PolicyConfig,
    tasks: TaskSet,
    transitions: Sequence[Mapping[str, Any]],
    z: np.ndarray,
    train_iter: int = 0,
) -> Segment:
    """Consecutive transitions, padded to the largest of the trained tasks."""
    task, spec = tasks[transitions[0]["obs"]["task"]], model.spec
    episode, memories = played_episode(task, transitions)
    seen = seen_in(task, episode, memories, extent(tasks.trained, spec.frames))
    phi = model_features(model, task, episode, seen, residual=True)
    if "own_phi" in transitions[0] and not spec.learned:
        phi = np.array([step["own_phi"] for step in transitions] + [0 * transitions[0]["own_phi"]], np.float32)
        phi = phi if spec.features else phi @ np.array(task.weights, np.float32)[:, None]
    policies = np.array([step["policy"] for step in transitions]) if "policy" in transitions[0] else None
    stored = segment(task, episode, seen, phi, z, config.discount, train_iter, policies)
    if spec.standardised:
        # Steps before a reward are drawn more often, and so imitated more. What z does not pay for must not be.
        stored = stored._replace(rewarded=unusual_steps(phi if spec.learned else phi * (z != 0)))
    if spec.state_size:
        observations = [*(step["obs"] for step in transitions), transitions[-1]["next_obs"]]
        stored = stored._replace(state=_states(task, observations, spec.state_size))
    first = transitions[0]
    stored = with_context_columns(stored, model, task, episode, first.get("recalled"), last_actions(first["obs"]))
    return as_roots(stored, task, episode, config, tasks) if config.plans else stored


def _states(task: Task, observations: Sequence[Mapping[str, Any]], size: int) -> np.ndarray:
    states = [np.asarray(obs.get("training_state", ()), np.float32) for obs in observations]
    if not all(state.shape == (size,) and np.isfinite(state).all() for state in states):
        raise UserError(f"The global state of {task.name} must be {size} finite numbers at every step.")
    return np.array(states)


@torch.no_grad()
def with_context_columns(
    stored: Segment,
    model: Backbone,
    task: Task,
    episodes: Episodes,
    recalled: np.ndarray | None = None,
    last_action: np.ndarray | int = NO_ACTION,
) -> Segment:
    """With the agents' kinds and memories, if the model has such. The last two say how a piece of an episode starts."""
    if model.spec.kinds:
        stored = stored._replace(kinds=kind_numbers(model.spec, task))
    if not model.recurrent_size:
        return stored
    (R, N), previous = stored.actions.shape, np.roll(stored.actions, 1, 0).astype(np.int64)
    previous[episodes.starts] = last_action
    states = np.zeros((R, N, model.recurrent_size), np.float32)
    states[0] = 0 if recalled is None else recalled
    columns = stored.entities, stored.present, previous, task.alive(episodes.obs.reshape(R * N, -1)).reshape(R, N)
    for first in episodes.starts:
        last = first + episodes.steps[first]
        past = past_of(model, states[first], *(column[first:last].swapaxes(0, 1) for column in columns))
        states[first + 1 : last + 1] = array(model.memory(past)).swapaxes(0, 1)
    return stored._replace(recalled=states, previous=previous)


def segment(
    task: Task,
    episodes: Episodes,
    seen: Observation,
    phi: np.ndarray,
    z: np.ndarray,
    discount: float,
    train_iter: int = 0,
    policies: np.ndarray | None = None,
) -> Segment:
    """phi is the team's [R, D], or each agent's own [R, N, D]. `policies` [R - 1, N, A] are the targets, if any."""
    each = phi.reshape(len(phi), -1, phi.shape[-1])
    rewarded = (episodes.reward != 0) | episodes.features.any(1) | (each.any((1, 2)) & (phi.ndim == 3))
    sizes = [largest_magnitudes(own, episodes.steps, discount) for own in each.swapaxes(0, 1)]
    magnitudes = max(size[0] for size in sizes), max(size[1] for size in sizes)
    policy = np.zeros(seen.legal.shape, np.float32)
    if policies is not None:
        policy[:-1, :, : task.num_actions] = policies
    return Segment(
        entities=seen.entities,
        present=seen.present,
        legal=seen.legal,
        actions=episodes.actions,
        policy=policy,
        phi=phi,
        rewarded=rewarded,
        steps=episodes.steps,
        terminated=episodes.terminated,
        z=z,
        train_iter=train_iter,
        magnitudes=magnitudes,
        teams=list(task.teams.values()),
    )


def as_roots(stored: Segment, task: Task, episodes: Episodes, config: PolicyConfig, tasks: TaskSet) -> Segment:
    """A segment as a planner learns from it: each row is the root of a search."""
    (R, N), seen = stored.actions.shape, Observation(stored.entities, stored.present, stored.legal)
    if config.search.coordinated:
        size = max(other.num_agents for other in tasks.trained)
        columns = _as_one(task, seen, stored.actions, stored.policy, size)
        joined: dict[str, Any] = dict(zip(Segment._fields, columns, strict=False))
        return stored._replace(**joined, phi=stored.phi.reshape(R, -1, stored.phi.shape[-1]).mean(1), teams=())
    if stored.phi.ndim == 3:  # each agent has its own reward
        return stored
    active = task.alive(episodes.obs.reshape(R * N, -1)).reshape(R, N)
    # An agent that is out of play looks through a teammate's eyes, so that its value is the team's remaining phi.
    rows, agents = np.nonzero(~active)
    for column in seen:
        column[rows, agents] = column[rows, active.argmax(1)[rows]]
    return stored._replace(active=active)


def _as_one(task: Task, seen: Observation, actions: np.ndarray, policy: np.ndarray, size: int) -> list[np.ndarray]:
    """The columns [R, N, ...] of a team, as those [R, 1, ...] of a single root with `size` places."""
    R, N = actions.shape
    flat = Observation(*(part.reshape(R * N, *part.shape[2:]) for part in seen))
    actions = np.pad(actions, ((0, 0), (0, size - N)))
    policy = np.pad(policy.reshape(R, -1), ((0, 0), (0, (size - N) * policy.shape[2])))
    return [column[:, None] for column in (*as_teams(flat, [N] * R, task.action_parts, size), actions, policy)]
