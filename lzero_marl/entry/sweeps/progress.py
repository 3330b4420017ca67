"""How far a trial has come in the sweep's folder `root`, and whether that result still stands."""

from dataclasses import asdict, replace
from pathlib import Path

from lzero_marl import runs
from lzero_marl.config import released
from lzero_marl.entry import lineage
from lzero_marl.entry.single_run import named_as_in
from lzero_marl.entry.sweeps.experiments import Trial
from lzero_marl.errors import UserError
from lzero_marl.runs.identities import changed_code
from lzero_marl.runs.trials import Record, read_record


def record_of(trial: Trial, root: Path) -> Record:
    return read_record(root / trial.path) or trial.record()


def is_finished(trial: Trial, root: Path) -> bool:
    record = record_of(trial, root)
    if record.status != "finished" or not (saved := runs.saved_config(root / trial.path)):
        return False
    config = named_as_in(root / trial.path, trial.config)
    if changed_code(asdict(config), root / trial.path):
        return False
    as_started = released.as_started(config, saved)
    if released.is_format_1(saved):  # the zoo's budgets were larger then
        as_started = replace(as_started, max_env_step=max(as_started.max_env_step, saved.max_env_step))
    return record.digest in [replace(trial, config=each).record().digest for each in (trial.config, config, as_started)]


def source_of(trial: Trial, root: Path) -> str:
    """The digest of the weights that the trial would start from now; "" if there are none."""
    init = root / trial.parent.path if trial.parent else trial.config.run.init
    try:
        return "" if init is None else lineage.weights_digest(runs.find_checkpoint(init))
    except UserError:
        return ""


def started_from(trial: Trial, root: Path) -> str:
    """A trial that has started and has no record of its source is taken to follow from what is there now."""
    has_started = runs.saved_config(root / trial.path) is not None
    return (record_of(trial, root).source or source_of(trial, root)) if has_started else ""


def has_stale_source(trial: Trial, root: Path) -> bool:
    noted = record_of(trial, root).source
    return bool(noted) and source_of(trial, root) not in ("", noted)
