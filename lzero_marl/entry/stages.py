"""A run of several stages. Each is an ordinary run folder inside it, and starts from the one before."""

import sys
from dataclasses import asdict, replace
from pathlib import Path

from tabulate import tabulate

from lzero_marl import runs
from lzero_marl.config import STAGES, Config, DataConfig, Stage
from lzero_marl.config.parsing import own_code
from lzero_marl.config.stages import WITH_WEIGHTS, ordered, stage_config, stage_init
from lzero_marl.data.folders import find_parts, quality_of, require_parts, task_folder
from lzero_marl.data.reading import data_info
from lzero_marl.entry import lineage, links
from lzero_marl.entry.adapting import adapt_tasks
from lzero_marl.entry.collecting import collect
from lzero_marl.entry.single_run import train_one
from lzero_marl.errors import UserError, suggest
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.runs.metrics import read_metrics, write_metrics
from lzero_marl.runs.scores import cut_note, read_scores
from lzero_marl.tasks import Task, TaskSet


def check_stages(config: Config, tasks: TaskSet, folder: Path, promised: bool = False) -> None:
    """Finds what the stages will need, before the first one starts. An earlier run may have `promised` its inputs."""
    stages = ordered(config)
    first = next((stage for stage in stages if stage != "collect"), None)
    if first and not promised and _source(config, folder, first) is None and first in ("zero_shot", "adapt"):
        raise UserError(f"The {first} stage needs a checkpoint: give --init, or run an earlier stage first.")
    if "pretrain" in stages and not config.policy.successor_features:
        raise UserError(f"The pretrain stage learns successor features, which {config.policy.type} does not use.")
    for stage in set(stages) & {"pretrain", "offline", "online"}:
        if saved := runs.saved_config(folder / stage, own := stage_config(config, stage)):
            runs.check_same_run(folder / stage, saved, own)
    for name in config.online.tasks + config.adapt.tasks:
        tasks[name]  # refuses an unknown one
    known = [*config.env.tasks, *config.env.eval_tasks, *config.online.tasks, *config.adapt.tasks]
    for name in config.data.paths.keys() - known:
        raise UserError(f"data.paths names {name}, which is no task of this run. {suggest(name, known)}")
    if {"collect", "pretrain", "offline"} & set(stages):
        for task in tasks.trained:
            (find_parts if "collect" in stages or promised else require_parts)(config.data, task)


def run_stages(config: Config, folder: Path, callbacks: Callbacks) -> None:
    runs.write_config(folder, _as_used(config, folder))
    links.remove_copies(folder)
    lineage.note_missing_sources(folder)
    lineage.set_aside_stale(folder)
    links.link_last_stage(folder)
    for stage in ordered(config):
        print(f"\n== {stage} ==", file=sys.stderr)
        if stage == "collect":
            _collect_missing(config)
        else:
            _run_stage(config, folder, stage, callbacks)
            lineage.set_aside_stale(folder, after=stage)
        _publish(folder)
        if callbacks.stopped:
            break
    _show_every_stage(folder)


def _run_stage(config: Config, folder: Path, stage: Stage, callbacks: Callbacks) -> None:
    source, inside = _source(config, folder, stage), folder / stage
    lineage.note_source(folder, stage, None if stage_init(config, stage) else lineage.earlier_stage(folder, stage))
    if stage == "zero_shot":
        assert source is not None
        if rows := _score(config, source, inside):
            write_metrics(inside / "metrics.jsonl", rows)
    elif stage == "adapt":
        assert source is not None
        _adapt(config, source, inside)
    else:
        own = stage_config(config, stage)
        rehearsed = TaskSet(config.env) if stage == "online" and config.online.rehearsal_weight else None
        train_one(own, TaskSet(own.env), inside, source, callbacks, rehearsed)


def _as_used(config: Config, folder: Path) -> Config:
    """With the stages that earlier commands ran, and the settings that they ran with."""
    if (saved := runs.saved_config(folder)) is None:
        return config
    earlier = [stage for stage in ordered(saved) if stage == "collect" or (folder / stage).is_dir()]
    stages = [stage for stage in STAGES if stage in earlier + config.stages]
    kept = [stage for stage in WITH_WEIGHTS if stage in earlier and stage not in config.stages]
    sections = {stage: getattr(saved, stage) for stage in kept}
    run = replace(config.run, init=config.run.init or saved.run.init)
    return replace(config, stages=stages, run=run, **sections)


