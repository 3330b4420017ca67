"""Which library an environment is from, and the task ids that make one: `gym:[MODULE:]ID` and `jaxmarl:NAME`."""

import os
import sys
import warnings
from functools import cache, partial
from importlib import import_module
from typing import Any

import gymnasium

from lzero_marl.errors import UserError, require_extra, suggest
from lzero_marl.tasks.adapters.ding import Ding
from lzero_marl.tasks.adapters.games import Game, Gym
from lzero_marl.tasks.adapters.instances import Make, made
from lzero_marl.tasks.adapters.turns import Turns
from lzero_marl.utils.process import importing_jaxmarl
from lzero_marl.utils.user_code import Code

PREFIXES = ("gym:", "jaxmarl:")
EXAMPLES = ("gym:CartPole-v1", "gym:rware:rware-tiny-2ag-v2", "jaxmarl:overcooked")
KNOWN_MODULES = ("rware", "mo_gymnasium", "lbforaging")  # which an id in a checkpoint may import
ENGINES: dict[Make, Any] = {}  # JaxMARL's compiled games, by the function that made the environment


def is_library_id(name: Any) -> bool:
    return isinstance(name, str) and name.startswith(PREFIXES) and getattr(name, "given", None) is None


def maker_of(name: str) -> Make:
    """The function that makes the environment of an id."""
    library, _, rest = name.partition(":")
    if library == "jaxmarl":
        require_extra("smac", name, "jaxmarl")
        return _jaxmarl_maker(str(rest))
    module, _, env_id = rest.rpartition(":")
    if module and not (isinstance(name, Code) or module in KNOWN_MODULES or module in sys.modules):
        raise UserError(f"{name} imports {module}, and a checkpoint never imports code. Give it again: --task {name}")
    if module and module not in sys.modules:
        _import(module, name)
    return _gym_maker(str(env_id))


def jaxmarl_game(name: str, make: Make, env: Any = None) -> Any:
    """`env` is one that the function has made already."""
    from lzero_marl.tasks.adapters.jax_engine import JaxEngine
    from lzero_marl.tasks.adapters.jaxmarl import JaxGame

    if make not in ENGINES:
        ENGINES[make] = JaxEngine(made(name, make) if env is None else env)
    return JaxGame(name, ENGINES[make])


def game_of(name: str, env: Any, may_split: bool, shows_waiting: bool) -> Game:
    """For any library but JaxMARL. The flags are as in `Gym` and `Turns`."""
    if not all(callable(getattr(env, part, None)) for part in ("reset", "step")):
        raise UserError(
            f"{name} must make an environment of PettingZoo, Gymnasium, JaxMARL or DI-engine, not a "
            f"{type(env).__name__}."
        )
    if any(kind.__name__ == "BaseEnv" and kind.__module__.startswith("ding.") for kind in type(env).__mro__):
        return Ding(name, env)
    if hasattr(env, "num_envs"):
        raise UserError(f"{name} makes a batch of environments. Make one, and set env.collector_env_num.")
    if not hasattr(env, "observation_space") or not hasattr(env, "action_space"):
        raise UserError(f"{name} must have an observation_space and an action_space.")
    if not callable(env.action_space):
        return Gym(name, env, may_split)
    if not getattr(env, "possible_agents", None):
        raise UserError(f"{name} has no possible_agents. Agents that are not named in advance are not supported.")
    return Turns(name, env, shows_waiting) if hasattr(env, "agent_iter") else Game(name, env)


def _import(module: str, name: str) -> None:
    if os.getcwd() not in sys.path:  # as `python` has it, and an installed command does not
        sys.path.append(os.getcwd())
    try:
        import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(f"{name} needs {error.name}. Run: pip install {str(error.name).replace('_', '-')}") from None


@cache
def _gym_maker(env_id: str) -> Make:
    return partial(_make_gym, env_id)


def _make_gym(env_id: str) -> Any:
    try:
        return gymnasium.make(env_id, disable_env_checker=True)  # which refuses vector rewards, and several agents'
    except gymnasium.error.UnregisteredEnv as error:
        raise UserError(f"gym:{env_id}: {error} Another package's id is gym:MODULE:{env_id}.") from None


@cache
def _jaxmarl_maker(env_id: str) -> Make:
    with importing_jaxmarl():
        jaxmarl = import_module("jaxmarl")
    if env_id not in jaxmarl.registered_envs:
        raise UserError(f"JaxMARL has no environment '{env_id}'. {suggest(env_id, jaxmarl.registered_envs)}")

    def make() -> Any:
        with warnings.catch_warnings(action="ignore"):
            return jaxmarl.make(env_id)

    return make
