"""The config of a run of format 1 or 2."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from lzero_marl.config import Config, LearnConfig, PolicyConfig
from lzero_marl.config.derived import DERIVED
from lzero_marl.config.files import merged
from lzero_marl.config.keys import leaves

Q_WEIGHT = 0.03  # in today's units, the weight of Q that comes nearest to theirs
# Keys that format 1 lacks, at the values that come nearest to what it did.
NOT_IN_FORMAT_1 = {
    "env.standardise": False,
    "env.pictures": "flat",
    "policy.model.recurrent": False,
    "policy.learn.optimiser": "adamw",
    "policy.learn.correct_returns": False,
    "policy.collect.rare_actions_first": False,
    "offline.value_factor": 1.0,
    "online.rehearsal_weight": 0.0,
}
REMOVED = (
    "env.standardise",
    "env.pictures",
    "policy.collect.scarce_factor",
    "policy.other.replay_buffer.reward_fraction",
    "policy.other.replay_buffer.reward_window",
    "policy.learn.behaviour_temperature",  # whose unit has changed, so it takes today's default
)
# What was tuned for the learner of its time: whole sections, and single keys.
OF_THE_LEARNER = (
    "policy.learn.",
    "policy.collect.",
    "policy.eval.",
    "policy.other.",
    "policy.search.num_simulations",
    "policy.search.value_scale",
    "policy.search.max_depth",
    "env.collector_env_num",
    "env.evaluator_env_num",
    "offline.learning_rate",
    "offline.weight_decay",
    "offline.policy_weight",
    "offline.value_factor",
    "online.rehearsal_weight",
)


def completed(stored: Mapping[str, Any]) -> dict[str, Any]:
    """With the keys of format 2."""
    return merged(merged({}, NOT_IN_FORMAT_1), stored)


def had_the_first_learner(stored: Mapping[str, Any]) -> bool:
    values = completed(stored)
    return values["env"]["standardise"] is False or _drew_single_agents(values)


def migrated_config(stored: Mapping[str, Any], resumed_as: Config | None) -> dict[str, Any]:
    values = completed(stored)
    counts_teams = not _drew_single_agents(values)
    for name in REMOVED:
        *path, last = name.split(".")
        reduce(lambda section, part: section.get(part, {}), path, values).pop(last, None)
    if (size := values["policy"]["learn"].pop("batch_size", None)) and counts_teams:
        values["policy"]["learn"]["batch_teams"] = size
    values["env"].setdefault("rewards", "sum")
    values["offline"]["weight_decay"] = values["policy"]["learn"].get("weight_decay", LearnConfig.weight_decay)
    values["policy"]["learn"]["growing_horizon"] = False
    if values["policy"].setdefault("eval", {}).get("value_scale") is None:
        values["policy"]["eval"]["value_scale"] = Q_WEIGHT
    values["policy"].setdefault("search", {})["value_scale"] = Q_WEIGHT
    if (learn := values["policy"]["learn"]).get("consistency_weight", 0) is None:
        learn["consistency_weight"] = 2.0 if PolicyConfig(values["policy"]["type"]).efficient else 0.0
    values["policy"].setdefault("other", {}).setdefault("replay_buffer", {})["recency_exponent"] = 1.0
    if resumed_as:
        asked = {name: value for name, _, value in leaves(resumed_as) if name.startswith(OF_THE_LEARNER)}
        return merged(
            values, {name: value for name, value in asked.items() if value is not None or name not in DERIVED}
        )
    return values


def _drew_single_agents(values: Mapping[str, Any]) -> bool:
    """`batch_size` counted whole teams in pretraining and for the model-free baselines."""
    policy = values["policy"]
    plans = PolicyConfig(policy.get("type", PolicyConfig.type)).plans and values.get("stages") != ["pretrain"]
    return plans and policy["learn"].get("batch_size") is not None
