"""Between the typed config and DI-engine's pair of EasyDicts. It does not import DI-engine."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from easydict import EasyDict

from lzero_marl import user_code
from lzero_marl.config import Config, parse
from lzero_marl.config_files import merged
from lzero_marl.errors import UserError

# Set by DI-engine, or set here for it. The typed config has no say in them.
_THEIRS = {
    "env": ("type", "import_names", "cfg_type"),
    "policy": ("import_names", "cfg_type", "on_policy", "multi_gpu", "bp_update_sync", "traj_len_inf"),
    "policy.learn": ("learner", "resume_training"),
    "policy.collect": ("collector",),
    "policy.eval": ("evaluator",),
    "policy.other": ("commander",),
    "policy.other.replay_buffer": ("type", "import_names", "cfg_type"),
    "env.manager": (
        *("auto_reset", "shared_memory", "cfg_type", "episode_num", "max_retry", "retry_type", "retry_waiting_time"),
        *("step_timeout", "reset_timeout", "connect_timeout", "step_wait_timeout", "wait_num", "copy_on_get"),
        *("context", "reset_inplace"),
    ),
}


def make_configs(values: Mapping[str, Any]) -> tuple[EasyDict, EasyDict]:
    """DI-engine's `main_config` and `create_config`, with every default filled in, from what differs."""
    try:
        return to_ding(parse(user_code.admitted(merged({}, values))))
    except UserError:
        if sys._getframe(1).f_globals.get("__name__") == "__main__" and sys.excepthook is sys.__excepthook__:
            sys.excepthook = _report_briefly  # a config file run as a script reports like the command line
        raise


def _report_briefly(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    if isinstance(error, UserError):
        print(f"lzero-marl: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)


def to_ding(config: Config) -> tuple[EasyDict, EasyDict]:
    main = asdict(config)
    create = {
        "env": {"type": "lzero_marl_team", "import_names": ["lzero_marl.envs"]},
        "env_manager": {"type": main["env"]["manager"].pop("type")},
        "policy": {"type": main["policy"].pop("type"), "import_names": ["lzero_marl.policy"]},
        **{
            part: {"type": "lzero_marl_team", "import_names": ["lzero_marl.worker"]}
            for part in ("collector", "evaluator", "replay_buffer")
        },
    }
    # The workers reset each environment themselves, with its next task and seed, and tasks differ in shape.
    main["env"]["manager"] |= {"auto_reset": False, "shared_memory": False}
    hooks = {
        name: {"type": "lzero_marl_save", "name": name, "position": name.removeprefix("save_ckpt_")}
        for name in ("save_ckpt_after_iter", "save_ckpt_after_run")
    }
    main["policy"]["learn"]["learner"] = {"log_policy": False, "hook": hooks}
    return EasyDict(main), EasyDict(create)


def from_ding(main: Mapping[str, Any], create: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values of a typed config, from a `main_config`, compiled or not, and its `create_config`."""
    if not isinstance(main, Mapping) or not isinstance(create, Mapping | None):
        raise UserError("main_config and create_config must be dicts.")
    types = {"policy.type": "policy", "env.manager.type": "env_manager"}
    given = {name: create[part]["type"] for name, part in types.items() if create and "type" in create.get(part, {})}
    values = merged(merged({}, given), main)  # as in DI-engine, main_config has the last word
    for path, names in _THEIRS.items():
        section: Any = values
        for step in path.split("."):
            section = section.get(step) if isinstance(section, dict) else None
        for name in names if isinstance(section, dict) else ():
            section.pop(name, None)
    if isinstance(values.get("policy"), dict) and isinstance(values["policy"].get("type"), str):
        values["policy"]["type"] = values["policy"]["type"].removesuffix("_command")
    return values
