"""Operations on sets of entities. Each is one step to `agent.export`, which has a native kernel for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

Encode = Callable[[Tensor, Tensor], Tensor]
_stand_ins: ContextVar[Mapping[nn.Module, Encode]] = ContextVar("stand_ins")


@contextmanager
def standing_in(stand_ins: Mapping[nn.Module, Encode]) -> Iterator[None]:
    """Within this block, and in this thread alone, `encoded` calls these functions in place of their encoders."""
    token = _stand_ins.set(stand_ins)
    try:
        yield
    finally:
        _stand_ins.reset(token)


def encoded(encoder: nn.Module, rows: Tensor, present: Tensor) -> Tensor:
    return _stand_ins.get({}).get(encoder, encoder)(rows, present)


@wrap_torch_function(lambda qkv, present, heads: (qkv,))
def attend(qkv: Tensor, present: Tensor, heads: int) -> Tensor:
    """Attention among each set's rows: [B * E, 3 * width], [B, E] -> [B * E, width]."""
    B, E = present.shape
    query, key, value = qkv.view(B, E, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind()
    seen = functional.scaled_dot_product_attention(query, key, value, present[:, None, None])
    return seen.transpose(1, 2).reshape(B * E, -1)


@wrap_torch_function(lambda rows, present: (rows,))
def pool(rows: Tensor, present: Tensor) -> Tensor:
    """Each set's first row, beside the mean of all: [B * E, width], [B, E] -> [B, 2 * width]."""
    rows = rows.view(*present.shape, -1)
    mean = (rows * (present / present.sum(1, keepdim=True))[..., None]).sum(1)
    return torch.cat([rows[:, 0], mean], 1)


def pad_teams(values: Tensor, agents: Tensor) -> Tensor:
    """Rows for the real agents [M, ...] as [B, N, ...], with zeros where `agents` [B, N] is false."""
    return values.new_zeros(*agents.shape, *values.shape[1:]).index_put((agents,), values)
