"""Between the typed config and DI-engine's pair of EasyDicts. It does not import DI-engine."""

import math
import sys
from collections import UserDict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from easydict import EasyDict

from lzero_marl.config.ding_settings import OURS, SAVE_HOOKS
from lzero_marl.config.files import merged
from lzero_marl.config.parsing import parse
from lzero_marl.config.sections import Config
from lzero_marl.errors import UserError
from lzero_marl.utils import user_code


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
    env, manager = main["env"], main["env"]["manager"]
    workers = ("collector", "evaluator", "replay_buffer")
    create = {
        "env": {"type": OURS, "import_names": ["lzero_marl.envs"]},
        "env_manager": {"type": manager.pop("type")},
        "policy": {"type": main["policy"].pop("type"), "import_names": ["lzero_marl.policy"]},
        **{part: {"type": OURS, "import_names": ["lzero_marl.worker"]} for part in workers},
    }
    if env["stop_value"] is None:  # DI-engine's own evaluator compares with it
        env["stop_value"] = math.inf
    for name in ("step_timeout", "reset_timeout"):  # its alarm takes whole seconds
        manager[name] = manager[name] and math.ceil(manager[name])
    manager["shared_memory"] = False  # tasks differ in shape
    main["policy"]["learn"]["learner"] = {"log_policy": False, "hook": SAVE_HOOKS}
    return EasyDict(_shielded(main)), EasyDict(create)


def _shielded(value: Any) -> Any:
    """An EasyDict makes each key an attribute, so a team or a feature called `items` would hide a dict's method."""
    if isinstance(value, list):
        return [_shielded(item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {name: _shielded(item) for name, item in value.items()}
    return UserDict(inner) if any(hasattr(dict, name) for name in inner) else inner
