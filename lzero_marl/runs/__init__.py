"""Run folders, what they log, and the Ray cluster that they may run on."""

from lzero_marl.runs.folders import (
    AUDITION,
    BEST,
    FREE_KEYS,
    LATEST,
    check_same_run,
    claim,
    find_checkpoint,
    locked,
    of_member,
    periodic,
    saved_config,
    scoring_settings,
    write_config,
)

__all__ = [
    "AUDITION",
    "BEST",
    "FREE_KEYS",
    "LATEST",
    "check_same_run",
    "claim",
    "find_checkpoint",
    "locked",
    "of_member",
    "periodic",
    "saved_config",
    "scoring_settings",
    "write_config",
]
