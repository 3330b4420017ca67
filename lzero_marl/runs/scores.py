"""`scores.json`: the one score of a run, from episodes that neither trained nor picked its checkpoint."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from lzero_marl.config import STAGES
from lzero_marl.config.checking import build
from lzero_marl.errors import UserError
from lzero_marl.utils.files import replacing

FILE, FORMAT_VERSION = "scores.json", 2


@dataclass(frozen=True)
class TaskScore:
    returns: list[float]  # of each episode
    means: dict[str, float]  # `return_mean`, and any `win_rate` and other statistics
    random: dict[str, float]  # the same of a random team, from the same starting states


@dataclass(frozen=True)
class Scores:
    train_iter: int  # of the checkpoint
    env_step: int
    untrained: bool  # whether that is the one that training began with
    tasks: dict[str, TaskScore] = field(default_factory=dict)
    member: int | None = None  # of a population
    format_version: int = FORMAT_VERSION

    @property
    def checkpoint(self) -> str:
        who = "" if self.member is None else f", of member {self.member}"
        return f"the best checkpoint (update {self.train_iter:,}{who}{', untrained' * self.untrained})"


def write_scores(folder: Path, scores: Scores) -> None:
    with replacing(folder / FILE) as partial:
        partial.write_text(json.dumps(asdict(scores)) + "\n")


def forget_scores(folder: Path) -> None:
    """They are out of date once the run trains on."""
    (folder / FILE).unlink(missing_ok=True)


def read_scores(folder: Path) -> Scores | None:
    """Those of the run, or of its last stage. None if it has no closing table."""
    last = next((folder / stage for stage in reversed(STAGES) if (folder / stage).is_dir()), folder)
    if not (path := last / FILE).exists():
        return None
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {values['format_version']}. Upgrade lzero-marl.")
        return build(Scores, values)
    except (ValueError, LookupError, TypeError) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
