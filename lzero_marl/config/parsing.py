"""From nested values to a checked config."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from lzero_marl.config.checking import build
from lzero_marl.config.combinations import check_combinations
from lzero_marl.config.files import merged
from lzero_marl.config.policy import PolicyConfig
from lzero_marl.config.sections import Config
from lzero_marl.errors import UserError
from lzero_marl.utils import user_code
from lzero_marl.utils.user_code import Code

# What a task's scores and a row of metrics hold beside the user's own.
TAKEN_NAMES = (
    *("returns", "return_mean", "team_returns", "win_rate", "loss_rate", "cut_rate", "return", "steps", "won", "cut"),
    *(
        "kind",
        "task",
        "stage",
        "member",
        "episodes",
        "env_step",
        "train_iter",
        "seconds",
        "centralised",
        "simulator_steps",
    ),
)


def parse(values: Mapping[str, Any]) -> Config:
    """A checked config, from a nested mapping of what differs from the defaults."""
    config = build(Config, _with_named_agents(values))
    config = replace(config, policy=_with_algorithm(config.policy, "type" in values.get("policy", {})))
    model, learn = config.policy.model, config.policy.learn
    if not config.env.tasks:
        raise UserError("env.tasks is empty: name at least one task to train on.")
    if not set(config.env.judged_tasks) <= set(config.env.tasks):
        raise UserError("env.judged_tasks must be among env.tasks.")
    if config.run.keep_episodes and len(set(config.env.judged_tasks or config.env.tasks)) > 1:
        raise UserError("run.keep_episodes needs a single task, or a single one in env.judged_tasks.")
    listed = [agent for members in config.env.teams.values() for agent in members]
    if twice := [agent for agent in listed if listed.count(agent) > 1]:
        raise UserError(f"env.teams names {twice[0]} twice.")
    if config.env.teams and config.env.rewards == "own":
        raise UserError("With env.rewards=own each agent is a team, so it cannot be combined with env.teams.")
    for name in (name for name in config.env.metrics if name in TAKEN_NAMES):
        raise UserError(f"env.metrics cannot report '{name}', since a score has that name already. Rename it.")
    if model.width and model.width % model.heads:
        raise UserError(f"policy.model.heads ({model.heads}) must divide policy.model.width ({model.width}).")
    if learn.td_steps <= (learn.unroll_steps or 1):
        raise UserError(
            f"policy.learn.td_steps ({learn.td_steps}) must be above policy.learn.unroll_steps "
            f"({learn.unroll_steps or 1})."
        )
    if (capacity := config.policy.other.replay_buffer.capacity) and capacity <= config.policy.collect.segment_steps:
        raise UserError(
            f"policy.other.replay_buffer.capacity ({capacity}) must be above "
            f"policy.collect.segment_steps ({config.policy.collect.segment_steps})."
        )
    if config.policy.search.coordinated and not config.policy.plans:
        raise UserError(f"policy.search.coordinated needs a planning policy, not {config.policy.type}.")
    if config.policy.search.coordinated and "features" not in config.online.freeze:
        raise UserError("With policy.search.coordinated, online.freeze must include features.")
    if config.run.reanalysers and not config.policy.plans:
        raise UserError(f"run.reanalysers needs a planning policy, not {config.policy.type}.")
    if config.run.collectors and config.run.keep_episodes:
        raise UserError("run.keep_episodes, which the replay qualities use, needs run.collectors=0.")
    if config.policy.features.w_low >= config.policy.features.w_high:
        raise UserError("policy.features.w_low must be below policy.features.w_high.")
    if config.policy.features.kind == "hilbert" and "features" not in config.online.freeze:
        raise UserError("Fine-tuning cannot train Hilbert features, so online.freeze must include features.")
    if config.adapt.fit == "task_encoder" and "pretrain" in config.stages and not config.policy.features.task_encoder:
        raise UserError("adapt.fit=task_encoder needs policy.features.task_encoder=true.")
    if config.policy.q.cql_target is not None and not config.policy.q.cql_weight:
        raise UserError("policy.q.cql_target needs a policy.q.cql_weight above 0 to start from.")
    check_combinations(config)
    return config


def with_settings(values: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A config's values under the user's settings. An algorithm among those brings its own `policy.type`."""
    settings = merged({}, settings)
    if isinstance(settings.get("policy"), dict) and settings["policy"].get("algorithm"):
        policy = values.get("policy")
        if isinstance(policy, Mapping):
            values = {**values, "policy": {name: value for name, value in policy.items() if name != "type"}}
    return user_code.admitted(merged(values, settings))


def own_code(config: Config) -> dict[str, Any]:
    """The settings that give a checkpoint of this config the user's code again."""
    code = {"policy.algorithm": config.policy.algorithm, "policy.model.encoder": config.policy.model.encoder}
    code["env.entities"] = config.env.entities
    return {name: given for name, given in code.items() if given}


def _with_named_agents(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """In `env.teams`, an agent's name may be a number."""
    with suppress(LookupError, TypeError, AttributeError):  # there are none, or `build` will say what is wrong
        teams = values["env"]["teams"].items()
        named = {team: list(map(str, [each] if isinstance(each, str | int) else each)) for team, each in teams}
        return {**values, "env": {**values["env"], "teams": named}}
    return values


def _with_algorithm(policy: PolicyConfig, type_is_given: bool) -> PolicyConfig:
    """With the type of the user's algorithm, and its options checked and filled in."""
    if policy.algorithm is None and policy.options:
        raise UserError(f"policy.options.{next(iter(policy.options))} is set, but policy.algorithm is not.")
    if not isinstance(policy.algorithm, Code):  # none, or only the name that a file holds
        return policy
    algorithm = user_code.resolve(policy.algorithm, "policy.algorithm")
    if not all(hasattr(algorithm, part) for part in ("type", "options", "objective")):
        raise UserError(f"policy.algorithm must be an Algorithm, and {policy.algorithm} is not one.")
    if type_is_given and policy.type != algorithm.type:
        raise UserError(f"policy.type is {policy.type}, but the algorithm '{algorithm.name}' is a {algorithm.type}.")
    if algorithm.options is None and policy.options:
        raise UserError(f"policy.options.{next(iter(policy.options))} is set, but '{algorithm.name}' has no options.")
    options = asdict(build(algorithm.options, policy.options, "policy.options.")) if algorithm.options else {}
    try:
        return replace(policy, type=algorithm.type, options=json.loads(json.dumps(options)))
    except TypeError as error:
        raise UserError(f"The options of '{algorithm.name}' must be numbers, text, lists or dicts: {error}.") from None
