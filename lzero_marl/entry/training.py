"""`train`: checks a config, and runs it or its stages."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from lzero_marl import runs
from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.entry import audition
from lzero_marl.entry.catalog import OWN_RUN, Source, load_config, run_name
from lzero_marl.entry.single_run import completed, continued, named_as_in, started, train_one, with_layouts_of
from lzero_marl.entry.stages import check_stages, run_stages
from lzero_marl.errors import UserError
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.runs.identities import changed_code
from lzero_marl.runs.players import AnyPlayer, check_players, player_name
from lzero_marl.runs.scores import read_scores
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.deriving import what_was_filled
from lzero_marl.tasks.registry import is_own_code
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path
from lzero_marl.utils.user_code import split_reward, without_reward


@command
def train(
    config: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    max_env_step: int | None = None,
    max_train_iter: int | None = None,
    init: str | os.PathLike[str] | None = None,
    imitate: AnyPlayer | None = None,
    stages: str | Sequence[str] | None = None,
    note: str | None = None,
    tags: Sequence[str] | None = None,
    algorithm: Any = None,
    callbacks: Sequence[Any] = (),
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Trains, or resumes the same run in `out`, and returns the run folder.

    `config` is a zoo name, a Python or YAML file, a dict, `(main_config, create_config)`, or a function that makes a
    PettingZoo `ParallelEnv`. `settings` changes keys, as in `{"policy.search.num_simulations": 16}`. `algorithm` is
    `policy.algorithm`, and docs/extending.md explains it and `callbacks`. `imitate` is a player to start from.
    Ctrl-C saves and raises KeyboardInterrupt.
    """
    flags: dict[str, Any] = {
        "seed": seed,
        "max_env_step": max_env_step,
        "max_train_iter": max_train_iter,
        "run.note": note,
        "run.tags": tags,
        "policy.algorithm": algorithm,
    }
    if init is not None:
        as_path(init, "run to start from")
        flags["run.init"] = os.fspath(init)  # as it was typed, which resuming compares
    if imitate is not None:
        flags["run.imitate"] = player_name(imitate)
    flags["stages"] = (
        [name.strip().replace("-", "_") for name in stages.split(",")] if isinstance(stages, str) else stages
    )
    chosen = load_config(config, merged(settings or {}, {k: v for k, v in flags.items() if v is not None}))
    folder = _default_folder(chosen) if out is None else as_path(out, "run folder")
    listeners = Callbacks(() if callbacks is None else callbacks)
    asked, (chosen, tasks) = chosen, checked(chosen, folder)
    if audition.is_due(asked, tasks, folder):
        train_alone = partial(_train_alone, asked, folder / runs.AUDITION)
        if not audition.passes(chosen, tasks, train_alone):
            chosen, tasks = checked(audition.without_player(asked), folder)
    if settings_filled := what_was_filled(asked, chosen):
        print(f"Derived: {settings_filled}", file=sys.stderr)
    if chosen.stages:
        with runs.claim(folder, chosen, outer=True):
            run_stages(chosen, folder, listeners)
    else:
        train_one(chosen, tasks, folder, _first_weights(chosen, folder), listeners)
    return folder


def _train_alone(asked: Config, folder: Path) -> Path:
    config, tasks = checked(audition.shortened(asked), folder)
    train_one(config, tasks, folder, _first_weights(config, folder), Callbacks())
    return folder


def _first_weights(config: Config, folder: Path) -> Path | None:
    """The checkpoint of `run.init`, unless the run resumes."""
    if config.run.init is None or (folder / "ckpt" / runs.LATEST).exists():
        return None
    return runs.find_checkpoint(config.run.init)


def _default_folder(config: Config) -> Path:
    """A bare environment of the user's gets one named after its function, unless `exp_name`'s holds its run."""
    usual, task = Path(f"{config.exp_name}_seed{config.seed}").expanduser(), without_reward(config.env.tasks[0])
    if config.exp_name != OWN_RUN or not is_own_code(task):
        return usual
    if saved := runs.saved_config(usual):
        named = named_as_in(usual, config)
        if named.env.tasks == saved.env.tasks and not changed_code(asdict(named), usual):
            return usual
    return Path(f"{run_name(task.marks().name + split_reward(config.env.tasks[0])[1])}_seed{config.seed}")


def checked(config: Config, folder: Path, promised: bool = False) -> tuple[Config, TaskSet]:
    """Refuses what could not train in `folder`, and writes nothing. Returns the run's config and its tasks.

    If `promised`, the checkpoint and the data that it starts from are still to be made.
    """
    is_new = runs.saved_config(folder) is None
    if not is_new and not (folder / "ckpt").exists() and (scores := read_scores(folder)) and scores.player:
        raise UserError(f"{folder} holds the scores of {scores.player}. Choose another --out.")
    config = named_as_in(folder, config) if is_new else with_layouts_of(folder, continued(config, folder))
    config = started(config) if is_new and not promised else config
    if not promised:
        check_players(config, teacher=True)
    config, tasks = completed(config)
    if config.stages:
        check_stages(config, tasks, folder, promised)
    elif not promised:
        _first_weights(config, folder)
    return config, tasks
