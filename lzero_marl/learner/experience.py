"""From a record of played or stored episodes to the columns that a model learns from.

Axes: R rows, N agents, D features.
"""

import numpy as np
import torch

from lzero_marl.agent.perception import Perception
from lzero_marl.buffer import Record
from lzero_marl.buffer.record import joined, team_numbers
from lzero_marl.errors import UserError
from lzero_marl.model import Backbone
from lzero_marl.tasks import Task
from lzero_marl.tasks.fitting import kind_numbers, reward_weights

LABEL_STEPS = 512  # team steps that go through the feature model at once
KEPT = (
    *("entities", "present", "legal", "actions", "policy", "advice"),
    *("rewards", "shaping", "shares", "steps", "terminated"),
)


def perceived(record: Record, model: Backbone, task: Task) -> Record:
    """A dataset's episodes, with the columns that an actor would have added in playing them."""
    seen, perception = task.look(record.obs)._replace(legal=record.legal), Perception(model, task)
    starts, views, order = record.starts, [], []
    for step in range(int(record.steps.max()) + 1):  # each episode is an environment
        envs = np.flatnonzero(record.steps[starts] >= step)
        order.append(rows := starts[envs] + step)
        views.append(view := perception.view(envs, seen.of(rows)))
        perception.take_in(envs, view)
        perception.note_actions(envs, view, record.actions[rows])
    columns = joined(views).take(np.concatenate(order).argsort())
    return record.plus(**columns, in_play=seen.in_play, policy=np.zeros(record.legal.shape, np.float32))


@torch.no_grad()
def learned_features(model: Backbone, record: Record) -> np.ndarray:
    """The team's phi [R, D], with zeros for the residual feature."""
    phi, acted = np.zeros((len(record.steps), model.spec.num_features), np.float32), np.flatnonzero(record.steps)
    for start in range(0, len(acted), LABEL_STEPS):
        rows = acted[start : start + LABEL_STEPS]
        pairs = (np.stack([column[rows], column[rows + 1]], 2) for column in (record.entities, record.present))
        agents = torch.ones(len(rows), record.actions.shape[1], dtype=torch.bool, device=model.device)
        mixed, _ = model.features(*(torch.from_numpy(pair).to(model.device).flatten(0, 1) for pair in pairs), agents)
        phi[rows, :-1] = (mixed * model.features.unit).cpu().numpy()
    return phi


@torch.no_grad()
def encoded_task(model: Backbone, record: Record, phi: np.ndarray) -> np.ndarray:
    """The task encoder's w [D], from the first agent's view and phi [T, D] of the steps that were played."""
    acted = record.steps > 0
    inputs = record.entities[acted, 0], record.present[acted, 0], phi[:, :-1], record.reward[None, acted]
    entities, *others = (torch.from_numpy(np.ascontiguousarray(x)).to(model.device) for x in inputs)
    return np.append(model.features.task_encoder(model.features.units(entities), *others)[0].cpu().numpy(), 0.0)


def model_features(model: Backbone, task: Task, record: Record, residual: bool) -> np.ndarray:
    """The team's phi [R, D] as the model predicts it."""
    if model.spec.learned:
        phi = learned_features(model, record)
        phi[:, -1] = residual * (record.reward - (phi * reward_weights(model.spec, task, None)).sum(1))
        return phi
    if not model.spec.features or task.features == ("reward",):
        return record.reward[:, None]
    if not record.features.size:
        raise UserError(
            f"The data of {task.name} has no 'features' ({', '.join(task.features)}). Learn some with the pretrain "
            "stage, or use a scalar policy such as ma_muzero."
        )
    return record.features


def handed_to_all(record: Record, task: Task, phi: np.ndarray) -> Record:
    """The record with a reward [R, D] that its agents have in common."""
    shares = task.common_shares(np.ones(record.actions.shape, bool))
    return record.plus(rewards=phi[:, None].repeat(task.num_agents, 1), shares=shares)


def played_rewards(record: Record, model: Backbone, task: Task) -> Record:
    """One episode or piece, with its rewards as the model predicts them."""
    if model.spec.learned:
        return handed_to_all(record, task, model_features(model, task, record, residual=True))
    return record if model.spec.features else record.plus(rewards=record.rewards @ np.array(task.weights)[:, None])


