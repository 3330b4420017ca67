"""What agents carry from step to step: their earlier frames, and their recurrent state.

An agent takes in only the observations that it acts on. So it remembers the same in training, where every agent is
shown every step, as in a user's loop, where one that waits or is out of play is shown nothing.
Axes: V environments, N agents, B agents of any environment, L steps, E entities, F columns, H the recurrent state.
"""

import copy
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.export import array
from lzero_marl.buffer import Record
from lzero_marl.model import Backbone
from lzero_marl.model.recurrence import Past
from lzero_marl.tasks import Observation, Seen, Task
from lzero_marl.tasks.fitting import kind_numbers
from lzero_marl.utils.actions import NO_ACTION, marks


class Perception:
    """Of one task's environments. A step is `view`, which changes nothing, and then `take_in` and `note_actions`."""

    def __init__(self, model: Backbone, task: Task) -> None:
        self._model, self._task = model, task
        rows, self._earlier = task.num_entities, model.spec.frames - 1
        self._blank = Record(
            started=np.array(False),
            entities=np.zeros((self._earlier, rows, task.entity_size), np.float32),  # newest first
            present=np.zeros((self._earlier, rows), bool),
            recalled=np.zeros(model.recurrent_size, np.float32),
            previous=np.array(NO_ACTION),
        )
        self._kept = Record({name: np.empty((0, 0, *each.shape), each.dtype) for name, each in self._blank.items()})

    def reset(self, envs: np.ndarray | slice) -> None:
        """At the start of an episode."""
        known = envs if isinstance(envs, slice) else envs[envs < len(self._kept.started)]
        for name, blank in self._blank.items():
            self._kept[name][known] = blank

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        """The record's columns [V, N, ...] for these observations."""
        self._make_room(int(envs.max()) + 1, seen.legal.shape[1])
        if self._model.plans_jointly and (seen.in_play & ~seen.acting).any():
            seen = self._without_waiting(seen)
        view = Record(entities=seen.entities, present=seen.present, legal=seen.legal, acting=seen.acting)
        if self._earlier:
            view.update(self._with_frames(self._kept_of(envs, view), view))
        if self._model.recurrent_size:
            view.update(self._kept_of(envs, view).only(["recalled", "previous"]))
        return view

    def take_in(self, envs: np.ndarray, view: Record) -> Observation:
        """What the model takes [V, N, ...]. The agents who act remember it from now on."""
        (V, N), model, recalled = view.acting.shape, self._model, None
        remembered = Record(started=view.acting)
        if self._earlier:
            frames = view.entities.reshape(V, N, self._earlier + 1, self._task.num_entities, -1)
            present = view.present.reshape(frames.shape[:-1])
            remembered.update(entities=frames[:, :, :-1, :, :-1], present=present[:, :, :-1])
        if model.recurrent_size:
            flat = Record({name: column.reshape(V * N, 1, *column.shape[2:]) for name, column in view.items()})
            with torch.no_grad():
                remembered["recalled"] = recalled = array(model.recurrence(past_of(model, flat))).reshape(V, N, -1)
        self._keep(envs, view.acting, remembered)
        kinds = np.tile(kind_numbers(model.spec, self._task), (V, 1)) if model.spec.kinds else None
        return Observation(with_context(view.entities, recalled, kinds), view.present, view.legal)

    def note_actions(self, envs: np.ndarray, view: Record, actions: np.ndarray) -> None:
        self._keep(envs, view.acting, Record(previous=actions))

    def forks(self, envs: np.ndarray) -> "Perception":
        """Another, whose i-th environment remembers what `envs[i]` does here."""
        self._make_room(int(envs.max()) + 1, self._task.num_agents)
        forks = copy.copy(self)
        forks._kept = self._kept.take(envs)
        return forks

    def copy_over(self, sources: np.ndarray, envs: np.ndarray) -> None:
        """Those environments remember what the `sources` do."""
        for column in self._kept.values():
            column[envs] = column[sources]

    def recalled(self, env: int) -> np.ndarray:
        """[N, H], which may be written to."""
        self._make_room(env + 1, self._task.num_agents)
        return self._kept.recalled[env]

    def _with_frames(self, kept: Record, view: Record) -> Record:
        """Earlier frames' rows follow the newest, with their age in a last column. An agent's first fills them all."""
        (V, N, E), frames = view.present.shape, self._earlier + 1
        entities = np.empty((V, N, frames, E, self._task.entity_size + 1), np.float32)
        present, is_new = np.empty((V, N, frames, E), bool), ~kept.started
        for whole, name in ((entities[..., :-1], "entities"), (present, "present")):
            whole[:, :, 0], whole[:, :, 1:] = view[name], kept[name]
            whole[is_new] = view[name][is_new][:, None]
        entities[..., -1] = present * np.arange(frames, dtype=np.float32)[:, None] / frames
        return Record(entities=entities.reshape(V, N, frames * E, -1), present=present.reshape(V, N, -1))

    def _without_waiting(self, seen: Seen) -> Seen:
        """A user's loop would not show them to the team's one search."""
        blanked = self._task.look(seen.obs * seen.acting[..., None])
        return blanked._replace(legal=np.where(seen.acting[..., None], seen.legal, blanked.legal))

    def _kept_of(self, envs: np.ndarray, view: Record) -> Record:
        return self._kept.take((envs, slice(view.acting.shape[1])))

    def _keep(self, envs: np.ndarray, acting: np.ndarray, columns: Record) -> None:
        places, agents = np.nonzero(acting)
        for name, column in columns.items():
            self._kept[name][envs[places], agents] = column[places, agents]

    def _make_room(self, envs: int, agents: int) -> None:
        V, N = self._kept.started.shape
        if envs > V or agents > N:
            for name, blank in self._blank.items():
                larger = np.tile(blank, (max(envs, V), max(agents, N), *[1] * blank.ndim))
                larger[:V, :N], self._kept[name] = self._kept[name], larger


def with_context(entities: np.ndarray, recalled: np.ndarray | None, kinds: np.ndarray | None) -> np.ndarray:
    """Rows [..., E, F] that end in the recurrent state [..., H] and the kind [...], where there are such."""
    context = [] if recalled is None else [recalled]
    context += [] if kinds is None else [kinds[..., None]]
    columns = [np.broadcast_to(part[..., None, :], (*entities.shape[:-1], part.shape[-1])) for part in context]
    return np.concatenate([entities, *columns], -1, dtype=np.float32) if columns else entities


def past_of(model: Backbone, steps: Record) -> Past:
    """From the columns [B, L, ...] `recalled`, of which the first step's counts, `entities`, `present`, `previous`
    and `acting`."""
    spec, previous = model.spec, steps.previous
    is_plain = (previous != NO_ACTION) & ((previous < spec.plain_actions) | (spec.action_parts > 1))
    choices = marks(previous, spec.plain_actions, spec.action_parts) * is_plain[..., None]
    columns: Any = steps.recalled[:, 0], steps.entities, steps.present, choices, steps.acting
    past = Past(*(torch.as_tensor(np.ascontiguousarray(column), device=model.device) for column in columns))
    return past._replace(entities=model.inputs(past.entities))
