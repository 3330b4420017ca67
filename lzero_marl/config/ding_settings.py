"""Reading DI-engine's pair of configs. Each setting of its own is honoured, refused or warned of, by name."""

import os
import warnings
from collections.abc import Mapping
from math import inf
from typing import Any

from lzero_marl.config.files import merged
from lzero_marl.errors import UserError

OURS = "lzero_marl_team"  # the registered name of the env, the collector, the evaluator and the buffer
SAVE_HOOKS = {
    name: {"type": "lzero_marl_save", "name": name, "position": name.removeprefix("save_ckpt_")}
    for name in ("save_ckpt_after_iter", "save_ckpt_after_run")
}
NEVER = (inf, 1e10)  # as a stop value: ours, and DI-engine's
HOOKS, EVALUATOR = "policy.learn.learner.hook", "policy.eval.evaluator"
# Where each part of `create_config` goes in `main_config`.
PARTS = {
    "env": "env",
    "env_manager": "env.manager",
    "policy": "policy",
    "learner": "policy.learn.learner",
    "collector": "policy.collect.collector",
    "evaluator": EVALUATOR,
    "replay_buffer": "policy.other.replay_buffer",
}
# Its key, ours that takes the value, and the values that ask for nothing.
HONOURED: list[tuple[str, str, tuple[Any, ...]]] = [
    (f"{HOOKS}.load_ckpt_before_run", "run.init", ("",)),
    ("policy.learn.learner.load_path", "run.init", ("",)),
    ("policy.load_path", "run.init", ("",)),
    (f"{HOOKS}.log_show_after_iter", "run.log_iters", ()),
    (f"{HOOKS}.save_ckpt_after_iter", "run.checkpoint_iters", ()),
    (f"{EVALUATOR}.eval_freq", "policy.eval.eval_freq", ()),
    (f"{EVALUATOR}.stop_value", "env.stop_value", NEVER),
    (f"{EVALUATOR}.n_episode", "env.n_evaluator_episode", ()),
    ("policy.collect.collector.n_sample", "policy.collect.n_sample", ()),
]
# What `compile_config` fills in, where the user has said nothing.
COMPILED = {
    f"{HOOKS}.log_show_after_iter": 100,
    f"{HOOKS}.save_ckpt_after_iter": 10_000,
    f"{EVALUATOR}.eval_freq": 1000,
}
COPIES = (f"{EVALUATOR}.stop_value", f"{EVALUATOR}.n_episode")  # which it makes of the keys in `env`
# Settings that change nothing here, with the values that ask for what happens anyway.
IDLE: dict[str, tuple[Any, ...]] = {
    "policy.multi_gpu": (False,),
    "policy.bp_update_sync": (True,),
    "policy.traj_len_inf": (False,),
    "policy.learn.learner.train_iterations": (10**9,),
    "policy.learn.learner.dataloader.num_workers": (0,),
    "policy.learn.learner.log_policy": (False, True),
    f"{HOOKS}.save_ckpt_after_run": (True,),
    f"{EVALUATOR}.render.render_freq": (-1,),
    f"{EVALUATOR}.render.mode": ("train_iter",),
    "env.manager.auto_reset": (False, True),
    "env.manager.shared_memory": (False,),
    "env.manager.episode_num": (inf,),
    "env.manager.wait_num": (inf,),
    "env.manager.step_wait_timeout": (),
    "env.manager.copy_on_get": (True,),
    "env.manager.context": ("fork",),
    "env.manager.reset_inplace": (False,),
}
SECTIONS = ("policy.learn.learner", "policy.collect.collector", EVALUATOR, "policy.other.commander")  # wholly its own


