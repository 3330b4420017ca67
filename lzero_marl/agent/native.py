"""Which parts of a model run in native code, and the encoder's forward and backward passes there.

Attention over a handful of entities is many tiny operations, and torch spends most of its time between them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lzero_marl.agent.export import PRESENT, NotNative, Program, Symbol, Table, array
from lzero_marl.config import PolicyConfig
from lzero_marl.errors import UserError
from lzero_marl.mcts.network import Network
from lzero_marl.model import Backbone, TeamModel
from lzero_marl.model.operations import standing_in
from lzero_marl.model.stock import departure, overridden


class Native(NamedTuple):
    """A part's native form, or why it runs in torch."""

    program: Program | None
    reason: str = ""


def encoder_program(model: Backbone, config: PolicyConfig) -> Native:
    return _derived(model, config, ["encoder"], ["encode"], lambda: _encoder(model.encoder, model.columns))


def feature_encoder_program(model: Backbone, config: PolicyConfig) -> Native:
    return _derived(
        model, config, ["features.encoder"], [], lambda: _encoder(model.features.encoder, model.spec.entity_size)
    )


def root_program(model: TeamModel, config: PolicyConfig) -> Native:
    """From entity rows to the latent, the logits and the value."""

    def trace() -> Program:
        entities = Symbol(None, model.columns)
        latent = model.encoder(entities, PRESENT)
        logits, psi, _ = model.prediction(latent, Table())
        return Program({"entities": entities}, {"latent": latent, "value": _scalable(psi), "logits": logits})

    return _derived(model, config, ["encoder", "prediction"], ["encode", "embed", "root", "predict", "unroll"], trace)


def step_program(model: TeamModel, config: PolicyConfig) -> Native:
    """One simulation, with the slots of `mcts.Fused`. A model on the GPU searches in a copy of these few weights."""

    def trace() -> Program:
        state, memory, action = (
            Symbol(None, size) for size in (model.latent_size, model.memory_size, model.action_size)
        )
        latent, next_memory, phi = model.dynamics(state, memory, action)
        logits, psi, legality = model.prediction(latent, Table())
        inputs, outputs = {"state": state, "action": action}, {"next_state": latent}
        if model.memory_size:
            inputs["memory"], outputs["next_memory"] = memory, next_memory
        return Program(
            inputs, outputs | {"reward": _scalable(phi), "value": _scalable(psi), "logits": logits + legality}
        )

    return _derived(
        model, config, ["dynamics", "prediction"], ["step", "predict", "unroll"], trace, from_any_device=True
    )


def _derived(
    model: Backbone,
    config: PolicyConfig,
    parts: list[str],
    methods: list[str],
    trace: Callable[[], Program],
    from_any_device: bool = False,
) -> Native:
    if not config.search.fused or not (from_any_device or model.device.type == "cpu"):
        return Native(None)
    for part in parts:
        if reason := departure(model.get_submodule(part)):
            return Native(None, f"the {part} {reason}")
    if methods and (changed := overridden(model, *methods)):
        return Native(None, f"the model overrides {changed[0]}")
    try:
        return Native(trace())
    except NotNative as error:
        return Native(None, f"the {' or the '.join(parts)} {error}")
    except Exception:  # an edited `forward` took a symbol for a tensor; if it is wrong, torch will say so
        return Native(None, f"the {' or the '.join(parts)} has an operation that native code lacks")


def _encoder(encoder: nn.Module, columns: int) -> Program:
    entities = Symbol(None, columns)
    return Program({"entities": entities}, {"latent": encoder(entities, PRESENT)})


def _scalable(output: Symbol) -> Symbol:
    """Its unit is folded into its weights."""
    if not output.is_affine:
        raise NotNative("does not end in a linear layer")
    return output


class NativeEncoder:
    """Runs an encoder's forward and backward passes in native code, as one step of torch's autograd."""

    def __init__(self, program: Program) -> None:
        self._program, self._parameters, self._places = program, program.parameters, list[int]()
        self._network = Network(program.inputs, program.layers(), trainable=True)

    def __call__(self, entities: Tensor, present: Tensor) -> Tensor:
        if self._places != (places := [parameter.data_ptr() for parameter in self._parameters]):
            self._places, self._layers = places, self._program.layers()  # views of the parameters' memory
        self._network.load(self._layers)
        return _Encode.apply(self._network, entities, array(present), *self._parameters)


class NativeEncoders:
    """Stands in for those of some encoders that have a native form. Each thread needs its own."""

    def __init__(self, forms: Sequence[tuple[nn.Module, Native]]) -> None:
        self._stand_ins = {encoder: NativeEncoder(native.program) for encoder, native in forms if native.program}
        self.reason = forms[0][1].reason

    @classmethod
    def of(cls, model: Backbone, config: PolicyConfig) -> "NativeEncoders":
        """For a model's encoder, or for that of each kind of agent."""
        return cls([(own.encoder, encoder_program(own, config)) for own in model.of_each_kind()])

    def in_use(self) -> AbstractContextManager[None]:
        return standing_in(self._stand_ins)


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, network: Network, entities: Tensor, present: Any, *parameters: Tensor) -> Tensor:
        rows = array(entities)
        ctx.inputs = network, rows, present
        return torch.from_numpy(network.run(rows, ["latent"], present)[0])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UserError("A gradient of the encoder's gradient needs torch. Set policy.search.fused=false.")
        (network, rows, present), of_input = ctx.inputs, ctx.needs_input_grad[1]
        gradients = list(map(torch.from_numpy, network.gradients(rows, "latent", array(upstream), present, of_input)))
        of_entities = gradients.pop() if of_input else None
        return None, of_entities, None, *gradients
