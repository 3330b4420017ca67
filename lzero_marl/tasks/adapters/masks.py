"""Finding an agent's action mask, in an observation, an info or a method, and reading it."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import MASK, Layout, as_array, flattened

METHODS = ("action_masks", "action_mask")  # the first is sb3-contrib's


def mask_in(value: Any) -> Any:
    """The action mask in an info, or at the top of an observation, if it has one."""
    return value.get(MASK) if isinstance(value, (dict, Mapping)) else None  # a dict is quicker to tell


def mask_inside(observation: Any) -> Any:
    """The same at any depth. If several parts have one, they are those of the action's parts, in order."""
    if isinstance(observation, np.ndarray):
        return None
    if (mask := mask_in(observation)) is not None or not isinstance(observation, Mapping | tuple):
        return mask
    parts = observation if isinstance(observation, tuple) else [observation[k] for k in sorted(observation, key=str)]
    found = [mask for mask in map(mask_inside, parts) if mask is not None]
    return found[0] if len(found) == 1 else found or None


def layers(env: Any) -> Iterator[Any]:
    """An environment, and those that it wraps. Gymnasium's wrappers hide the attributes of what is inside them."""
    while hasattr(env, "step"):
        yield env
        held = getattr(env, "__dict__", {})
        env = next((held[name] for name in ("env", "_env", "aec_env") if hasattr(held.get(name), "step")), None)


def mask_method(env: Any, agents: Sequence[Any], by_agent: bool) -> tuple[str, Callable[[Any], Any] | None]:
    """The name of the outermost method that gives masks, and a function from some agents to theirs.

    If the environment has its agents `by_agent`, the method may take one.
    """

    def action_spaces(layer: Any) -> list[Any]:
        declared = getattr(layer, "action_space", None)
        return [declared(agent) for agent in agents] if callable(declared) else [declared]

    for layer in layers(env):
        for name in METHODS:
            if not callable(method := getattr(layer, name, None)) or action_spaces(layer) != action_spaces(env):
                continue
            if by_agent and _accepts(method, agents[0]) and (not _accepts(method) or _names_an_agent(method)):
                return name, lambda asked: {agent: method(agent) for agent in asked}
            if _accepts(method):
                return name, lambda asked: masks_by_agent(method(), asked, agents)
    return "", None


def masks_by_agent(masks: Any, asked: Sequence[Any], everyone: Sequence[Any]) -> Mapping[Any, Any]:
    """From a dict by agent, a row for each agent, or the mask of the only one that is asked about."""
    if masks is None or (isinstance(masks, Mapping) and any(agent in masks for agent in everyone)):
        return masks or {}
    has_rows = not isinstance(masks, Mapping) and len(everyone) > 1 and np.ndim(masks[0]) > 0
    for agents in (everyone, asked) if has_rows else ():
        if len(masks) == len(agents):
            return dict(zip(agents, masks, strict=True))
    if len(asked) == 1:
        return {asked[0]: masks}
    raise UserError(f"The action masks must be a dict by agent, or a list with one for each of {list(everyone)}.")


def mask_flags(mask: Any, layout: Layout, owner: str, batch: tuple[int, ...] = ()) -> np.ndarray:
    """[*batch, choices]: whether each choice of each part is legal, end to end.

    It may be flat, or as Gymnasium's `sample` takes it: nested like the space, with None for a part that is free, and
    for a `MultiBinary` with a number a bit, which is its value, or 2 if it is free.
    """
    sizes, parts = layout["sizes"], layout.get("parts", ())
    if mask is None or layout["kind"] == "box":  # JaxMARL gives a continuous action a mask of ones
        return np.ones((*batch, sum(sizes)), bool)
    if parts and isinstance(mask, Mapping):
        return np.concatenate([mask_flags(mask.get(key), part, owner, batch) for key, part in parts], -1)
    if parts and isinstance(mask, list | tuple) and len(mask) == len(parts) and not np.isscalar(mask[0]):
        pairs = zip(mask, parts, strict=True)
        return np.concatenate([mask_flags(own, part, owner, batch) for own, (_, part) in pairs], -1)
    flags = (as_array(mask) if batch else flattened(mask)).reshape(*batch, -1)
    if set(sizes) == {2} and flags.shape[-1] == len(sizes):
        return np.stack([flags != 1, flags != 0], -1).reshape(*batch, -1)
    if flags.shape[-1] != sum(sizes):
        raise UserError(f"{owner} has {flags.shape[-1]} flags, but its space has {sum(sizes)}.")
    return flags != 0


def _accepts(method: Callable[..., Any], *arguments: Any) -> bool:
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError:
        return False
    return True


def _names_an_agent(method: Callable[..., Any]) -> bool:
    return any(name.startswith(("agent", "player")) for name in inspect.signature(method).parameters)
