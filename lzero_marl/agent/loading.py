"""From a checkpoint to something that acts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from lzero_marl.agent.acting import Acting, AnyPlanner
from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.config.parsing import parse
from lzero_marl.model import checkpoint
from lzero_marl.model.checkpoint import Checkpoint
from lzero_marl.runs import find_checkpoint
from lzero_marl.runs.identities import named_as_saved
from lzero_marl.utils import user_code
from lzero_marl.utils.user_code import Code


def load_planner(run: str | os.PathLike[str], settings: Mapping[str, Any]) -> tuple[AnyPlanner, Config]:
    """A run's model, on the CPU unless the settings ask for the GPU, and its config with the settings applied."""
    saved = checkpoint.load(find_checkpoint(run))
    config = _config(saved, merged({}, settings))
    policy = config.policy.for_play()
    if isinstance(policy.algorithm, Code):
        acting = user_code.resolve(policy.algorithm, "policy.algorithm")
    elif saved.needs:
        raise saved.refusal()
    else:  # whatever else was the user's is needed only to train
        acting = Acting(policy.type, policy.type)
    return acting.planner_for(saved.model(acting.model, policy), policy, config.run.threads), config


def load_config_of(run: str | os.PathLike[str], settings: Mapping[str, Any]) -> Config:
    return _config(checkpoint.load(find_checkpoint(run)), merged({}, settings))


def _config(saved: Checkpoint, settings: Mapping[str, Any]) -> Config:
    values = merged(user_code.recalled(saved.path.parent.parent, asdict(saved.config)), {"policy.cuda": False})
    settings = user_code.admitted(settings)
    policy, search = settings.get("policy"), values["policy"]["search"]
    asked = policy.get("search") if isinstance(policy, dict) else None
    if "simulator" in (search["model"], asked.get("model") if isinstance(asked, dict) else None):
        search.update(model="learned", num_simulations=None)  # it plays apart unless asked, and each has its budget
    if isinstance(policy, dict) and "algorithm" in policy:
        given = policy["algorithm"] and user_code.resolve(policy["algorithm"], "policy.algorithm")
        if getattr(given, "name", None) != saved.state.get("algorithm"):
            values["policy"]["options"] = {}  # they are another algorithm's
    return parse(merged(values, settings))


def given_tasks(run: str | os.PathLike[str], config: Config, tasks: Sequence[Any]) -> list[str]:
    """Tasks that the user gave for a run. One that the run knows has the name that it has there."""
    known = {"env": {"tasks": config.env.tasks, "eval_tasks": config.env.eval_tasks}}
    given = user_code.admitted({"env": {"tasks": list(tasks)}})
    return named_as_saved(given, known, find_checkpoint(run).parent.parent)["env"]["tasks"]
