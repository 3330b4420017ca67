"""`check`: what is understood of an environment, and whether it plays as its library does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.config.files import merged
from lzero_marl.entry.catalog import Source, load_config
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.adapters.describing import as_lines, understanding
from lzero_marl.utils.commands import command


@command
def check(task: Source, *, seed: int = 0, settings: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`{"tasks": {ID: {...}}}`, from a few seconds of random play. `task` and `settings` are as `train` takes them.

    Each has `understood`, a sentence by topic; `episode_lengths` and `returns`, of which `time_outs` ended so;
    `unfinished_steps`, of an episode that took too long; `steps_per_second`; `seed_repeats`; and `difference`, the
    first from a plain loop over the library in `compared_steps` steps, or "" if there is none.
    """
    config = load_config(task, merged(settings or {}, {"seed": seed}))
    tasks = TaskSet(config.env)
    tasks.check_engines(tasks.trained)

    from lzero_marl.play.checking import check_task

    found = {each: check_task(each, config.env, config.seed) for each in tasks.trained}
    return {"tasks": {each.name: {"understood": understanding(each), **found[each]} for each in found}}


def check_text(checked: Mapping[str, Any]) -> str:
    return "\n".join(f"{name}\n{as_lines(_topics(found))}" for name, found in checked["tasks"].items())


def _topics(found: Mapping[str, Any]) -> dict[str, str]:
    topics, lengths, returns = dict(found["understood"]), found["episode_lengths"], found["returns"]
    if not found["seed_repeats"]:
        topics["seed"] = "a seed does not repeat, so neither will a run. Seed every generator in reset()."
    topics.setdefault("seed", "a seed repeats")
    if lengths:
        span = f"{min(lengths):,} to {max(lengths):,} steps long, {np.mean(lengths):,.1f} on average"
        span = f"{lengths[0]:,} steps long" if len(set(lengths)) == 1 else span
        topics["episodes"] = f"{span}; {found['time_outs']} of {len(lengths)} ended in a time-out, which bootstraps"
        topics["random play"] = (
            f"a mean return of {np.mean(returns):.4g}, from {min(returns):.4g} to {max(returns):.4g}"
        )
    else:
        topics["episodes"] = f"longer than the {found['unfinished_steps']:,} steps that were played, so no return yet"
    topics["speed"] = f"{found['steps_per_second']:,.0f} steps a second, in random play on one core"
    if found["compared_steps"]:
        same = f"the same rewards and endings in all {found['compared_steps']:,} steps"
        topics["plain loop"] = f"DIFFERENT. {found['difference']}" if found["difference"] else same
    elif "library" in topics:
        topics["plain loop"] = "not compared, which needs a seed that repeats"
    return topics
