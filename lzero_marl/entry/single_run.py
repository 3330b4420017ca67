"""One run in one folder: its checks, and what it starts from. A stage is one, and so is the training in `collect`."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

from lzero_marl import runs
from lzero_marl.config import Config
from lzero_marl.config.derived import OF_THE_WEIGHTS, filled, following
from lzero_marl.config.parsing import parse
from lzero_marl.data.folders import find_parts, require_parts
from lzero_marl.data.reading import load_episodes, provenance
from lzero_marl.entry.sizes import check_training_size
from lzero_marl.errors import UserError, require_extra
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.migrations.rows import reading_of
from lzero_marl.runs.identities import check_same_code, named_as_saved
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import Task, TaskSet
from lzero_marl.tasks.adapters.libraries import is_library_id
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.deriving import derived
from lzero_marl.tasks.registry import is_own_code
from lzero_marl.utils import user_code

BEGUN_OTHERWISE = "It was begun by an earlier learner, with other settings."


def named_as_in(folder: Path, config: Config) -> Config:
    """The config with one name for each of the user's functions, which is that of any run that `folder` holds."""
    saved, values = runs.saved_config(folder), asdict(config)
    named = named_as_saved(values, asdict(saved) if saved else {}, folder)
    return config if named == values else parse(named)


def continued(config: Config, folder: Path) -> Config:
    """The config with the names, the note and the tags of the run that `folder` holds. Another run is refused."""
    if not (saved := runs.saved_config(folder, config)):
        return config
    config = following(named_as_in(folder, config), saved)
    runs.check_same_run(folder, saved, config, outer=bool(config.stages))
    check_same_code(asdict(config), folder)
    tags = list(dict.fromkeys(saved.run.tags + config.run.tags))
    start = config.run.init if config.stages else saved.run.init
    note, method = config.run.note or saved.run.note, config.run.method or saved.run.method
    if saved != runs.saved_config(folder) and BEGUN_OTHERWISE not in note:
        note = f"{note} {BEGUN_OTHERWISE}".lstrip()
    return replace(config, run=replace(config.run, init=start, note=note, method=method, tags=tags))


def started(config: Config) -> Config:
    """A new run's config. If it starts from weights, a task that has a w there has the name that it has there."""
    if config.run.init is None:
        return config

    from lzero_marl.model import checkpoint

    source = checkpoint.load(runs.find_checkpoint(config.run.init))
    if source.spec.task_weights:
        config = parse(named_as_saved(asdict(config), asdict(source.config), source.path.parent.parent))
    config = following(config, source.config, OF_THE_WEIGHTS)
    return replace(config, env=replace(config.env, layouts=source.config.env.layouts))


def with_layouts_of(folder: Path, config: Config) -> Config:
    """The config that reads observations as the model in `folder` does."""
    latest = next(iter(sorted(folder.glob(f"*/ckpt/{runs.LATEST}"))), folder / "ckpt" / runs.LATEST)
    is_own = any(is_own_code(name) or is_library_id(name) for name in config.env.tasks)
    if not latest.exists() or not (is_own or config.env.frames is None):
        return config

    from lzero_marl.model import checkpoint

    saved = checkpoint.load(latest).config
    return following(replace(config, env=replace(config.env, layouts=saved.env.layouts)), saved, ["env.frames"])


def completed(config: Config) -> tuple[Config, TaskSet]:
    """The config with what follows from its tasks, and those, once it is known that they, its code and its sizes can
    train."""
    tasks = TaskSet(config.env)
    if (asked := _as_the_data_reads(config, tasks.trained[0])) != config:
        config, tasks = asked, TaskSet(asked.env)
    config = derived(config, tasks)
    tasks = tasks.under(config.env)
    check_training_size(config, tasks.trained, tasks.unseen, config.env.frames)
    if config.env.n_evaluator_episode or not config.stages:
        tasks.check_engines(tasks.trained + tasks.unseen)
    if config.policy.model.encoder:
        user_code.resolve_function(config.policy.model.encoder, "policy.model.encoder")
    if config.run.collectors or config.run.reanalysers:
        require_extra("ray", "run.collectors or run.reanalysers", "ray")

    from lzero_marl.learner.regimes import regime_for

    regime_for(config).spec(tasks)
    return config, tasks


def _as_the_data_reads(config: Config, task: Task) -> Config:
    """A dataset of ours holds rows and choices, so a run that learns from one must make them in the same way."""
    if not (isinstance(task, OwnTask) and {"pretrain", "offline"} & set(config.stages)):
        return config
    parts = find_parts(config.data, task)
    if not parts or "family" not in (recorded := provenance(parts[0])):
        return config
    reading = reading_of(recorded, task)
    layouts = config.env.layouts or reading.get("env.layouts", [])
    return filled(replace(config, env=replace(config.env, layouts=layouts)), reading)


def train_one(
    config: Config,
    tasks: TaskSet,
    folder: Path,
    source: Path | None,
    callbacks: Callbacks,
    rehearsed: TaskSet | None = None,
) -> None:
    """Resumes the run in `folder`, or starts it from the checkpoint `source`. It rehearses those tasks' datasets."""
    latest = folder / "ckpt" / runs.LATEST
    if not latest.exists() and any(latest.parent.glob("*.pth.tar")):
        raise UserError(
            f"{latest} is missing, so the run cannot resume. Train into another --out with --init {folder}."
        )
    if not latest.exists() and (folder / "metrics.jsonl").exists() and read_metrics(folder / "metrics.jsonl"):
        raise UserError(
            f"{folder} has lost its checkpoints, and a new run would erase its metrics. Choose another --out."
        )
    rehearsed = rehearsed and _with_data(config, rehearsed)
    recorded = tasks.trained if config.from_data else rehearsed.trained if rehearsed else []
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
        resumed = checkpoint.load(latest, config) if latest.exists() else None
        if resumed:
            runs.check_same_run(folder, resumed.config, config)
            if (name := resumed.state["algorithm"]) != algorithm.name:
                raise UserError(
                    f"{folder} holds a run of the algorithm '{name}', not '{algorithm.name}'. Choose another --out."
                )
            if "training" not in resumed.state:
                raise UserError(f"{latest} holds no training state to resume. Train into another --out with --init.")
            model = resumed.model(algorithm.model, config.policy)

        from lzero_marl.worker.trainer import Start, run_training

        run_training(config, tasks, folder, Start(model, resumed, data, rehearsed), callbacks)


def _with_data(config: Config, tasks: TaskSet) -> TaskSet | None:
    """Those that can be rehearsed."""
    found = []
    for name in tasks.env.tasks:
        has_quality = isinstance(config.data.quality, str) or name in config.data.quality or name in config.data.paths
        if has_quality and find_parts(config.data, tasks[name]):
            found.append(name)
        elif name not in config.env.tasks:
            print(f"There is no data of {name} to rehearse, so fine-tuning may forget it.", file=sys.stderr)
    return TaskSet(replace(tasks.env, tasks=found)) if found else None
