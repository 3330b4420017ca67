"""A run of several stages. Each is an ordinary run folder inside it, and starts from the one before."""

import sys
from dataclasses import asdict, fields, replace
from pathlib import Path

from lzero_marl import runs
from lzero_marl.config import STAGES, Config, DataConfig, LearnConfig, Stage
from lzero_marl.config.parsing import own_code
from lzero_marl.data.folders import find_parts, quality_of, require_parts
from lzero_marl.entry.adapting import adapt_tasks
from lzero_marl.entry.collecting import collect
from lzero_marl.entry.single_run import train_one
from lzero_marl.errors import UserError
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.runs.metrics import read_metrics, write_metrics
from lzero_marl.tasks import TaskSet


def stage_config(config: Config, stage: Stage) -> Config:
    """The config of one stage. Its own keys take the place of those of the same name in `policy.learn`."""
    own, policy, env = asdict(getattr(config, stage)), config.policy, config.env
    learn = replace(policy.learn, **{spec.name: own[spec.name] for spec in fields(LearnConfig) if spec.name in own})
    policy, budget = replace(policy, learn=learn), config.max_train_iter
    if stage == "online":
        tasks = config.online.tasks or env.tasks
        env = replace(
            env, tasks=tasks, judged_tasks=[], eval_tasks=[task for task in env.eval_tasks if task not in tasks]
        )
        collecting = replace(
            policy.collect, warmup_episodes=0, epsilon_start=own["epsilon"], epsilon_end=own["epsilon"]
        )
        policy = replace(policy, collect=collecting, eval=replace(policy.eval, eval_freq=own["eval_freq"]))
    else:
        budget = min(own["max_train_iter"], budget or own["max_train_iter"])
        env = replace(env, n_evaluator_episode=0) if stage == "pretrain" else env
        if "zero_shot" in config.stages:  # which prints the table
            policy = replace(policy, eval=replace(policy.eval, final_episodes=0))
    run = replace(config.run, init=_init(config, stage))
    return replace(config, stages=[stage], max_train_iter=budget, env=env, policy=policy, run=run)


def check_stages(config: Config, tasks: TaskSet, folder: Path, promised: bool = False) -> None:
    """Finds what the stages will need, before the first one starts. An earlier run may have `promised` its inputs."""
    stages = ordered(config)
    first = next((stage for stage in stages if stage != "collect"), None)
    if first and not promised and _source(config, folder, first) is None and first in ("zero_shot", "adapt"):
        raise UserError(f"The {first} stage needs a checkpoint: give --init, or run an earlier stage first.")
    if "pretrain" in stages and not config.policy.successor_features:
        raise UserError(f"The pretrain stage learns successor features, which {config.policy.type} does not use.")
    for stage in set(stages) & {"pretrain", "offline", "online"}:
        if saved := runs.saved_config(folder / stage):
            runs.check_same_run(folder / stage, saved, stage_config(config, stage))
    for name in config.online.tasks + config.adapt.tasks:
        tasks[name]  # refuses an unknown one
    if {"collect", "pretrain", "offline"} & set(stages):
        for task in tasks.trained:
            (find_parts if "collect" in stages or promised else require_parts)(config.data, task)


def ordered(config: Config) -> list[Stage]:
    return [stage for stage in STAGES if stage in config.stages]


def run_stages(config: Config, folder: Path, callbacks: Callbacks) -> None:
    runs.write_config(folder, config)
    for stage in ordered(config):
        print(f"\n== {stage} ==", file=sys.stderr)
        source, inside = _source(config, folder, stage), folder / stage
        if stage == "collect":
            _collect_missing(config)
        elif stage == "zero_shot":
            assert source is not None
            _zero_shot(config, source, inside)
        elif stage == "adapt":
            assert source is not None
            tasks = config.adapt.tasks or config.online.tasks or config.env.eval_tasks or config.env.tasks
            settings = {"seed": config.seed, "stages": [stage], "adapt": asdict(config.adapt)} | own_code(config)
            adapt_tasks(source, dict.fromkeys(tasks), inside, settings)
        else:
            own = stage_config(config, stage)
            train_one(own, TaskSet(own.env), inside, source, callbacks)
        _publish(folder)
        if callbacks.stopped:
            break


def _init(config: Config, stage: Stage) -> str | None:
    """--init is for the stages of this command up to the first that leaves a checkpoint."""
    earlier = set(STAGES[: STAGES.index(stage)]) & set(config.stages) & set(runs.WITH_WEIGHTS)
    return None if earlier else config.run.init


def _source(config: Config, folder: Path, stage: Stage) -> Path | None:
    """What a stage starts from, unless it resumes: --init, or else the last earlier stage's result."""
    if stage != "adapt" and (folder / stage / "ckpt" / runs.LATEST).exists():
        return None
    if (init := _init(config, stage)) is not None:
        return runs.find_checkpoint(init)
    results = [folder / name / "ckpt" / runs.BEST for name in reversed(STAGES[: STAGES.index(stage)])]
    return next((path for path in results if path.exists()), None)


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
        unfinished = Path(data.root).expanduser() / ".collect" / task.folder / f"{quality}.unfinished"
        if find_parts(data, task) and not unfinished.exists():  # no lock, since the data may be read-only
            continue
        with runs.locked(unfinished.with_suffix(""), wait=True):
            if unfinished.exists() or not find_parts(data, task):
                unfinished.touch()
                source, settings = ("random", {"env": teacher["env"]}) if quality == "random" else (teacher, {})
                collect(source, name, quality, data.episodes, out=data.root, settings=settings)
                unfinished.unlink()


def _zero_shot(config: Config, source: Path, folder: Path) -> None:
    if not config.env.n_evaluator_episode:
        return
    from lzero_marl.envs.managers import environments
    from lzero_marl.worker.summary import score_and_show

    tasks = TaskSet(config.env)
    with environments(config, tasks, "eval") as env:
        rows = score_and_show(config, tasks, source, folder, env)
    write_metrics(folder / "metrics.jsonl", rows)


def _publish(folder: Path) -> None:
    """Gives the outer folder every stage's metrics, and links to the last checkpoints, curves and replay."""
    files = {stage: folder / stage / "metrics.jsonl" for stage in STAGES}
    rows = [row | {"stage": stage} for stage, file in files.items() if file.exists() for row in read_metrics(file)]
    write_metrics(folder / "metrics.jsonl", rows)
    for name in ("ckpt", "curves.png", "replay.gif", "tensorboard"):
        if last := next((stage for stage in reversed(STAGES) if (folder / stage / name).exists()), None):
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(Path(last, name))
