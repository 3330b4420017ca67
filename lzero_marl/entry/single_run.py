"""One run in one folder: its checks, and what it starts from. A stage is one, and so is the training in `collect`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from lzero_marl import runs
from lzero_marl.config import Config, released
from lzero_marl.config.parsing import parse, with_units
from lzero_marl.data.folders import load_episodes, require_parts
from lzero_marl.errors import UserError, require_extra
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.mcts.tree import check_size
from lzero_marl.tasks import Task, TaskSet
from lzero_marl.utils import user_code


def continued(config: Config, folder: Path) -> Config:
    """The config with the names, the note and the tags of the run that `folder` holds. Another run is refused."""
    if not (saved := runs.saved_config(folder)):
        return config
    config = parse(user_code.named_as_saved(asdict(config), asdict(saved), folder))
    if config.env.standardise is None:
        config = replace(config, env=replace(config.env, standardise=saved.env.standardise))
    kept, config = released.kept_settings(config, saved), released.as_started(config, saved)
    runs.check_same_run(folder, saved, config, outer=bool(config.stages))
    if kept:
        listed = ", ".join(f"{name}={value}" for name, value in kept.items())
        print(f"{folder} keeps the settings that it was started with: {listed}.", file=sys.stderr)
    tags = list(dict.fromkeys(saved.run.tags + config.run.tags))
    start = config.run.init if config.stages else saved.run.init
    return replace(config, run=replace(config.run, init=start, note=config.run.note or saved.run.note, tags=tags))


def started(config: Config) -> Config:
    """A new run's config, with `env.standardise` decided: as for the weights that it starts from, if there are any."""
    if config.env.standardise is not None or config.run.init is None:
        return with_units(config)

    from lzero_marl.model import checkpoint

    standardise = checkpoint.load(runs.find_checkpoint(config.run.init)).spec.standardised
    return replace(config, env=replace(config.env, standardise=standardise))


def checked_tasks(config: Config) -> TaskSet:
    """The config's tasks, once it is known that they, its code and its sizes can train."""
    tasks = TaskSet(config.env)
    _check_search_size(config, tasks.trained + tasks.unseen)
    if config.env.n_evaluator_episode or not config.stages:
        tasks.check_engines(tasks.trained + tasks.unseen)
    if config.policy.model.encoder:
        user_code.resolve_function(config.policy.model.encoder, "policy.model.encoder")
    if config.run.collectors or config.run.reanalysers:
        require_extra("ray", "run.collectors or run.reanalysers", "ray")

    from lzero_marl.learner.regimes import regime_for

    regime_for(config).spec(tasks)
    return tasks


def train_one(config: Config, tasks: TaskSet, folder: Path, source: Path | None, callbacks: Callbacks) -> None:
    """Resumes the run in `folder`, or starts it from the checkpoint `source`."""
    latest = folder / "ckpt" / runs.LATEST
    if not latest.exists() and any(latest.parent.glob("*.pth.tar")):
        raise UserError(
            f"{latest} is missing, so the run cannot resume. Train into another --out with --init {folder}."
        )
    recorded = tasks.trained if config.from_data else []
    data = {
        task.name: load_episodes(require_parts(config.data, task), task, config.data.max_episodes) for task in recorded
    }

    from lzero_marl.learner.regimes import regime_for
    from lzero_marl.model import checkpoint

    checkpoint.device_for(config.policy)
    regime, model = regime_for(config), None
    algorithm = regime.algorithm
    if source and not latest.exists():
        start = checkpoint.load(source)
        model = start.model(algorithm.model, config.policy, regime.spec(tasks, start.spec), config.seed)
    with runs.claim(folder, config):
        resumed = checkpoint.load(latest) if latest.exists() else None
        if resumed:
            runs.check_same_run(folder, resumed.config, config)
            if (name := resumed.state.get("algorithm", config.policy.type)) != algorithm.name:
                raise UserError(
                    f"{folder} holds a run of the algorithm '{name}', not '{algorithm.name}'. Choose another --out."
                )
            if "training" not in resumed.state:
                raise UserError(f"{latest} holds no training state to resume. Train into another --out with --init.")
            model = resumed.model(algorithm.model, config.policy)

        from lzero_marl.worker.trainer import Start, run_training

        run_training(config, tasks, folder, Start(model, resumed, data), callbacks)


def _check_search_size(config: Config, tasks: Sequence[Task]) -> None:
    env, learn = config.env, config.policy.learn
    acting = max(env.collector_env_num, env.evaluator_env_num) * max(task.num_agents for task in tasks)
    searched = learn.td_steps + 1 if learn.bootstrap == "search" else min(learn.reanalyse_steps, learn.td_steps + 1)
    members = max(task.num_agents for task in tasks) if learn.batch_size is None else 1
    roots = max(acting, config.policy.batch_count * members * searched)
    search = config.policy.search
    actions = search.drawn_actions if config.policy.sampled else max(task.num_actions for task in tasks)
    check_size(roots, search.num_simulations, actions)
