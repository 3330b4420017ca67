"""Which stage's result each later stage of a run started from, so that a changed one makes them start again."""

import json
import sys
from itertools import count
from pathlib import Path

from lzero_marl import runs
from lzero_marl.config import STAGES, Stage
from lzero_marl.utils import content
from lzero_marl.utils.files import replacing

RECORD, STALE = ".source.json", ".stale"


def earlier_stage(folder: Path, stage: Stage) -> Stage | None:
    """The last one before `stage` that has a result."""
    return next((name for name in reversed(STAGES[: STAGES.index(stage)]) if result_of(folder, name).exists()), None)


def result_of(folder: Path, stage: str) -> Path:
    return folder / stage / "ckpt" / runs.BEST


def note_source(folder: Path, stage: Stage, source: Stage | None) -> None:
    """None is --init, or nothing. A stage that has started keeps the source that it had."""
    if not (record := folder / stage / RECORD).exists():
        with replacing(record) as partial:
            partial.write_text(
                json.dumps({"stage": source, "digest": source and weights_digest(result_of(folder, source))})
            )


def note_missing_sources(folder: Path) -> None:
    """A stage that has no record of its source is taken to follow from what is there now."""
    for stage in STAGES:
        if (folder / stage / "config.yaml").exists() and (saved := runs.saved_config(folder / stage)):
            from_init = stage != "adapt" and saved.run.init is not None
            note_source(folder, stage, None if from_init else earlier_stage(folder, stage))


def set_aside_stale(folder: Path, after: Stage = STAGES[0]) -> None:
    """Moves each later stage whose source has changed into `.stale`, and then those that followed from it."""
    moved = set()
    for stage in STAGES[STAGES.index(after) + 1 :]:
        if not (record := folder / stage / RECORD).exists() or not (source := json.loads(record.read_text()))["stage"]:
            continue
        result = result_of(folder, source["stage"])
        if source["stage"] in moved or (result.exists() and weights_digest(result) != source["digest"]):
            moved.add(stage)
            print(f"The {source['stage']} stage has changed since the {stage} stage started from it.", file=sys.stderr)
    for stage in sorted(moved, key=STAGES.index, reverse=True):  # the last first, so that a crash hides none
        print(f"The old {stage} stage is kept in {set_aside(folder, stage)}.", file=sys.stderr)


def set_aside(folder: Path, inner: str | Path) -> Path:
    """Moves a stage or a trial, with all that is in it, into the folder's `.stale`."""
    place = next(place for n in count(1) if not (place := folder / STALE / f"{inner}-{n}").exists())
    place.parent.mkdir(parents=True, exist_ok=True)
    return (folder / inner).rename(place)


def weights_digest(path: Path) -> str:
    from lzero_marl.model import checkpoint

    saved = checkpoint.load(path)
    return saved.state.get("digest") or content.weights_digest(saved.state["model"], saved.spec.task_weights)
