"""A window's context in replay. Axes: B windows, T steps, E entities, F columns, H the memory's size."""

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.acting import Actor
from lzero_marl.agent.context import past_of, with_context
from lzero_marl.agent.export import array
from lzero_marl.buffer import GameBuffer, Window
from lzero_marl.model import Backbone
from lzero_marl.model.memory import Past


def in_context(buffer: GameBuffer, window: Window, target: Actor, stride: int = 1) -> tuple[np.ndarray, Past | None]:
    """The window's entities with their context, and what a memory read to get to the first of them.

    The target network's memory starts from the state that was stored `burn_in` steps earlier. Its states in the window
    take the place of the stored ones, which so keep up with training.
    """
    model, burn_in = target.model, target.config.learn.burn_in
    if not model.recurrent_size:
        return with_context(window.entities, None, window.kinds), None
    history = buffer.history(window.rows[:, 0], burn_in, stride * (window.rows.shape[1] - 1))
    counted = history.real & history.active
    past = past_of(model, history.start, history.entities, history.present, history.previous, counted)
    recalled = array(model.memory(past))[:, burn_in:]
    rows, real = history.rows[:, burn_in + 1 :], history.real[:, burn_in + 1 :]
    buffer.set_recalled(rows[real], recalled[:, :-1][real])
    return with_context(window.entities, recalled[:, ::stride], window.kinds), past.first(burn_in + 1)


def remembered(model: Backbone, entities: Tensor, past: Past | None) -> Tensor:
    """Rows [B, E, ...] with this model's own memory in place of the target network's, so that it gets a gradient."""
    if past is None:
        return entities
    own, old, kind = entities.tensor_split([model.spec.entity_size, model.spec.entity_size + model.recurrent_size], 2)
    return torch.cat([own, model.memory(past)[:, -1:].expand_as(old), kind], 2)