def by_ending(record: Record, task: Task) -> list[Record]:
    """One played episode or piece, as a record for each way that it has ended for its teams.

    A team bootstraps from where it timed out, whatever its rivals do. The column `active` marks whose each record is.
    """
    T, endings = len(record.steps) - 1, dict[tuple[int, bool], list[int]]()
    is_over = not (record.in_play[T] & ~record.truncations[T - 1]).any()
    for members in task.teams.values():
        ending = T, bool(record.terminated[0])
        left = np.flatnonzero((record.terminations | record.truncations)[:, members].any(1))
        if len(task.teams) > 1 and len(left):
            end = int(left[-1]) + 1
            is_out = not record.in_play[end:, members].any() or (end == T and is_over)
            if is_out and record.truncations[end - 1, members].any():
                ending = end, False
            elif is_out and is_over:
                ending = T, True
        endings.setdefault(ending, []).extend(members)
    return [_cut(record, end, terminated, members) for (end, terminated), members in endings.items()]


def of_learners(records: list[Record], learns: np.ndarray) -> list[Record]:
    """Those of `by_ending`, in which only the agents who learn [N] count. To them a partner is out of play."""
    kept = [record.plus(active=record.active & learns, in_play=record.in_play & learns) for record in records]
    return [record for record in kept if record.active.any()]


def _cut(record: Record, end: int, terminated: bool, members: list[int]) -> Record:
    active = np.zeros((end + 1, record.actions.shape[1]), bool)
    active[:, members] = True
    if end == len(record.steps) - 1:
        return record.plus(active=active, terminated=np.full(end + 1, terminated))
    piece = record.take(np.arange(end + 1))
    piece.rewards[end], piece.in_play[end] = 0, record.truncations[end - 1]
    if "shaping" in piece:
        piece.shaping[end] = 0
    steps = np.arange(end, -1, -1, dtype=np.int32)
    return piece.plus(active=active, terminated=np.full(end + 1, terminated), steps=steps)


def for_replay(
    record: Record, model: Backbone, task: Task, z: np.ndarray, searches_alone: bool, train_iter: int = 0
) -> Record:
    """Just the columns that this model learns from. z is [D], or [R, D] for the windows that start at each row."""
    (R, N), spec, starts = record.actions.shape, model.spec, record.starts
    kept = record.only(KEPT).plus(
        actions=record.actions.astype(np.int64),
        rewards=record.rewards.astype(np.float32),
        team=np.tile(team_numbers(task.teams.values(), N), (R, 1)),
        active=record.get("active", np.ones((R, N), bool)),
        z=np.broadcast_to(z, (R, z.shape[-1])).astype(np.float32),
        train_iter=np.full(R, train_iter, np.int32),
        legal=record.legal.copy(),
    )
    kept.legal[..., 0] |= ~kept.legal.any(2)  # a final observation may allow nothing, yet be searched for its value
    if spec.kinds:
        kept["kinds"] = np.tile(kind_numbers(spec, task), (R, 1))
    if "training_state" in record and record.training_state.size:
        kept["training_state"] = record.training_state
    if model.recurrent_size:
        age = record.steps[starts].repeat(record.steps[starts] + 1) - record.steps
        kept.update(record.only(["recalled", "previous", "acting"]), age=age)
    return _through_teammates_eyes(kept, task, record.in_play) if searches_alone else kept


def _through_teammates_eyes(record: Record, task: Task, in_play: np.ndarray) -> Record:
    """An agent that is out of play sees what a teammate does, so that its value is the team's remaining phi.

    If all of a team are out of play while the episode goes on, they learn what their blank view is worth.
    """
    if in_play.all():
        return record
    eyes, active = np.tile(np.arange(task.num_agents), (len(in_play), 1)), in_play.copy()
    for members in map(np.array, task.teams.values()):
        own = in_play[:, members]
        anyone = own.any(1, keepdims=True)
        eyes[:, members] = np.where(own | ~anyone, members, members[own.argmax(1), None])
        active[:, members] |= ~anyone & (record.steps > 0)[:, None]
    views = record.only(["entities", "present", "legal"]).take((np.arange(len(eyes))[:, None], eyes))
    return record.plus(**views, active=active & record.active)
