"""A window's context in replay: each agent's kind and recurrent state. Axes: M agents, E entities, H that state."""

import torch
from torch import Tensor

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.export import array
from lzero_marl.agent.perception import past_of, with_context
from lzero_marl.buffer import Record, Replay
from lzero_marl.model import Backbone
from lzero_marl.model.operations import pad_teams
from lzero_marl.model.recurrence import Past

READ_AGAIN = ("recalled", "entities", "present", "previous", "acting")


def in_context(replay: Replay, window: Record, target: AnyPlanner, stride: int = 1) -> tuple[Record, Past | None]:
    """The window with that context in its entities, and what a recurrent state read to get to the first of them.

    The target network starts from the state that was stored `burn_in` steps earlier (Kapturowski et al. 2019). Its
    states in the window take the place of the stored ones, which so keep up with training.
    """
    model, burn_in, kinds = target.model, target.config.learn.burn_in, window.get("kinds")
    if not model.recurrent_size:
        return window.plus(entities=with_context(window.entities, None, kinds)), None
    history = replay.history(window.rows[:, 0], burn_in, stride * (window.rows.shape[1] - 1), READ_AGAIN)
    past = past_of(model, history.plus(acting=history.real & history.acting))
    recalled = array(model.recurrence(past))[:, burn_in:]
    rows, real = history.rows[:, burn_in + 1 :], history.real[:, burn_in + 1 :]
    replay.rewrite("recalled", rows[real], recalled[:, :-1][real])
    return window.plus(entities=with_context(window.entities, recalled[:, ::stride], kinds)), past.first(burn_in + 1)


def recalled_anew(model: Backbone, entities: Tensor, present: Tensor, past: Past | None) -> Tensor:
    """Roots' rows with this model's own recurrent state in place of the target network's, for it to get a gradient."""
    if past is None:
        return entities
    own, old, kind = entities.tensor_split([model.spec.entity_size, model.spec.entity_size + model.recurrent_size], -1)
    recalled = model.recurrence(past)[:, -1:]
    by_root = pad_teams(recalled, present[..., 0]) if model.plans_jointly else recalled
    return torch.cat([own, by_root.expand_as(old), kind], -1)
