"""`scores.json`: the one score of a run, from episodes that neither trained nor picked its checkpoint."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from lzero_marl.config import STAGES
from lzero_marl.config.checking import build
from lzero_marl.errors import UserError, check_format
from lzero_marl.utils.outputs import output, withdraw_output

FILE, FORMAT_VERSION = "scores.json", 2


@dataclass(frozen=True)
class TaskScore:
    returns: list[float]  # of each episode
    means: dict[str, float]  # `return_mean`, and any `win_rate`, `cut_rate` and other statistics
    random: dict[str, float]  # the same of a random team, from the same starting states


@dataclass(frozen=True)
class Scores:
    train_iter: int  # of the checkpoint
    env_step: int
    untrained: bool  # whether that is the one that training began with
    tasks: dict[str, TaskScore] = field(default_factory=dict)
    member: int | None = None  # of a population
    player: str = ""  # whose they are, in a folder that `eval` wrote
    format_version: int = FORMAT_VERSION

    @property
    def checkpoint(self) -> str:
        if self.player:
            return self.player
        who = "" if self.member is None else f", of member {self.member}"
        return f"the best checkpoint (update {self.train_iter:,}{who}{', untrained' * self.untrained})"


def cut_note(means: Mapping[str, Any]) -> str:
    """What to say beside a score whose episodes were not all whole; else ""."""
    return f"env.time_limit cut {100 * means['cut_rate']:.3g}% of the episodes short" if means.get("cut_rate") else ""


def simulator_note(steps: int) -> str:
    """What to say beside a score that was played with `policy.search.model=simulator`."""
    return f"centralised, using the simulator for {steps:,} steps a decision"


def write_scores(folder: Path, scores: Scores) -> None:
    with output(folder / FILE) as partial:
        partial.write_text(json.dumps(asdict(scores)) + "\n")


def forget_scores(folder: Path) -> None:
    """They are out of date once the run trains on."""
    withdraw_output(folder / FILE)


def read_scores(folder: Path) -> Scores | None:
    """Those of the run, or of its last stage. None if it has no closing table."""
    last = next((folder / stage for stage in reversed(STAGES) if (folder / stage).is_dir()), folder)
    if not (path := last / FILE).exists():
        return None
    try:
        values = json.loads(path.read_bytes())
        check_format("it", values["format_version"], [FORMAT_VERSION])
        return build(Scores, values)
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
