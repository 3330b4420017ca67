"""What earlier releases stored, in today's form. Nothing outside this package knows that there were other formats.

| format | release | what it had |
|---|---|---|
| 1 | 2d1b258 | the first learner: batches of single agents, no standardising, and pictures as plain numbers |
| 2 | a47173a | that learner beside today's, and a replay in which each agent's steps lay end to end |
"""

from collections.abc import Mapping
from typing import Any

from lzero_marl.config import Config
from lzero_marl.errors import check_format
from lzero_marl.migrations.configs import had_the_first_learner, migrated_config

FORMAT_VERSION = 3  # of run folders and checkpoints
__all__ = ["FORMAT_VERSION", "check_version", "learner_of", "migrate", "migrate_trial"]


def check_version(source: object, stored: Mapping[str, Any]) -> None:
    check_format(source, stored.get("format_version"), range(1, FORMAT_VERSION + 1))


def migrate(stored: Mapping[str, Any], resumed_as: Config | None = None) -> dict[str, Any]:
    """A checkpoint, or the values of a run folder's `config.yaml`, with its `format_version`.

    A run of the first learner goes on with today's, so it takes the settings of learning from `resumed_as`.
    """
    if stored["format_version"] == FORMAT_VERSION:
        return dict(stored)
    if "model" not in stored:
        return migrated_config(stored, resumed_as) | {"format_version": FORMAT_VERSION}

    from lzero_marl.migrations.checkpoints import migrated_checkpoint  # which needs torch

    return migrated_checkpoint(stored, resumed_as, FORMAT_VERSION)


def learner_of(stored: Mapping[str, Any]) -> str:
    """Which one the run of a `config.yaml` trained with. Its migrated keys alone would not tell them apart."""
    return "first" if stored["format_version"] < FORMAT_VERSION and had_the_first_learner(stored) else "current"


def migrate_trial(stored: Any) -> Any:
    """A sweep's `.trial.json`. It had a digest of the config, which is now compared key by key."""
    return {name: value for name, value in stored.items() if name != "digest"} if isinstance(stored, dict) else stored
