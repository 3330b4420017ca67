"""`collect`: records a dataset, a part at a time, and goes on where it stopped."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from lzero_marl import runs
from lzero_marl.buffer.record import Record, joined
from lzero_marl.config import Config, PolicyConfig, Quality
from lzero_marl.config.derived import following
from lzero_marl.config.files import merged
from lzero_marl.config.keys import leaves
from lzero_marl.config.parsing import own_code, parse, with_settings
from lzero_marl.data.folders import parts_under, stamp_folder, task_folder
from lzero_marl.data.reading import data_info
from lzero_marl.data.writing import write_part
from lzero_marl.entry.catalog import Source, load_config, names_config
from lzero_marl.entry.single_run import completed, continued, named_as_in, train_one, with_layouts_of
from lzero_marl.entry.sizes import check_episodes
from lzero_marl.errors import UserError, check_count, suggest
from lzero_marl.learner.callbacks import Callbacks
from lzero_marl.runs.players import is_run, player_name
from lzero_marl.runs.scores import simulator_note
from lzero_marl.tasks import Task, TaskSet
from lzero_marl.tasks.fitting import check_one_team, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code
from lzero_marl.utils.commands import command
from lzero_marl.utils.files import as_path, remove_partials
from lzero_marl.utils.scripts import Script
from lzero_marl.utils.seeds import stream

PART_EPISODES = 250


class Recorder(NamedTuple):
    """Where a dataset's parts go, and what each says of its origin."""

    folder: Path
    name: str  # of the task, as a config has it
    task: Task
    seed: int
    provenance: dict[str, Any]

    def write(self, total: int, make: Callable[[int, int], Record], **about: Any) -> None:
        """Adds parts until there are `total` episodes. `make(first, count)` gives the next ones."""
        parts = parts_under(self.folder)
        for lost in sorted({f"part_{k}.h5" for k in range(len(parts))} - {part.name for part in parts}):
            raise UserError(
                f"{self.folder / lost} is missing. Restore it, or move the later parts away to record them anew."
            )
        done, index = data_info(self.folder)["episodes"] if parts else 0, len(parts)
        while done < total:
            count = min(PART_EPISODES, total - done)
            write_part(self.folder / f"part_{index}.h5", self.task, make(done, count), self.provenance | about)
            done, index = done + count, index + 1

    def play(self, total: int, player: str, settings: Mapping[str, Any], **about: Any) -> None:
        from lzero_marl.agent.loading import load_planner
        from lzero_marl.agent.simulating.actor import actor_in
        from lzero_marl.play.episodes import evaluating, record
        from lzero_marl.play.players import Players

        if is_run(player):
            planner, config = load_planner(player, settings)
        else:
            planner, config = None, _config_of(player, self.name, settings)
            if config.policy.search.model == "simulator":
                raise UserError(f"Planning in the simulator needs a trained run, and {player} is not one.")
        players, config = Players(config), with_tasks(config, [self.name])
        with evaluating(config, TaskSet(config.env)) as envs:
            env = envs[self.task]
            team = players.open(player, env) if planner is None else actor_in(env, planner)
            team = players.beside_partners(team, env)
            if steps := config.policy.search.simulator_steps:
                about["search"] = simulator_note(steps)
                print(f"The recorded team is {about['search']}.", file=sys.stderr)
            self.write(total, lambda first, count: record(env, team, count, self.seed, first), **about)


