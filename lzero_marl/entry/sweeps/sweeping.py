"""`sweep`: runs the unfinished trials of an experiment file, on Ray Tune or in this process."""

import io
import logging
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import Any

from lzero_marl import runs
from lzero_marl.config import Config
from lzero_marl.entry import lineage
from lzero_marl.entry.sweeps.experiments import Trial, blaming, read_trials
from lzero_marl.entry.sweeps.progress import has_stale_source, is_finished, source_of, started_from, status_of
from lzero_marl.entry.training import checked, train
from lzero_marl.errors import UserError, require_extra
from lzero_marl.runs import cluster
from lzero_marl.runs.trials import write_status
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path
from lzero_marl.utils.process import environment

RESTARTS = 3  # of a trial whose process dies
# The run folders hold the logs and the checkpoints, so Tune keeps none. Ctrl-C ends the sweep at once.
TUNE = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1"}
Runner = Callable[[Sequence[Trial]], None]


@command
def sweep(
    file: str | os.PathLike[str], *, out: str | os.PathLike[str], address: str | None = None, local: bool = False
) -> dict[Path, str]:
    """Runs what is unfinished, and returns each trial's run folder with its error, which is "" if it finished."""
    if local and address is not None:
        raise UserError("--local runs without Ray, so it takes no --address.")
    root = as_path(out, "folder of runs").resolve()
    if (root / "config.yaml").exists() or root.is_file():
        raise UserError(f"{out} is a run or a file, and a sweep needs a folder for its runs. Choose another --out.")
    trials = read_trials(as_path(file, "experiment file"))
    todo: dict[Path, Trial] = {}
    for trial in trials:
        with blaming(f"{file}, trial {trial.path}"):
            parent_goes_on = trial.parent is not None and trial.parent.path in todo
            if parent_goes_on or not is_finished(trial, root) or has_stale_source(trial, root):
                checked(_config(trial, root), root / trial.path, promised=trial.parent is not None)
                todo[trial.path] = trial
    if not local:
        require_extra("ray", "A sweep without --local", "ray", "pyarrow")
    _say(f"Trials in {out}: {len(todo)} to run, and {len(trials) - len(todo)} already finished.")
    if todo:
        with _runner(list(todo.values()), root, address, local) as run, runs.locked(root):
            for trial in todo.values():
                write_status(root / trial.path, replace(trial.first_status(), source=started_from(trial, root)))
            for _, wave in groupby(todo.values(), lambda trial: trial.depth):
                ready = [trial for trial in wave if _can_start(trial, root)]
                for trial in ready:
                    _follow_source(trial, root)
                run(ready)
    return {root / trial.path: status_of(trial, root).error for trial in trials}


def _follow_source(trial: Trial, root: Path) -> None:
    """Notes what the trial starts from. One that started from other weights starts again."""
    if has_stale_source(trial, root):
        with runs.locked(root / trial.path):
            place = lineage.set_aside(root, trial.path)
        _say(f"What {trial.path} starts from has changed, so it starts again. The old run is kept in {place}.")
    noted = status_of(trial, root)
    write_status(root / trial.path, replace(noted, source=noted.source or source_of(trial, root)))


def _config(trial: Trial, root: Path) -> Config:
    if trial.parent is None:
        return trial.config
    init, saved = str(root / trial.parent.path), runs.saved_config(root / trial.path)
    if (
        saved
        and (saved.run.init or "").endswith(str(trial.parent.path))
        and any((root / trial.path).rglob(runs.LATEST))
    ):
        init = saved.run.init or init  # the sweep's folder may have moved since this trial took its weights
    return replace(trial.config, run=replace(trial.config.run, init=init))


def _can_start(trial: Trial, root: Path) -> bool:
    if trial.parent is None or is_finished(trial.parent, root):
        return True
    _end(trial, root, f"It starts from {trial.parent.path}, which failed.")
    _announce(trial, root)
    return False


