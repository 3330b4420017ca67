"""Finding a config: a zoo name, a Python or YAML file, or values in memory."""

import os
import re
import runpy
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from lzero_marl.config import Config
from lzero_marl.config.ding_settings import from_ding
from lzero_marl.config.files import merged, read_yaml
from lzero_marl.config.parsing import parse, with_settings
from lzero_marl.errors import UserError, suggest
from lzero_marl.runs.folders import config_values
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.adapters.libraries import is_library_id
from lzero_marl.tasks.adapters.opening import AgentsInDoubtError
from lzero_marl.tasks.registry import family_task, load_entry
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code

Source = str | os.PathLike[str] | Mapping[str, Any] | tuple[Mapping[str, Any], Mapping[str, Any]] | TaskName
SUFFIXES = (".py", ".yaml", ".yml")
OWN_RUN = "runs/own"  # the `exp_name` of a bare environment


def zoo_configs() -> dict[str, Path]:
    """The `NAME_config.py` files of every package in the entry point group `lzero_marl.configs`."""
    folders = [Path(load_entry(entry).__file__).parent for entry in entry_points(group="lzero_marl.configs")]
    return {
        file.stem.removesuffix("_config"): file for folder in folders for file in sorted(folder.glob("*_config.py"))
    }


def names_config(source: Source) -> bool:
    """Whether this is a config, where a run could stand too."""
    if not isinstance(source, str | os.PathLike):
        return True
    return (
        Path(source).suffix.lower() in SUFFIXES
        or os.fspath(source) in zoo_configs()
        or _names_env(source)
        or _names_task(source)
    )


def _names_task(source: Source) -> bool:
    if not isinstance(source, str) or Path(source).suffix.lower() in SUFFIXES or source in zoo_configs():
        return False
    is_run = Path(source.partition("@")[0]).expanduser().exists()
    return not is_run and not is_library_id(source) and family_task(source) is not None


def _names_env(source: Source) -> bool:
    if isinstance(source, Mapping | os.PathLike):
        return False
    is_name = isinstance(source, str) and (user_code.is_name(source) or is_library_id(source))
    return user_code.is_object(source) or (is_name and not Path(str(source)).exists())


def load_config(source: Source, settings: Mapping[str, Any] | None = None) -> Config:
    """A checked config. The user chose it, so the code that it names may be imported."""
    if _names_task(source):
        return parse(with_settings({"exp_name": run_name(source), "env": {"tasks": [source]}}, settings or {}))
    if _names_env(source):
        return _own_config(source, settings or {})
    if isinstance(source, tuple | list) and len(source) == 2:
        values = from_ding(*source)
    elif isinstance(source, Mapping):
        values = from_ding(source)
    elif isinstance(source, str | os.PathLike):
        values = _read(Path(source).expanduser())
    else:
        raise UserError(
            "A config is a zoo name, a file, a dict, (main_config, create_config) or a function that makes an "
            f"environment, not {source!r}."
        )
    return parse(with_settings(values, settings or {}))


def run_name(task: Any) -> str:
    return "runs/" + re.sub(r"[^\w.=-]+", "-", task)


def _own_config(make: Source, settings: Mapping[str, Any]) -> Config:
    """The policy's type follows from the environment's actions and reward, unless the user has chosen one."""
    name = run_name(make) if is_library_id(make) else OWN_RUN
    values = with_settings({"exp_name": name, "env": {"tasks": [make]}}, settings)
    config = parse(values)
    if config.policy.algorithm or "type" in values.get("policy", {}):
        return config
    try:
        task = TaskSet(config.env).trained[0]
    except AgentsInDoubtError:  # which is refused later, unless a stored run has taken them for a team
        return parse(merged(values, {"policy.type": "sf_efficientzero" if config.stages else "ma_efficientzero"}))
    predicts = "sf" if len(task.features) > 1 or config.stages else "ma"
    kind = f"{predicts}_sampled_efficientzero" if task.action_parts > 1 else f"{predicts}_efficientzero"
    return parse(merged(values, {"policy.type": kind}))


def _read(path: Path) -> dict[str, Any]:
    kind = path.suffix.lower()
    if kind not in SUFFIXES:
        zoo = zoo_configs()
        if str(path) not in zoo:
            raise UserError(f"'{path}' is no zoo config, no task id, and no .py or .yaml file. {suggest(path, zoo)}")
        return _run(zoo[str(path)])
    if not path.is_file():
        raise UserError(f"There is no config file at {path}.")
    values = _run(path) if kind == ".py" else read_yaml(path)
    if "format_version" in values:  # a run's own config.yaml repeats the run
        values = config_values(path, values)
    return {"exp_name": f"runs/{path.stem.removesuffix('_config')}"} | values


def _run(path: Path) -> dict[str, Any]:
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        raise UserError(f"{path}{f', line {lines[-1]}' if lines else ''}: {kind}{error}") from error
    if not {"main_config", "create_config"} <= names.keys():
        raise UserError(f"{path} must define main_config and create_config.")
    return from_ding(names["main_config"], names["create_config"])