def _source(config: Config, folder: Path, stage: Stage) -> Path | None:
    """What a stage starts from, unless it resumes: --init, or else the last earlier stage's result."""
    if stage != "adapt" and (folder / stage / "ckpt" / runs.LATEST).exists():
        return None
    if (init := stage_init(config, stage)) is not None:
        return runs.find_checkpoint(init)
    earlier = lineage.earlier_stage(folder, stage)
    return None if earlier is None else lineage.result_of(folder, earlier)


def _collect_missing(config: Config) -> None:
    """Runs that share the data take turns, so it is recorded once. It does not depend on their seeds."""
    data = config.data
    learn = replace(config.policy.learn, loss_weights={})  # the data is the same whatever algorithm learns from it
    tasks = TaskSet(config.env).trained
    needs_sampling = tasks[0].action_parts > 1 and data.policy == DataConfig.policy
    kind = "ma_sampled_efficientzero" if needs_sampling else data.policy
    policy = replace(config.policy, type=kind, algorithm=None, options={}, learn=learn)
    teacher = asdict(replace(config, policy=policy, max_seconds=None))
    for name, task in zip(config.env.tasks, tasks, strict=True):
        quality = quality_of(data, task)
        root = Path(data.root).expanduser()
        unfinished = root / ".collect" / task_folder(root, task).name / f"{quality}.unfinished"
        if find_parts(data, task) and not unfinished.exists():  # no lock, since the data may be read-only
            _warn_of_another_size(data, task)
            continue
        with runs.locked(unfinished.with_suffix(""), wait=True):
            if unfinished.exists() or not find_parts(data, task):
                unfinished.touch()
                source, settings = ("random", {"env": teacher["env"]}) if quality == "random" else (teacher, {})
                collect(source, name, quality, data.episodes, out=data.root, settings=settings)
                unfinished.unlink()


def _warn_of_another_size(data: DataConfig, task: Task) -> None:
    """Nothing is added, since other runs may depend on the data as it is."""
    if (found := sum(data_info(part)["episodes"] for part in find_parts(data, task))) != data.episodes:
        print(
            f"{task.name} has {found:,} episodes already, which are used in place of data.episodes={data.episodes:,}. "
            "Choose another data.root to record anew, or set data.max_episodes to use fewer.",
            file=sys.stderr,
        )


def _adapt(config: Config, source: Path, folder: Path) -> None:
    """It is not done twice, since another CPU would fit another w, and the next stage would start again."""
    tasks = config.adapt.tasks or config.online.tasks or config.env.eval_tasks or config.env.tasks
    saved = runs.saved_config(folder) if (folder / "ckpt" / runs.BEST).exists() else None
    if saved is None or (saved.adapt, saved.env.tasks) != (config.adapt, tasks) or stage_init(config, "adapt"):
        settings = {"seed": config.seed, "stages": ["adapt"], "adapt": asdict(config.adapt)} | own_code(config)
        adapt_tasks(source, dict.fromkeys(tasks), folder, settings, may_keep_w=True)
    if config.policy.eval.final_episodes:
        _score(config, folder / "ckpt" / runs.BEST, folder)


def _score(config: Config, checkpoint: Path, folder: Path) -> list[dict[str, object]]:
    """On every task that any stage names."""
    if not config.env.n_evaluator_episode:
        return []
    from lzero_marl.play.episodes import evaluating
    from lzero_marl.play.summary import score_and_show

    named = dict.fromkeys(config.env.eval_tasks + config.adapt.tasks + config.online.tasks)
    config = replace(config, env=replace(config.env, eval_tasks=[n for n in named if n not in config.env.tasks]))
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        return score_and_show(config, tasks, checkpoint, folder, envs)


def _show_every_stage(folder: Path) -> None:
    by_stage = {stage: scores.tasks for stage in STAGES if (scores := read_scores(folder / stage))}
    if len(by_stage) > 1:
        tasks = dict.fromkeys(task for scores in by_stage.values() for task in scores)
        rows = [
            [task, *(scores[task].means["return_mean"] if task in scores else None for scores in by_stage.values())]
            for task in tasks
        ]
        print(f"\nMean return after each stage:\n\n{tabulate(rows, ['task', *by_stage], floatfmt='.3f')}")
        for stage, by_task in by_stage.items():
            for task, own in by_task.items():
                if note := cut_note(own.means):
                    print(f"{task}, {stage}: {note}.")


def _publish(folder: Path) -> None:
    """Gives the outer folder every stage's metrics, and links to the last checkpoints, curves and replay."""
    files = {stage: folder / stage / "metrics.jsonl" for stage in STAGES}
    rows = [row | {"stage": stage} for stage, file in files.items() if file.exists() for row in read_metrics(file)]
    write_metrics(folder / "metrics.jsonl", rows)
    links.link_last_stage(folder)
