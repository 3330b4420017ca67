"""The checkpoint file: tensors and builtins only, written atomically and read with `weights_only=True`."""

import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_marl.config import Config, PolicyConfig
from lzero_marl.config.checking import build
from lzero_marl.config.parsing import parse
from lzero_marl.errors import UserError
from lzero_marl.migrations import check_version, migrate
from lzero_marl.model import aids
from lzero_marl.model.backbone import Backbone
from lzero_marl.model.stock import MODELS, own_parts
from lzero_marl.tasks import Spec
from lzero_marl.tasks.fitting import check_same_inputs
from lzero_marl.utils import user_code
from lzero_marl.utils.contracts import name_of
from lzero_marl.utils.files import replacing
from lzero_marl.utils.user_code import Code

NOT_MODULES = ("planner", "model function")  # of what a checkpoint `needs`


class Checkpoint(NamedTuple):
    path: Path
    config: Config
    spec: Spec
    state: dict[str, Any]

    @property
    def needs(self) -> dict[str, str]:
        """The user's classes and functions that it cannot play without, by the part that each is."""
        return self.state["needs"]

    def model(
        self,
        make: Callable[[Spec, PolicyConfig], Backbone],
        policy: PolicyConfig,
        spec: Spec | None = None,
        seed: int = 0,
    ) -> Backbone:
        """The saved weights, in a model made for `policy` and for the saved spec or that of a new run."""
        spec = spec or self.spec
        check_same_inputs(self.spec, spec, f"The model in {self.path}")
        if policy.model.shared != self.config.policy.model.shared and self.config.stage != "pretrain":
            raise UserError(f"The model in {self.path} was trained with another policy.model.shared.")
        model = new_model(make, spec, policy, seed)
        wanted = model.state_dict()
        saved = self.state["model"] | {name: w for name, w in wanted.items() if name == "features.w"}  # from the spec
        for aid in aids.NAMES:  # one that is new, or no longer fits, starts afresh
            theirs, ours = (_shapes(side, aid) for side in (saved, wanted))
            if theirs != ours:
                saved = {name: w for name, w in saved.items() if name not in theirs} | {n: wanted[n] for n in ours}
        if self.config.stage == "pretrain":  # only the features have been trained, and any policy can take them
            saved = wanted | {name: w for name, w in saved.items() if name.startswith("features.")}
        elif self.needs:
            self._check_parts(own_parts(model, policy), policy)
        for name in sorted(saved.keys() | wanted.keys()):
            shapes = [tuple(side[name].shape) if name in side else "absent" for side in (saved, wanted)]
            if shapes[0] != shapes[1]:
                raise UserError(
                    f"The weights in {self.path} do not fit this model: {name} is {shapes[0]} there and {shapes[1]} "
                    "here. policy.type and policy.model must match."
                )
        model.load_state_dict(saved)
        return model.to(device_for(policy))

    def refusal(self) -> UserError:
        """Says which code it needs."""
        parts = ", ".join(f"{part} ({kind})" for part, kind in self.needs.items())
        algorithm = self.config.policy.algorithm
        source = f"the algorithm {algorithm}" if algorithm else "an Algorithm that builds it"
        return UserError(
            f"{self.path} was trained with your own {parts}, and a checkpoint never imports code. Give {source}: "
            "policy.algorithm=MODULE:NAME on the command line, or algorithm= in Agent.load."
        )

    def _check_parts(self, built: Mapping[str, str], policy: PolicyConfig) -> None:
        """Weights may fit another network too. Within one algorithm, a class may have been renamed."""
        same_algorithm = algorithm_name(policy) == self.state["algorithm"]
        for part, kind in self.needs.items():
            if part not in NOT_MODULES and not (built.get(part) == kind or (part in built and same_algorithm)):
                raise self.refusal()


def _shapes(weights: Mapping[str, Any], part: str) -> dict[str, Any]:
    return {name: each.shape for name, each in weights.items() if name.startswith(f"{part}.")}


def algorithm_name(policy: PolicyConfig) -> str:
    """The algorithm's own name, however it was given."""
    given = isinstance(policy.algorithm, Code)
    return user_code.resolve(policy.algorithm or "", "policy.algorithm").name if given else policy.type


def new_model(make: Callable[[Spec, PolicyConfig], Backbone], spec: Spec, policy: PolicyConfig, seed: int) -> Backbone:
    """It leaves the caller's random stream alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would reseed every GPU too
        model = make(spec, policy)
    wanted = MODELS[policy.family]
    if not isinstance(model, wanted):
        raise UserError(
            f"The model ({name_of(make)}) of {policy.type} must be a {wanted.__name__}, not {name_of(model)}."
        )
    return model


def device_for(policy: PolicyConfig) -> torch.device:
    if policy.cuda and not torch.cuda.is_available():
        raise UserError("policy.cuda is true, but torch finds no CUDA device. Set policy.cuda=false.")
    return torch.device("cuda" if policy.cuda else "cpu")


@contextmanager
def torch_threads(config: Config) -> Iterator[None]:
    """Half of `run.threads`, since the rest compute targets. Left alone, torch takes every core."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, config.run.threads // 2))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def plain(value: Any) -> Any:
    """`value` with arrays as tensors and every container a builtin, as `weights_only` loading needs."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(value))
    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        return {plain(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def save(path: Path, state: Mapping[str, Any]) -> None:
    for name, weights in state["model"].items() if isinstance(state.get("model"), Mapping) else ():
        if not weights.isfinite().all():
            raise UserError(f"The model's {name} holds a NaN or an infinity, so {path} was not written.")
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(plain(state), file)
        except RuntimeError as error:  # torch reports a failed write while closing its archive
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load(path: Path, resumed_as: Config | None = None) -> Checkpoint:
    """Of any format, as today's. `resumed_as` is as in `migrate`."""
    return from_state(path, _read(path), resumed_as)


def from_state(path: Path, state: Any, resumed_as: Config | None = None) -> Checkpoint:
    if not isinstance(state, dict) or not {"format_version", "model", "config", "spec"} <= state.keys():
        raise UserError(f"{path} is not an lzero-marl checkpoint: it lacks a format version, weights or a config.")
    check_version(path, state)
    weights = state["model"]
    if not isinstance(weights, dict) or not all(torch.is_tensor(w) and w.isfinite().all() for w in weights.values()):
        raise UserError(f"{path} is damaged: its weights are not all finite tensors.")
    try:
        state = migrate(state, resumed_as)
        config, spec = parse(state["config"]), build(Spec, state["spec"], "spec.")
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise UserError(f"{path} is damaged, or comes from a newer lzero-marl: {error}") from None
    if not spec.task_vectors or {len(z) for z in [*spec.task_vectors, *spec.task_weights.values()]} != {
        len(spec.features) or 1
    }:
        raise UserError(f"{path} is damaged: its task vectors do not match its features.")
    if not isinstance(state.get("needs"), dict):
        raise UserError(f"{path} is damaged: its list of the code that it needs cannot be read.")
    return Checkpoint(path, config, spec, state)


def _read(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # torch itself does not verify the checksums
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        raise UserError(
            f"{path} is damaged or is not an lzero-marl checkpoint: it cannot be read as tensors and builtins "
            f"({type(error).__name__})."
        ) from None
