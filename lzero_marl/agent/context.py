"""What an agent knows beside its observation: its recurrent memory, and its kind. Axes: B agents, L steps, H memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.export import array
from lzero_marl.model import Backbone
from lzero_marl.model.memory import Past
from lzero_marl.tasks import Observation, Task
from lzero_marl.tasks.batching import observe_teams
from lzero_marl.tasks.fitting import kind_numbers
from lzero_marl.utils.actions import NO_ACTION, marks


def with_context(entities: np.ndarray, recalled: np.ndarray | None, kinds: np.ndarray | None) -> np.ndarray:
    """Rows [..., E, F] that end in the memory [..., H] and the kind [...], where there are such."""
    context = [] if recalled is None else [recalled]
    context += [] if kinds is None else [kinds[..., None]]
    columns = [np.broadcast_to(part[..., None, :], (*entities.shape[:-1], part.shape[-1])) for part in context]
    return np.concatenate([entities, *columns], -1, dtype=np.float32) if columns else entities


def past_of(
    model: Backbone, start: np.ndarray, entities: np.ndarray, present: np.ndarray, previous: np.ndarray, counted: Any
) -> Past:
    """From a state [B, H], observations [B, L, ...], the actions that led to them [B, L], and which count [B, L]."""
    spec = model.spec
    is_plain = (previous != NO_ACTION) & ((previous < spec.plain_actions) | (spec.action_parts > 1))
    choices = marks(previous, spec.plain_actions, spec.action_parts) * is_plain[..., None]
    columns = start, entities, present, choices, counted
    past = Past(*(torch.as_tensor(np.ascontiguousarray(column), device=model.device) for column in columns))
    return past._replace(entities=model.inputs(past.entities))


@torch.no_grad()
def recalled_after(
    model: Backbone, start: np.ndarray, seen: Observation, previous: np.ndarray, in_play: np.ndarray
) -> np.ndarray:
    """The memory [B, H] after one more observation."""
    step = (column[:, None] for column in (seen.entities, seen.present, previous, in_play))
    return array(model.memory(past_of(model, start, *step)))[:, 0]


class Perception:
    """What the teams of several environments give a model. It keeps their memories from step to step."""

    def __init__(self) -> None:
        self.recalled: dict[int, np.ndarray] = {}  # by environment, [N, H] after its latest observation

    def before(self, model: Backbone, place: int, obs: Mapping[str, Any]) -> np.ndarray:
        """The team's memories ahead of this observation. They are empty at the start of an episode."""
        if (last_actions(obs) != NO_ACTION).any():
            return self.recalled[place]
        return np.zeros((len(obs["agent_state"]), model.recurrent_size), np.float32)

    def see(self, model: Backbone, tasks: Sequence[Task], observations: Mapping[int, Any]) -> Observation:
        """All the agents in order, from each environment's task and observation. Call it once a step."""
        teams = [(task, np.asarray(obs["agent_state"])) for task, obs in zip(tasks, observations.values(), strict=True)]
        seen, recalled, kinds = observe_teams(teams), None, None
        if model.recurrent_size:
            start = np.concatenate([self.before(model, place, obs) for place, obs in observations.items()])
            previous = np.concatenate([last_actions(obs) for obs in observations.values()])
            in_play = np.concatenate([task.alive(memories[:, 0]) for task, memories in teams])
            recalled = recalled_after(model, start, seen, previous, in_play)
            ends = np.cumsum([task.num_agents for task in tasks])
            self.recalled.update(zip(observations, np.split(recalled, ends[:-1]), strict=True))
        if model.spec.kinds:
            kinds = np.concatenate([kind_numbers(model.spec, task) for task in tasks])
        return seen._replace(entities=with_context(seen.entities, recalled, kinds))


def last_actions(obs: Mapping[str, Any]) -> np.ndarray:
    """[N]."""
    return np.asarray(obs.get("last_action", [NO_ACTION] * len(obs["agent_state"])), np.int64)
