"""The keys whose default, null, is filled in before a run starts."""

from collections.abc import Collection, Mapping
from dataclasses import asdict
from typing import Any

from lzero_marl.config.files import merged
from lzero_marl.config.keys import leaves
from lzero_marl.config.parsing import parse
from lzero_marl.config.sections import Config

EVALUATIONS = 20  # in a run, after its first
OF_THE_WEIGHTS = ("env.frames", "env.image_pixels", "env.action_bins", "policy.model.width", "policy.model.recurrent")
DERIVED = (
    *OF_THE_WEIGHTS,
    "env.rewards",
    "env.teams",
    "env.n_evaluator_episode",
    "env.collector_env_num",
    "policy.discount",
    "policy.learn.batch_teams",
    "policy.learn.growing_horizon",
    "policy.learn.value_limit",
    "policy.learn.learning_rate",
    "policy.learn.target_rate",
    "policy.learn.reanalyse_ratio",
    "policy.collect.n_sample",
    "policy.collect.epsilon_end",
    "policy.eval.eval_freq",
    "policy.learn.burn_in",
    "policy.learn.behaviour_weight",
    "policy.learn.entropy_weight",
    "policy.learn.consistency_weight",
    "policy.learn.unroll_steps",
    "policy.search.value_scale",
    "policy.eval.value_scale",
    "policy.other.replay_buffer.recency_exponent",
    "policy.collect.epsilon_start",
    "policy.collect.imitation_steps",
    "policy.eval.final_episodes",
    "policy.other.replay_buffer.capacity",
)
OF_THE_RUN = tuple(name for name in DERIVED if name != "policy.eval.eval_freq")  # which follows a resumed run's budget


def evaluation_period(updates: float, per_round: int) -> int:
    """The updates between evaluations that spread `EVALUATIONS` over so many. A round has at most one."""
    return max(int(updates / EVALUATIONS), per_round)


def open_keys(config: Config) -> list[str]:
    """Those that are still to be filled in. Whoever gives `env.rewards` has said who is with whom."""
    unset = [name for name, _, value in leaves(config) if name in DERIVED and value in (None, {})]
    return [name for name in unset if name != "env.teams" or config.env.rewards is None]


def filled(config: Config, values: Mapping[str, Any], keys: Collection[str] = DERIVED) -> Config:
    """With those `values` for the `keys` that are open."""
    changes = {name: values[name] for name in open_keys(config) if name in keys and values.get(name) not in (None, {})}
    return parse(merged(asdict(config), changes)) if changes else config


def following(config: Config, earlier: Config, keys: Collection[str] = OF_THE_RUN) -> Config:
    """With an earlier run's values for the `keys` that are open."""
    return filled(config, {name: value for name, _, value in leaves(earlier)}, keys)
