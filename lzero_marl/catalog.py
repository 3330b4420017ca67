"""Finding a config: a zoo name, a Python or YAML file, or values in memory."""

import os
import runpy
import traceback
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from lzero_marl.config import Config, parse
from lzero_marl.config_files import merged, read_yaml
from lzero_marl.ding_config import from_ding
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks import load_entry

Source = str | os.PathLike[str] | Mapping[str, Any] | tuple[Mapping[str, Any], Mapping[str, Any]]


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
    return Path(source).suffix.lower() in (".py", ".yaml", ".yml") or os.fspath(source) in zoo_configs()


def load_config(source: Source, settings: Mapping[str, Any] | None = None) -> Config:
    if isinstance(source, tuple | list) and len(source) == 2:
        values = from_ding(*source)
    elif isinstance(source, Mapping):
        values = from_ding(source)
    elif isinstance(source, str | os.PathLike):
        values = _read(Path(source).expanduser())
    else:
        raise UserError(f"A config is a zoo name, a file, a dict or (main_config, create_config), not {source!r}.")
    return parse(merged(values, settings or {}))


def _read(path: Path) -> dict[str, Any]:
    kind = path.suffix.lower()
    if kind not in (".py", ".yaml", ".yml"):
        zoo = zoo_configs()
        if str(path) not in zoo:
            raise UserError(f"'{path}' is no zoo config, and no .py or .yaml file. {suggest(path, zoo)}")
        return _run(zoo[str(path)])
    if not path.is_file():
        raise UserError(f"There is no config file at {path}.")
    values = _run(path) if kind == ".py" else read_yaml(path)
    values.pop("format_version", None)  # a run's own config.yaml repeats the run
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