def from_ding(
    main: Mapping[str, Any], create: Mapping[str, Any] | None = None, *, in_pipeline: bool = False
) -> dict[str, Any]:
    """The values of a typed config, from a `main_config`, compiled or not, and its `create_config`.

    `in_pipeline`, DI-engine's own entry point is running, which sees to its learner, its manager and `on_policy`.
    """
    if not isinstance(main, Mapping) or not isinstance(create, Mapping | None):
        raise UserError("main_config and create_config must be dicts.")
    values = merged(_created(create or {}), main)  # as in DI-engine, main_config has the last word
    compiled = _get(values, f"{EVALUATOR}.cfg_type") is not None
    _check_types(values, in_pipeline)
    for name, hook in SAVE_HOOKS.items():
        if _get(values, f"{HOOKS}.{name}") == hook:
            _pop(values, f"{HOOKS}.{name}")
    if _get(values, "env.stop_value") in NEVER:
        values["env"]["stop_value"] = None
    values = _honoured(values, compiled)
    ignored = _take_the_rest(values, in_pipeline)
    for name, value in ignored.items():
        if not in_pipeline or name.startswith(("policy.collect.", "policy.eval.", "policy.multi_gpu")):
            advice = " Pass callbacks= to train." if name.startswith(HOOKS) else ""
            warnings.warn(f"lzero-marl does not use DI-engine's {name}={value!r}.{advice}", stacklevel=2)
    if isinstance(kind := _get(values, "policy.type"), str):
        values["policy"]["type"] = kind.removesuffix("_command")
    return values


def _created(create: Mapping[str, Any]) -> dict[str, Any]:
    for part in create.keys() - PARTS.keys():
        if str(part).endswith("_model"):
            raise UserError(f"create_config.{part} is not supported: the team would be trained without it.")
        warnings.warn(f"lzero-marl does not use DI-engine's create_config.{part}.", stacklevel=3)
    return merged({}, {path: create[part] for part, path in PARTS.items() if part in create})


def _check_types(values: dict[str, Any], in_pipeline: bool) -> None:
    """Another env, collector, evaluator or buffer would make another experiment than the one that runs."""
    for part, path in PARTS.items():
        _pop(values, f"{path}.import_names"), _pop(values, f"{path}.cfg_type")
        kind = None if part in ("policy", "env_manager", "learner") else _pop(values, f"{path}.type")
        if kind not in (None, OURS) and not in_pipeline:
            raise UserError(
                f"create_config.{part}.type is '{kind}', but `train` runs only '{OURS}'. DI-engine's serial_pipeline "
                "builds other types, and docs/extending.md shows how to change the tasks and the replay."
            )
    _pop(values, "policy.other.commander.cfg_type")


def _honoured(values: dict[str, Any], compiled: bool) -> dict[str, Any]:
    for theirs, ours, nothing in HONOURED:
        value = _get(values, theirs)
        if isinstance(value, dict):  # a hook of the user's
            continue
        _pop(values, theirs)
        if value is None or value in nothing or (compiled and value == COMPILED.get(theirs)):
            continue
        if compiled and theirs in COPIES and _get(values, ours) not in (None, value):
            warnings.warn(f"{ours}={_get(values, ours)!r} is used, and not {theirs}={value!r}.", stacklevel=3)
        else:
            values = merged(values, {ours: os.fspath(value) if isinstance(value, os.PathLike) else value})
    return values


def _take_the_rest(values: dict[str, Any], in_pipeline: bool) -> dict[str, Any]:
    """Removes DI-engine's other settings, and returns those that ask for something that will not happen."""
    if _pop(values, "policy.on_policy") and not in_pipeline:
        raise UserError("policy.on_policy is not supported: these algorithms learn from a replay buffer.")
    if _get(values, "policy.multi_gpu") and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError("policy.multi_gpu is not supported: each process would train a model of its own.")
    ignored = {name: value for name, idle in IDLE.items() if (value := _pop(values, name)) not in (None, *idle)}
    if _pop(values, "policy.learn.resume_training") and _get(values, "run.init"):
        # A run always resumes in its own folder. From another checkpoint it takes the weights alone.
        ignored["policy.learn.resume_training"] = True
    for path in SECTIONS:
        section = _pop(values, path)
        for name, value in section.items() if isinstance(section, dict) else ():
            inner = value if name == "hook" and isinstance(value, dict) else None
            settings = {f"{HOOKS}.{hook}": each for hook, each in inner.items()} if inner else {f"{path}.{name}": value}
            ignored |= {key: each for key, each in settings.items() if each not in (None, {})}
    return ignored


def _get(values: Any, path: str) -> Any:
    for step in path.split("."):
        values = values.get(step) if isinstance(values, dict) else None
    return values


def _pop(values: dict[str, Any], path: str) -> Any:
    parent, _, name = path.rpartition(".")
    section = _get(values, parent)
    return section.pop(name, None) if isinstance(section, dict) else None
