"""Telling the stock networks from the user's, which native code and checkpoints must never mistake for them."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from lzero_marl.config import PolicyConfig
from lzero_marl.config.policy import Family
from lzero_marl.model.actor_critic import ActorCritic
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.encoder import AttentionBlock, EntityEncoder
from lzero_marl.model.heads import ActionEmbedding, Dynamics, Prediction
from lzero_marl.model.kinds import UNSHARED
from lzero_marl.model.recurrence import Glance
from lzero_marl.model.team import TeamModel
from lzero_marl.model.values import ValueModel
from lzero_marl.tasks import Spec
from lzero_marl.utils.contracts import name_of

MODELS: dict[Family, type[Backbone]] = {
    "planning": TeamModel,
    "action_values": ValueModel,
    "policy_gradient": ActorCritic,
}
NATIVE_TYPES = (EntityEncoder, AttentionBlock, Dynamics, Prediction, nn.ModuleList, nn.Linear, nn.LayerNorm)
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# What native code does in place of these, as they were at import.
_METHODS = {name: getattr(TeamModel, name) for name in ("encode", "embed", "root", "step", "predict", "unroll")}


def stock_model(spec: Spec, config: PolicyConfig) -> Backbone:
    model, *others = (MODELS[config.family](spec, config) for _ in spec.kinds or [""])
    for name, _ in list(model.named_children()):
        if spec.kinds and name in UNSHARED:
            setattr(model, name, nn.ModuleList(getattr(each, name) for each in (model, *others)))
    return model


def departure(part: nn.Module) -> str:
    """Why a part is not built of exactly the types that native code stands in for; "" if it is."""
    for module in part.modules():
        if type(module) not in NATIVE_TYPES:
            return f"{'is' if module is part else 'holds'} a {type(module).__name__}"
        if _is_patched(module):
            return "has a hook or a patched forward"
    return ""


def overridden(model: Backbone, *methods: str) -> list[str]:
    """Those of the model's methods that are not the stock ones."""
    known = [name for name in methods or _METHODS if hasattr(model, name)]
    return [name for name in known if getattr(getattr(model, name), "__func__", None) is not _METHODS[name]]


def input_layers(model: Backbone) -> list[nn.Module]:
    """The linear layers that read standardised rows; none, unless it is known that nothing else does."""
    encoders = [own.encoder for own in model.of_each_kind()]
    is_stock = type(model) in MODELS.values() and type(model.actions) is ActionEmbedding
    if not is_stock or overridden(model) or any(type(encoder) is not EntityEncoder for encoder in encoders):
        return []
    layers = [encoder.get_submodule("embed") for encoder in encoders]
    layers += [model.actions.aimed[0]] if model.spec.targeted_actions else []
    layers += [part.rows for part in model.modules() if type(part) is Glance]
    return layers if all(type(layer) is nn.Linear for layer in layers) else []


def value_biases(model: Backbone) -> list[nn.Parameter]:
    """Those that add to every predicted psi; none, unless the heads are known to be so."""
    if type(model) is ActorCritic:
        return [model.critic.value.bias]
    heads = [own.get_submodule("prediction") for own in model.of_each_kind()]
    if overridden(model, "predict", "unroll") or any(type(head) is not Prediction for head in heads):
        return []
    return [head.get_parameter("value.bias") for head in heads]


def own_parts(model: Backbone, config: PolicyConfig) -> dict[str, str]:
    """The class of each part that differs from what the config alone would build, by the part's name."""
    with torch.random.fork_rng(devices=[]):
        stock = stock_model(model.spec, replace(config, model=replace(config.model, encoder=None)))
    parts = {"model": name_of(model)} if type(model) is not type(stock) or overridden(model) else {}
    for name, part in model.named_children():
        if _outline(part) != _outline(getattr(stock, name, None)) and not (name == "encoder" and config.model.encoder):
            parts[name] = name_of(part)
    return parts


def _is_patched(module: nn.Module) -> bool:
    return "forward" in vars(module) or any(getattr(module, hooks) for hooks in HOOKS)


def _outline(part: nn.Module | None) -> list[Any]:
    return [
        (type(module), module.extra_repr(), _is_patched(module)) for module in (() if part is None else part.modules())
    ]
