"""Format 1: the first release had other defaults and fewer keys. Its runs go on as they were started."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import reduce
from operator import getitem
from typing import Any

from lzero_marl.config.files import merged
from lzero_marl.config.keys import key_names, leaves
from lzero_marl.config.parsing import parse
from lzero_marl.config.sections import Config, PopulationConfig

# Keys that format 1 lacks, at the values that do what it did.
ADDED: dict[str, Any] = {
    "env.standardise": False,
    "env.pictures": "flat",
    "policy.learn.optimiser": "adamw",
    "policy.learn.correct_returns": False,
    "policy.collect.rare_actions_first": False,
    "policy.collect.scarce_factor": 1,
    "offline.value_factor": 1.0,
    "online.rehearsal_weight": 0.0,
}
# Further keys that it lacks, whose defaults do what it did.
OPTIONAL = (
    "env.features",
    "env.teams",
    "policy.algorithm",
    "policy.options",
    "policy.learn.loss_weights",
    "policy.features.kind",
    "policy.features.weigh_rare_actions",
    "policy.features.task_encoder",
    "data.paths",
    "adapt.fit",
    "run.method",
    "env.global_state",
    "policy.model.recurrent",
    "policy.model.recurrent_size",
    "policy.model.shared",
    "policy.learn.burn_in",
    "policy.learn.novelty_weight",
    *key_names(PopulationConfig, "population."),
)
# The learner of the first release, whose batches are single agents' windows.
PER_AGENT: dict[str, Any] = ADDED | {
    "policy.search.num_simulations": 8,
    "policy.search.value_scale": 0.05,
    "policy.learn.update_per_collect": 8,
    "policy.learn.batch_size": 128,
    "policy.learn.bootstrap": "network",
    "policy.learn.reanalyse_steps": 1,
    "policy.learn.learning_rate": 1e-3,
    "policy.learn.lr_schedule": "constant",
    "policy.learn.lr_decay_iters": 10_000,
    "policy.learn.behaviour_weight": 1.0,
    "policy.learn.value_weight": 40.0,
    "policy.learn.reward_weight": 40.0,
    "policy.learn.consistency_weight": None,
    "policy.collect.epsilon_start": 0.05,
    "policy.collect.epsilon_decay_steps": 50_000,
    "policy.eval.temperature": 1.0,
    "policy.eval.value_scale": 0.02,
    "policy.other.replay_buffer.importance_exponent": 0.4,
    "policy.other.replay_buffer.reward_fraction": 0.25,
}
# The keys whose values have changed since, in the defaults or in a config of the zoo.
RETUNED = (
    *PER_AGENT,
    "policy.discount",
    "policy.learn.lr_final_ratio",
    "policy.collect.n_sample",
    "offline.policy_weight",
    "policy.learn.entropy_weight",
    "policy.learn.behaviour_temperature",
    "policy.learn.weight_decay",
    "env.collector_env_num",
    "env.evaluator_env_num",
)
# What the configs of the zoo have now, where that is not the default.
ZOO_VALUES: dict[str, list[float]] = {
    "env.collector_env_num": [48],
    "env.evaluator_env_num": [64],
    "policy.collect.n_sample": [384],
    "policy.discount": [0.9, 0.97],
    "policy.learn.learning_rate": [2.5e-3],
    "policy.learn.weight_decay": [0.05],
    "policy.learn.value_weight": [10.0],
    "policy.learn.entropy_weight": [0.01, 0.16],
    "policy.learn.behaviour_temperature": [1.0],
}


def upgraded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The config values of a checkpoint or a run folder of any format, with every key of today."""
    return merged(merged({}, ADDED), stored)


def is_format_1(config: Config) -> bool:
    """Whether the first release could have run this."""
    values = _values(config)
    return config.policy.learn.batch_size is not None and all(values[name] == old for name, old in ADDED.items())


def format_version(config: Config) -> int:
    """Of a run folder or a checkpoint."""
    values, default = _values(config), _values(Config())
    return (
        1
        if is_format_1(config) and all(values[name] == default[name] for name in OPTIONAL if name != "run.method")
        else 2
    )


def kept_settings(config: Config, saved: Config) -> dict[str, Any]:
    """What a saved run of format 1 keeps, where `config` asks for today's usual value in its place."""
    if not is_format_1(saved):
        return {}
    asked, default, old = _values(config), _values(Config()), _values(saved)
    is_usual = {name: asked[name] in (default[name], *ZOO_VALUES.get(name, [])) for name in RETUNED}
    return {name: old[name] for name in RETUNED if is_usual[name] and asked[name] != old[name]}


def as_started(config: Config, saved: Config) -> Config:
    kept = kept_settings(config, saved)
    return parse(merged(asdict(config), kept)) if kept else config


def identifying_values(config: Config) -> dict[str, Any]:
    """The values to take a digest of. They are the first release's for a config that it could have run, so that its
    finished trials stay finished and its datasets keep their folders."""
    values = asdict(config)
    values["env"]["manager"] = {"type": config.env.manager.type}
    default, asked = _values(Config()), _values(config)
    dropped = [name for name in OPTIONAL if asked[name] == default[name]]
    for name in dropped + ([*ADDED, "policy.learn.batch_teams"] if is_format_1(config) else []):
        *path, last = name.split(".")
        del reduce(getitem, path, values)[last]
    return {name: section for name, section in values.items() if section != {}}


def _values(config: Config) -> dict[str, Any]:
    return {name: value for name, _, value in leaves(config)}
