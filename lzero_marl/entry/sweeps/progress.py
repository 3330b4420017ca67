"""How far a trial has come in the sweep's folder `root`, and whether that result still stands."""

from pathlib import Path

from lzero_marl import runs
from lzero_marl.config.keys import leaves
from lzero_marl.entry import lineage
from lzero_marl.entry.single_run import continued
from lzero_marl.entry.sweeps.experiments import Trial
from lzero_marl.errors import UserError
from lzero_marl.runs.trials import TrialStatus, read_status

NO_MORE_WORK = (
    "run.init",
    "run.threads",
    "run.note",
    "env.layouts",
    "env.manager.",
)  # whatever these keys are changed to


def status_of(trial: Trial, root: Path) -> TrialStatus:
    return read_status(root / trial.path) or trial.first_status()


def is_finished(trial: Trial, root: Path) -> bool:
    """Whether it has run as it is asked to now, or for more steps."""
    folder = root / trial.path
    if status_of(trial, root).status != "finished" or not (saved := runs.saved_config(folder, trial.config)):
        return False
    try:
        asked = continued(trial.config, folder)
    except UserError:  # it is another run, which `checked` says
        return False
    changed = {name for (name, _, old), (_, _, new) in zip(leaves(saved), leaves(asked), strict=True) if old != new}
    changed -= {"max_env_step"} if saved.max_env_step > asked.max_env_step else set()
    changed -= {"policy.eval.eval_freq"} if asked.policy.eval.eval_freq is None else set()
    changed -= {"stages"} if set(saved.stages) >= set(asked.stages) else set()
    return all(name.startswith(NO_MORE_WORK) for name in changed)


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
    return (status_of(trial, root).source or source_of(trial, root)) if has_started else ""


def has_stale_source(trial: Trial, root: Path) -> bool:
    noted = status_of(trial, root).source
    return bool(noted) and source_of(trial, root) not in ("", noted)
