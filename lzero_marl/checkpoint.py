"""The checkpoint file: tensors and builtins only, written atomically and read with `weights_only=True`."""

import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from lzero_marl import config as configs
from lzero_marl.errors import UserError
from lzero_marl.files import replacing
from lzero_marl.fitting import check_same_inputs
from lzero_marl.model import Backbone, model_for
from lzero_marl.observation import Spec
from lzero_marl.schema import build

FORMAT_VERSION = 1


class Checkpoint(NamedTuple):
    path: Path
    config: configs.Config
    spec: Spec
    state: dict[str, Any]

    def model(self, policy: configs.PolicyConfig, spec: Spec | None = None, seed: int = 0) -> Backbone:
        """The saved weights, in a model built for `policy` and for the saved spec or that of a new run."""
        spec = spec or self.spec
        check_same_inputs(self.spec, spec, f"The model in {self.path}")
        with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random stream alone
            torch.manual_seed(seed)
            model = model_for(spec, policy)
        wanted = model.state_dict()
        saved = self.state["model"] | {name: w for name, w in wanted.items() if name == "features.w"}  # from the spec
        if self.config.stage == "pretrain":  # only the features have been trained, and any policy can take them
            saved = wanted | {name: w for name, w in saved.items() if name.startswith("features.")}
        for name in sorted(saved.keys() | wanted.keys()):
            shapes = [tuple(side[name].shape) if name in side else "absent" for side in (saved, wanted)]
            if shapes[0] != shapes[1]:
                raise UserError(
                    f"The weights in {self.path} do not fit this model: {name} is {shapes[0]} there and {shapes[1]} "
                    "here. policy.type and policy.model must match."
                )
        model.load_state_dict(saved)
        return model.to(device_for(policy))


def device_for(policy: configs.PolicyConfig) -> torch.device:
    if policy.cuda and not torch.cuda.is_available():
        raise UserError("policy.cuda is true, but torch finds no CUDA device. Set policy.cuda=false.")
    return torch.device("cuda" if policy.cuda else "cpu")


def plain(value: Any) -> Any:
    """`value` with arrays as tensors and every container a builtin, as `weights_only` loading needs."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu()
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def save(path: Path, state: Mapping[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(plain(state), file)
        except RuntimeError as error:  # torch reports a failed write while closing its archive
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def load(path: Path) -> Checkpoint:
    state = _read(path)
    if not isinstance(state, dict) or not {"format_version", "model", "config", "spec"} <= state.keys():
        raise UserError(f"{path} is not an lzero-marl checkpoint: it lacks a format version, weights or a config.")
    if type(state["format_version"]) is not int or state["format_version"] != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {state['format_version']}, and this lzero-marl reads {FORMAT_VERSION}. "
            "Upgrade lzero-marl."
        )
    weights = state["model"]
    if not isinstance(weights, dict) or not all(torch.is_tensor(w) and w.isfinite().all() for w in weights.values()):
        raise UserError(f"{path} is damaged: its weights are not all finite tensors.")
    try:
        config, spec = configs.parse(state["config"]), build(Spec, state["spec"], "spec.", configs.Config)
    except (UserError, TypeError) as error:
        raise UserError(f"{path} is damaged, or comes from a newer lzero-marl: {error}") from None
    if not spec.task_vectors or {len(z) for z in [*spec.task_vectors, *spec.task_weights.values()]} != {
        len(spec.features) or 1
    }:
        raise UserError(f"{path} is damaged: its task vectors do not match its features.")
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
