"""`train`: checks a config, claims its folder, and hands over to the trainer."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lzero_marl import runs, user_code
from lzero_marl.catalog import Source, load_config
from lzero_marl.config import Config
from lzero_marl.config_files import merged
from lzero_marl.data.folders import load_episodes, require_parts
from lzero_marl.entry.stages import check_stages, run_stages
from lzero_marl.errors import UserError, require_extra
from lzero_marl.fitting import spec_for
from lzero_marl.mcts.tree import check_size
from lzero_marl.tasks import check_engines, find_task


def train(
    config: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    max_env_step: int | None = None,
    max_train_iter: int | None = None,
    init: str | os.PathLike[str] | None = None,
    stages: str | Sequence[str] | None = None,
    note: str | None = None,
    tags: Sequence[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Trains, or resumes the same run in `out`, and returns the run folder.

    `config` is a zoo name, a Python or YAML file, a dict, `(main_config, create_config)`, or a function that makes a
    PettingZoo `ParallelEnv`. `settings` changes keys, as in `{"policy.search.num_simulations": 16}`. Ctrl-C saves and
    raises KeyboardInterrupt.
    """
    flags: dict[str, Any] = {
        "seed": seed,
        "max_env_step": max_env_step,
        "max_train_iter": max_train_iter,
        "run.note": note,
    }
    flags |= {"run.tags": tags, "run.init": None if init is None else os.fspath(init)}
    flags["stages"] = (
        [name.strip().replace("-", "_") for name in stages.split(",")] if isinstance(stages, str) else stages
    )
    chosen = load_config(config, merged(settings or {}, {k: v for k, v in flags.items() if v is not None}))
    folder = Path(f"{chosen.exp_name}_seed{chosen.seed}" if out is None else out).expanduser()
    chosen = checked(chosen, folder)
    if chosen.stages:
        with runs.claim(folder, chosen, outer=True):
            run_stages(chosen, folder, _train_one)
    else:
        fresh = chosen.run.init is not None and not (folder / "ckpt" / runs.LATEST).exists()
        _train_one(chosen, folder, runs.find_checkpoint(chosen.run.init or "") if fresh else None)
    return folder


def checked(config: Config, folder: Path, promised: bool = False) -> Config:
    """Refuses what could not train in `folder`, and writes nothing. Returns the config with the run's notes and tags.

    If `promised`, the checkpoint and the data that it starts from are still to be made.
    """
    spec_for(config)
    _check_search_size(config)
    if config.env.n_evaluator_episode or not config.stages:
        check_engines(config.env.tasks + config.env.eval_tasks, config.env.manager.type)
    if config.policy.model.encoder:
        user_code.resolve(config.policy.model.encoder, "policy.model.encoder")
    if config.run.collectors or config.run.reanalysers:
        require_extra("ray", "run.collectors or run.reanalysers", "ray")
    if saved := runs.saved_config(folder):
        runs.check_same_run(folder, saved, config, outer=bool(config.stages))
        tags = list(dict.fromkeys(saved.run.tags + config.run.tags))
        start = config.run.init if config.stages else saved.run.init
        config = replace(config, run=replace(config.run, init=start, note=config.run.note or saved.run.note, tags=tags))
    if config.stages:
        check_stages(config, folder, promised)
    elif config.run.init is not None and not promised and not (folder / "ckpt" / runs.LATEST).exists():
        runs.find_checkpoint(config.run.init)
    return config


def _train_one(config: Config, folder: Path, source: Path | None) -> None:
    """Resumes the run in `folder`, or starts it from the checkpoint `source`."""
    latest = folder / "ckpt" / runs.LATEST
    if not latest.exists() and any(latest.parent.glob("*.pth.tar")):
        raise UserError(
            f"{latest} is missing, so the run cannot resume. Train into another --out with --init {folder}."
        )
    tasks = map(find_task, config.env.tasks if config.from_data else [])
    data = {
        task.name: load_episodes(require_parts(config.data, task), task, config.data.max_episodes) for task in tasks
    }

    from lzero_marl import checkpoint

    checkpoint.device_for(config.policy)
    model = None
    if source and not latest.exists():
        start = checkpoint.load(source)
        model = start.model(config.policy, spec_for(config, start.spec), config.seed)
    with runs.claim(folder, config):
        resumed = checkpoint.load(latest) if latest.exists() else None
        if resumed:
            runs.check_same_run(folder, resumed.config, config)
            if "training" not in resumed.state:
                raise UserError(f"{latest} holds no training state to resume. Train into another --out with --init.")
            model = resumed.model(config.policy)

        from lzero_marl.entry.trainer import run_training

        run_training(config, folder, model, resumed, data)


def _check_search_size(config: Config) -> None:
    env, learn = config.env, config.policy.learn
    tasks = [find_task(name) for name in env.tasks + env.eval_tasks]
    acting = max(env.collector_env_num, env.evaluator_env_num) * max(task.num_agents for task in tasks)
    searched = learn.td_steps + 1 if learn.bootstrap == "search" else min(learn.reanalyse_steps, learn.td_steps + 1)
    roots = max(acting, learn.batch_size * searched)
    search = config.policy.search
    actions = search.drawn_actions if config.policy.sampled else max(task.num_actions for task in tasks)
    check_size(roots, search.num_simulations, actions)
