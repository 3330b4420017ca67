"""An experiment file, as a list of trials with checked configs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from lzero_marl.config import Config
from lzero_marl.config.checking import build
from lzero_marl.config.files import merged, read_mapping
from lzero_marl.config.keys import key
from lzero_marl.entry.catalog import load_config
from lzero_marl.entry.sweeps import grids
from lzero_marl.errors import UserError, suggest
from lzero_marl.runs.trials import TrialStatus

MAX_TRIALS = 2000
KEYS = ("run", "seeds", "stop", "config", "init", "resources")
STOPS = {
    "env_step": "max_env_step",
    "train_iter": "max_train_iter",
    "seconds": "max_seconds",
    "return_mean": "env.stop_value",
}


@dataclass(frozen=True)
class Resources:
    cpu: float = key(1.0, "CPUs that Ray reserves for a trial.", low=0.001, high=256)
    gpu: float = key(0.0, "GPUs that Ray reserves for it.", low=0, high=1)


@dataclass(frozen=True)
class Start:
    experiment: str = ""
    seed: int | None = None  # None is the trial's own


@dataclass(frozen=True)
class Trial:
    experiment: str
    grid: dict[str, str]
    config: Config
    resources: Resources
    start: Start | None = None
    parent: "Trial | None" = field(default=None, repr=False)

    @property
    def path(self) -> Path:
        """Its run folder, inside the sweep's."""
        point = ",".join(f"{name}={value}" for name, value in self.grid.items())
        return Path(*map(grids.folder_name, [self.experiment] + [point] * bool(point)), f"seed{self.config.seed}")

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    def first_status(self) -> TrialStatus:
        return TrialStatus(self.experiment, self.grid, self.config.seed, self.config.run.tags)


def read_trials(file: Path) -> list[Trial]:
    """Every trial, each after the one that it starts from."""
    experiments = {str(name): values for name, values in read_mapping(file).items()}
    if not experiments:
        raise UserError(f"{file} has no experiments.")
    total = 0
    for name, values in experiments.items():
        with blaming(f"{file}, experiment {name}"):
            if not isinstance(values, dict):
                raise UserError(f"It must be a mapping with the keys {', '.join(KEYS)}.")
            total += grids.count(values) * len(_seeds(values))
    if total > MAX_TRIALS:
        raise UserError(f"{file} makes more than the limit of {MAX_TRIALS:,} trials.")
    trials: dict[str, list[Trial]] = {}
    for name, values in experiments.items():
        with blaming(f"{file}, experiment {name}"):
            trials[name] = [
                _trial(name, point, merged({}, chosen), seed, file.parent, list(experiments))
                for point, chosen in grids.expand(values)
                for seed in _seeds(values)
            ]
    paths = [str(trial.path).casefold() for group in trials.values() for trial in group]
    if repeated := [path for path in set(paths) if paths.count(path) > 1]:
        raise UserError(f"{file} gives the trial {min(repeated)} twice.")
    return _linked(file, trials)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{place}: {error}") from None


def _seeds(values: Mapping[str, Any]) -> list[Any]:
    seeds = values.get("seeds", [None])
    if not isinstance(seeds, list) or not seeds:
        raise UserError(f"seeds must be a list such as [0, 1, 2], not {seeds!r}.")
    return seeds


def _trial(name: str, point: grids.Point, values: dict[str, Any], seed: Any, home: Path, names: list[str]) -> Trial:
    _check_names(values, KEYS, "An experiment")
    if not isinstance(values.get("run"), str):
        raise UserError("run must name a zoo config, a config file or your own environment's function.")
    stop, changes = (values.get(part) or {} for part in ("stop", "config"))
    if not isinstance(stop, dict) or not isinstance(changes, dict):
        raise UserError("stop and config must be mappings.")
    _check_names(stop, STOPS, "stop")
    if "seed" in changes and seed is not None:
        raise UserError("Give seeds or config.seed, and not both.")
    resources = build(Resources, values.get("resources") or {}, "resources.")
    if resources.cpu > 1 and resources.cpu % 1:
        raise UserError("resources.cpu must be a whole number, or below 1.")
    implied = {"run.threads": math.ceil(resources.cpu)} | ({"policy.cuda": True} if resources.gpu else {})
    fixed = {STOPS[limit]: value for limit, value in stop.items()} | ({} if seed is None else {"seed": seed})
    init, start = values.get("init"), None
    if isinstance(init, dict) or init in names:
        start = build(Start, init if isinstance(init, dict) else {"experiment": init}, "init.")
        if start.experiment not in names:
            raise UserError(f"init names no experiment of this file. {suggest(start.experiment, names)}")
    elif init is not None:
        fixed["run.init"] = init
    source = home / values["run"] if (home / values["run"]).is_file() else values["run"]
    config = load_config(source, merged(merged(merged({}, implied), changes), fixed))
    grid = {
        path.removeprefix("config."): grids.as_text(value) for path, value in point.items() if path != "config.seed"
    }
    return Trial(name, grid, config, resources, start)


def _check_names(values: Mapping[str, Any], known: Any, owner: str) -> None:
    for name in values:
        if name not in known:
            raise UserError(f"{owner} has no key '{name}'. {suggest(name, known)}")


def _linked(file: Path, trials: dict[str, list[Trial]]) -> list[Trial]:
    """A trial's parent has its seed, unless told otherwise, and agrees with it on the keys that both grids have."""
    needs = {name: {trial.start.experiment for trial in group if trial.start} for name, group in trials.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        raise UserError(f"{file}: init goes in a circle, through {', '.join(error.args[1])}.") from None
    for name in order:
        for i, trial in enumerate(trials[name]):
            if start := trial.start:
                seed = trial.config.seed if start.seed is None else start.seed
                found = [
                    other
                    for other in trials[start.experiment]
                    if other.config.seed == seed and all(trial.grid.get(k, v) == v for k, v in other.grid.items())
                ]
                if len(found) != 1:
                    raise UserError(
                        f"{file}: {trial.path} must start from one trial of {start.experiment}, but {len(found)} have "
                        f"the seed {seed} and its grid's values. Give both the same seeds and grid_search, or use "
                        "init: {experiment: NAME, seed: N}."
                    )
                trials[name][i] = replace(trial, parent=found[0])
    return sorted((trial for group in trials.values() for trial in group), key=lambda trial: trial.depth)
