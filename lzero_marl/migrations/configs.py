"""The config of a run of format 1 or 2."""

from collections.abc import Mapping
from typing import Any

from lzero_marl.config import Config, PolicyConfig
from lzero_marl.config.files import merged
from lzero_marl.config.keys import leaves

# Keys that format 1 lacks, at the values that come nearest to what it did.
NOT_IN_FORMAT_1 = {
    "env.standardise": False,
    "env.pictures": "flat",
    "policy.learn.optimiser": "adamw",
    "policy.learn.correct_returns": False,
    "policy.collect.rare_actions_first": False,
    "policy.collect.scarce_factor": 1,
    "offline.value_factor": 1.0,
    "online.rehearsal_weight": 0.0,
}
# What was tuned for the first learner: whole sections, and single keys.
OF_THE_LEARNER = (
    "policy.learn.",
    "policy.collect.",
    "policy.eval.",
    "policy.other.",
    "policy.discount",
    "policy.search.num_simulations",
    "policy.search.value_scale",
    "env.collector_env_num",
    "env.evaluator_env_num",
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
    del values["env"]["standardise"], values["env"]["pictures"]
    if (size := values["policy"]["learn"].pop("batch_size", None)) and counts_teams:
        values["policy"]["learn"]["batch_teams"] = size
    if values["env"].get("rewards") == "sum" and not (resumed_as and resumed_as.env.rewards):
        values["env"]["rewards"] = None  # the default then and now. The checkpoint's layouts keep it a sum.
    if resumed_as and had_the_first_learner(stored):
        return merged(values, {name: value for name, _, value in leaves(resumed_as) if name.startswith(OF_THE_LEARNER)})
    return values


def _drew_single_agents(values: Mapping[str, Any]) -> bool:
    """`batch_size` counted whole teams in pretraining and for the model-free baselines."""
    policy = values["policy"]
    plans = PolicyConfig(policy.get("type", PolicyConfig.type)).plans and values.get("stages") != ["pretrain"]
    return plans and policy["learn"].get("batch_size") is not None
