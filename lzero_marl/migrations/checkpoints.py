"""A checkpoint of format 1 or 2, with all that resuming needs."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from lzero_marl.config import Config, EnvConfig
from lzero_marl.migrations.configs import completed, migrated_config
from lzero_marl.migrations.replay import migrated_replay
from lzero_marl.migrations.rows import log_columns
from lzero_marl.targets.scales import NO_LIMIT
from lzero_marl.tasks.adapters.rows import NUMBER_BASE
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.utils.content import weights_digest

FITTED_ROUNDS = 64  # so that its units move slowly
# Q's error now counts for each member of a team, whose size was not stored. With this a lone agent plays as it did.
ERROR_FACTOR = 2.4
# The columns of kept episodes, in the order that they were stored in. Format 1 had no `state`.
KEPT = ("obs", "legal", "actions", "reward", "features", "steps", "terminated", "state")


def migrated_checkpoint(stored: Mapping[str, Any], resumed_as: Config | None, version: int) -> dict[str, Any]:
    was, config = completed(stored["config"]), migrated_config(stored["config"], resumed_as)
    spec, config["env"]["layouts"] = _spec(stored["spec"], was["env"])
    added = {} if stored["spec"].get("standardised") else _plain_units(stored["model"], spec)
    state = {"algorithm": config["policy"]["type"], "needs": {}, **stored}
    config["env"]["frames"] = spec["frames"]
    spec["greedy"] = spec.pop("alone", False) or bool(stored["model"].get("units.continuous", False))
    # With a weight of Q that was set for play, it goes on playing exactly as it did.
    error = 1.0 if was["policy"]["eval"].get("value_scale") is not None else ERROR_FACTOR
    weights = _weights(stored["model"], error) | added
    state |= {"format_version": version, "config": config, "spec": spec, "model": weights}
    state["digest"] = weights_digest(stored["model"], spec.get("task_weights", {}))  # by which later stages know it
    if learner := stored.get("learner"):
        keeps_optimiser = config["policy"]["learn"]["optimiser"] == was["policy"]["learn"]["optimiser"]
        state["learner"] = learner | {
            "target_model": _weights(learner["target_model"], error) | added,
            "optimizer": learner["optimizer"] if keeps_optimiser else None,
            "value_loss": 0.0,
        }
    if training := stored.get("training"):
        state["training"] = {"data": None, **training, **_workers(training)}
        state["training"]["journal"] = {"logged": {}, "wandb_id": None} | training["journal"]
        state["training"]["buffer"] = migrated_replay(training["buffer"], spec)
        if members := training.get("members"):
            state["training"]["members"] = [migrated_checkpoint(m, resumed_as, version) | _workers(m) for m in members]
    return state


def _spec(stored: Mapping[str, Any], env: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Today's, and its layouts, since a new model might read the same spaces otherwise."""
    spec = {"targeted_actions" if name == "aimed_actions" else name: each for name, each in stored.items()}
    layouts = {name: json.loads(text) for name, text in spec.get("layouts", {}).items()}
    for layout in layouts.values():
        if (agents := len(layout["agents"])) > NUMBER_BASE:
            layout["number_base"] = agents
        api, layout["masks"] = layout.get("api"), "info" if layout.pop("info_masks", False) else ""
        layout |= {"origins": []} | ({"split": True} if api == "tuple" else {})
    spec["layouts"] = {name: json.dumps(layout) for name, layout in layouts.items()}
    spec["memory_gain"] = 1.0
    spec["picture_map"] = 4 if spec.get("pictures") else None
    if not spec.pop("standardised", False):
        spec["linear_range"] = None
        if layouts and not env.get("entities"):
            options = EnvConfig(image_pixels=env["image_pixels"])
            spec["log_columns"] = log_columns(OwnTask("", next(iter(layouts.values())), options, list))
    return spec, list(spec["layouts"].values())


def _plain_units(weights: Mapping[str, Any], spec: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The statistics that change nothing, for a model that had none."""
    owners = {"units": len(spec["task_vectors"][0])} | ({"features.units": 1} if "features.unit" in weights else {})
    return {
        f"{owner}.{name}": value
        for owner, features in owners.items()
        for name, value in {
            "input_centre": torch.zeros(spec["entity_size"]),
            "input_scale": torch.ones(spec["entity_size"]),
            "value_centre": torch.zeros(features, dtype=torch.float64),
            "largest_reward": torch.tensor(NO_LIMIT, dtype=torch.float64),
            "rounds": torch.tensor(FITTED_ROUNDS),
        }.items()
    }


def _weights(stored: Mapping[str, Any], error: float) -> dict[str, Any]:
    weights = {}
    for name, values in stored.items():
        if name.endswith("units.reward_limits"):
            weights[name.replace("reward_limits", "largest_reward")] = torch.tensor(NO_LIMIT, dtype=torch.float64)
        elif not name.endswith("units.continuous"):
            weights[name.replace("memory", "recurrence", 1) if name.startswith("memory.") else name] = values
    return weights | {"q_error": stored["q_error"] * error}


def _workers(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The batches that were drawn and not yet learned from are drawn anew."""
    collector = stored["collector"]
    if collector and "counters" in collector:  # Ray's
        collector = collector | {"counters": [each and _counters(each) for each in collector["counters"]]}
    elif collector:
        kept = dict(zip(KEPT, collector["kept"], strict=False))
        kept = {"state": torch.zeros(len(kept["obs"]), 0)} | kept if kept else {}
        episodes = {env: _episode(each) for env, each in collector["episodes"].items()}
        collector = _counters(collector) | {"kept": kept, "episodes": episodes}
    return {"collector": collector, "pending": []}


def _counters(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {"times_legal": [], **stored}


def _episode(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Its checksum was of another form of the observations. It kept only the first and the last recurrent state."""
    recalled = np.asarray(stored.get("recalled", np.zeros((2, 0))))[[0] * len(stored["policies"]) + [1]]
    return {**stored, "checksum": None, "recalled": recalled}