def _attempt(trial: Trial, root: Path, node: str = "") -> None:
    """An error would only happen again, so it is recorded and not raised."""
    write_status(
        root / trial.path, replace(status_of(trial, root), status="unfinished", error="", node=node, pid=os.getpid())
    )
    try:
        train(asdict(_config(trial, root)), out=root / trial.path)
    except UserError as error:
        _end(trial, root, str(error))
    except Exception as error:
        traceback.print_exc()
        _end(trial, root, f"{type(error).__name__}: {error}".strip().splitlines()[-1])
    else:
        _end(trial, root, "")


def _end(trial: Trial, root: Path, error: str) -> None:
    write_status(
        root / trial.path, replace(status_of(trial, root), status="failed" if error else "finished", error=error)
    )


def _announce(trial: Trial, root: Path) -> None:
    noted = status_of(trial, root)
    _say(f"{noted.status}: {trial.path}" + (f": {noted.error}" if noted.error else ""))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def _runner(todo: Sequence[Trial], root: Path, address: str | None, local: bool) -> Iterator[Runner]:
    def here(trials: Sequence[Trial]) -> None:
        for trial in trials:
            _attempt(trial, root)
            _announce(trial, root)

    if local:
        yield here
        return
    with environment(TUNE), cluster.connected(address) as ray:
        _check_room(ray, todo)
        _say(f"Their output goes to {root / 'logs'}.")
        yield lambda trials: _tune(trials, root) if trials else None


def _check_room(ray: ModuleType, trials: Sequence[Trial]) -> None:
    """Ray would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    for trial in trials:
        cpu, gpu = trial.resources.cpu, trial.resources.gpu
        if not any(node.get("CPU", 0) >= cpu and node.get("GPU", 0) >= gpu for node in nodes):
            raise UserError(f"{trial.path} asks for {cpu:g} CPUs and {gpu:g} GPUs, and no node of Ray has that many.")


def _tune(trials: Sequence[Trial], root: Path) -> None:
    import ray
    from ray import tune

    surroundings = cluster.Surroundings.here()

    def run(values: dict[str, Any]) -> None:
        trial, log = trials[values["trial"]], root / "logs" / f"{trials[values['trial']].path}.log"
        if not (root / trial.path).is_dir():
            raise UserError(f"A node cannot see {root}. The machines of a cluster must share that folder.")
        surroundings.enter()
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a", buffering=1, encoding="utf-8") as file, redirect_stdout(file), redirect_stderr(file):
            _attempt(trial, root, ray.get_runtime_context().get_node_id())

    def needs(values: dict[str, Any]) -> Any:
        resources = trials[values["trial"]].resources
        return tune.PlacementGroupFactory([{"CPU": resources.cpu, "GPU": resources.gpu}])

    class Announcer(tune.Callback):
        def on_trial_complete(self, *_: Any, trial: Any, **__: Any) -> None:
            _announce(trials[trial.config["trial"]], root)

        def on_trial_recover(self, *_: Any, trial: Any, **__: Any) -> None:
            _say(f"restarting: {trials[trial.config['trial']].path}")

    space = {"trial": tune.grid_search(list(range(len(trials))))}
    with tempfile.TemporaryDirectory(prefix=".tune-", dir=root, ignore_cleanup_errors=True) as scratch, _quiet_tune():
        options = tune.RunConfig(
            name=Path(scratch).name,
            storage_path=str(root),
            failure_config=tune.FailureConfig(RESTARTS),
            callbacks=[Announcer()],
            verbose=0,
        )
        results = tune.Tuner(tune.with_resources(run, needs), param_space=space, run_config=options).fit()
    errors = {result.config["trial"]: result.error for result in results if result.config}
    for i, trial in enumerate(trials):
        if status_of(trial, root).status == "unfinished":
            cause = getattr(errors.get(i), "cause", None)
            _end(trial, root, str(cause) if isinstance(cause, UserError) else f"Its process died {RESTARTS + 1} times.")
            _announce(trial, root)


@contextmanager
def _quiet_tune() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