@command
def collect(
    source: Source | Script,
    task: TaskName,
    quality: str,
    episodes: int,
    *,
    out: str | os.PathLike[str],
    until: float | None = None,
    max_env_step: int | None = None,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Path:
    """Records `episodes` of `task` under the dataset root `out`, and returns their folder.

    `source` is a player, or a config, which is first trained on the task until it scores `until`: a win rate
    where the task has one, else a return.
    """
    quality, root, settings = quality.replace("_", "-"), as_path(out, "folder of datasets"), merged({}, settings or {})
    if quality not in get_args(Quality):
        raise UserError(f"There is no quality '{quality}'. {suggest(quality, get_args(Quality))}")
    check_episodes(episodes)
    check_count("seed", seed, 0)
    if (source == "random") != (quality == "random"):
        raise UserError("The quality 'random' goes with the source 'random', and with no other.")
    trains = is_run(source) and names_config(source)  # type: ignore[arg-type]
    player = "" if trains else player_name(source)
    if not trains and (until is not None or max_env_step is not None or quality not in ("random", "medium", "expert")):
        raise UserError("--until, --max-env-step and the replay and mixed qualities need a config to train.")
    given = user_code.admit(task) if trains or not is_run(source) else _as_the_run_has_it(source, task, settings)
    opened = TaskSet(options := with_tasks(_config_of(source, given, settings), [given]).env)[given]
    check_one_team(opened)
    # Apart from the data, since other tools take every entry of a dataset's folders for data.
    home = task_folder(root, opened)
    workplace = root / ".collect" / home.name / quality
    config = _teacher(source, given, opened, quality, until, max_env_step, seed, settings) if trains else None
    kind, origin = (config.policy.type, _origin(config)) if config else _origin_of(player, settings)
    origin += json.dumps(options.partners, sort_keys=True) if options.partners else ""
    name = _name(kind, seed, origin)
    if config and not (workplace / name).exists():
        name = _begun(config, quality, workplace) or name
    provenance = {"quality": quality, "policy": kind, "seed": seed, "name": name}
    recorder = Recorder(home / quality / name, given, opened, seed, provenance)
    work = workplace / name
    with runs.locked(work):
        stamp_folder(home, opened)
        remove_partials(recorder.folder, "part_*.h5")
        if config is None:
            recorder.play(episodes, player, settings)
        else:
            _teach_and_record(recorder, config, work, episodes)
    info = data_info(recorder.folder)
    print(f"{recorder.folder}: {info['episodes']} episodes, mean return {info['return_mean']:.3f}")
    return recorder.folder


def _config_of(source: Any, task: str, settings: Mapping[str, Any]) -> Config:
    """The config whose `env` says how the user's own environment is seen."""
    if not is_run(source):
        return parse(with_settings({"env": {"tasks": [task]}}, settings))
    if names_config(source):
        return load_config(source, settings)

    from lzero_marl.agent.loading import load_config_of

    return load_config_of(source, settings)


def _as_the_run_has_it(run: Any, task: TaskName, settings: Mapping[str, Any]) -> str:
    from lzero_marl.agent.loading import given_tasks, load_config_of

    return given_tasks(run, load_config_of(run, settings), [task])[0]


def _name(kind: str, seed: int, origin: str) -> str:
    return f"{kind}_seed{seed}_{hashlib.sha256(origin.encode()).hexdigest()[:8]}"


def _origin(teacher: Config) -> str:
    """What it changes of the defaults, so that a new key renames no recording."""
    pairs = zip(leaves(teacher.policy), leaves(PolicyConfig()), strict=True)
    policy = {name: value for (name, _, value), (_, _, default) in pairs if value != default}
    return json.dumps([policy, teacher.env.tasks, teacher.env.stop_value], sort_keys=True)


def _origin_of(player: str, settings: Mapping[str, Any]) -> tuple[str, str]:
    """Its kind, and what tells it from others of that kind."""
    if isinstance(player, user_code.Code):
        return "script", player.marks().digest
    if not is_run(player):
        return player, player
    policy = json.dumps(user_code.admitted(settings).get("policy"), sort_keys=True)
    return "checkpoint", hashlib.sha256(runs.find_checkpoint(player).read_bytes()).hexdigest() + policy


def _begun(teacher: Config, quality: str, workplace: Path) -> str | None:
    """The name of a recording by this teacher that is there to go on with, under another spelling or an older name."""
    for file in sorted(workplace.glob("*/run/config.yaml")):
        saved, asked = runs.saved_config(file.parent, teacher), named_as_in(file.parent, teacher)
        asked = following(asked, saved) if saved else asked
        is_same = saved and (saved.policy, saved.env.tasks, saved.seed) == (asked.policy, asked.env.tasks, asked.seed)
        if saved and is_same and saved.env.stop_value in _goals(teacher, quality):
            return file.parents[1].name
    return None


def _goals(teacher: Config, quality: str) -> list[float]:
    """The scores at which it is recorded, in equal shares."""
    goal, data = teacher.env.stop_value, teacher.data
    assert goal is not None
    return [goal * data.medium_score / data.expert_score, goal] if quality == "medium-expert" else [goal]


def _teacher(
    source: Any,
    name: str,
    task: Task,
    quality: str,
    until: float | None,
    steps: int | None,
    seed: int,
    settings: dict[str, Any],
) -> Config:
    """The config that trains the recorded policy: online, on the task's own reward, and judged on that task alone.

    If the task is one of the config's, the others with the same reward train beside it. A team may never find a
    reward on a hard task alone that it learns at once beside an easy one.
    """
    given = load_config(source, settings)
    data, wanted = given.data, dict(zip(task.features, task.weights, strict=True))
    goal = until if until is not None else data.expert_score if "expert" in quality else data.medium_score
    tasks = TaskSet(given.env)
    alike = [other for other in given.env.tasks if tasks[other].reward_suffix == task.reward_suffix]
    env: dict[str, Any] = {
        "tasks": alike if name in alike else [name],
        "judged_tasks": [name],
        "eval_tasks": [],
    }
    env |= {"eval_rewards": [], "n_evaluator_episode": data.check_episodes}
    changes = {
        "seed": seed,
        "stages": [],
        "max_env_step": data.max_env_step if steps is None else steps,
        "max_train_iter": None,
        "env": env | {"stop_value": goal, "stop_on": "win_rate"},
        "policy.eval": {"eval_freq": data.check_iters, "final_episodes": 0},
        "policy.task_vectors": [wanted] if min(task.weights) >= 0 else None,
        "run": {"keep_episodes": quality.endswith("replay"), "checkpoint_iters": None, "init": None},
    }
    return load_config(asdict(given), changes)


def _teach_and_record(recorder: Recorder, config: Config, work: Path, episodes: int) -> None:
    from lzero_marl.model import checkpoint

    quality = recorder.provenance["quality"]
    goals = _goals(config, quality)
    for number, goal in enumerate(goals, 1):
        total = episodes * number // len(goals)
        if parts_under(recorder.folder) and data_info(recorder.folder)["episodes"] >= total:
            continue
        folder = work / "run"
        teacher = with_layouts_of(folder, continued(replace(config, env=replace(config.env, stop_value=goal)), folder))
        train_one(*completed(teacher), folder, None, Callbacks())
        latest = checkpoint.load(folder / "ckpt" / runs.LATEST).state
        reached = latest["training"]["evaluator"]["skill"] >= goal
        chosen = folder / "ckpt" / (runs.LATEST if reached else runs.BEST)
        score = latest["training"]["evaluator"]["skill"] if reached else checkpoint.load(chosen).state["skill"]
        if not reached:
            print(f"The step cap came before a score of {goal:g}. The best policy scored {score:.3g}.", file=sys.stderr)
        about = {"until": goal, "score": score, "env_step": latest["last_step"]}
        if quality.endswith("replay"):
            _write_replay(recorder, _kept(latest["training"]), total, about)
        else:
            recorder.play(total, str(chosen), {"policy.cuda": config.policy.cuda} | own_code(config), **about)


def _kept(training: Mapping[str, Any]) -> list[Record]:
    """The episodes that each member of the run kept."""
    stored = [member["collector"]["kept"] for member in training.get("members", [training])]
    return [Record({name: np.asarray(column) for name, column in each.items()}) for each in stored if each]


def _write_replay(recorder: Recorder, kept: list[Record], total: int, about: dict[str, Any]) -> None:
    """An even sample of the episodes that training saw."""
    if not kept:
        raise UserError("Training finished no episode before it stopped, so there is no replay set. Raise --until.")
    seen = joined(kept)
    order = stream("recording", recorder.seed).permutation(len(seen.starts))
    if len(order) < total:
        print(f"Training saw only {len(order)} episodes, so the set has no more.", file=sys.stderr)
    recorder.write(min(total, len(order)), lambda first, count: seen.pick(order[first : first + count]), **about)
