"""Looks the user's environment over, so that what is not supported is refused before training."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters import probing
from lzero_marl.tasks.adapters.action_spaces import action_layout
from lzero_marl.tasks.adapters.games import Game
from lzero_marl.tasks.adapters.instances import SOLE, Make
from lzero_marl.tasks.adapters.libraries import ENGINES, game_of, is_library_id, jaxmarl_game, maker_of
from lzero_marl.tasks.adapters.masks import layers, mask_in, mask_inside
from lzero_marl.tasks.adapters.rows import entity_rows
from lzero_marl.tasks.adapters.simulator import OwnSimulator
from lzero_marl.tasks.adapters.spaces import Layout, as_array, observation_layout
from lzero_marl.tasks.adapters.surveying import survey
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.registry import with_reward
from lzero_marl.tasks.vector import watched
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.commands import once
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.seeds import episode_seed, stream

SECOND_COPY_SECONDS = 10  # and five times what the first took. One that takes longer is waiting for the first to close.
# The keys of the config that bear on what is found.
OPTIONS = ("entities", "agents", "action_bins", "features", "shaping", "metrics", "layouts")


class AgentsInDoubtError(UserError):
    """An environment's `Tuple` spaces may be one agent's or a team's."""


def open_environment(name: str, make: Make, options: EnvConfig) -> OwnTask:
    question = "layout", json.dumps([getattr(options, key) for key in OPTIONS])
    task = OwnTask(name, once(question, make, lambda: _look_over(name, make, options)), options, make)
    if task.sole:
        SOLE.keep()
    return task


def described_task(name: str, layout: str, options: EnvConfig) -> Task:
    """From what a checkpoint keeps. It can act without the environment, which it makes only if it must."""

    def make() -> Any:
        world = user_code.without_reward(name)
        if is_library_id(world):
            return maker_of(world)()
        if not isinstance(world, user_code.Code):
            raise UserError(f"A team picks its policy for a new reward in {world} itself. Give its function as task=.")
        return user_code.resolve_function(world, "env.tasks")()

    try:
        task = OwnTask(str(user_code.without_reward(name)), json.loads(layout), options, make)
        return task if task.name == name else with_reward(task, name)
    except (LookupError, TypeError, json.JSONDecodeError):
        raise UserError(f"The checkpoint is damaged: its description of {name} cannot be read.") from None


def _look_over(name: str, make: Make, options: EnvConfig) -> Layout:
    """Its first copy is opened as if it were the only one, until a second shows otherwise."""

    def first_look() -> tuple[Game, Layout]:
        with GlobalStreams().installed(0):
            game = _first_game(name, make, options)
            layout = _as_a_model_reads(_spaces(game, options), options)
            return game, layout | _reward_form(OwnTask(name, layout, options, make), game)

    started = time.monotonic()
    try:
        game, layout = watched(name, options, "reset", first_look)
        task = OwnTask(name, layout, options, make)
        _check_split(task, game)
        if task.is_jaxmarl:
            found: Layout = {"repeats": True}
        else:
            found = probing.by_playing(task, game.env, SECOND_COPY_SECONDS + 5 * (time.monotonic() - started))
    except BaseException:
        with suppress(Exception):
            SOLE.close()
        raise
    task = OwnTask(name, layout | found, options, make)
    if task.sole:
        SOLE.keep()
    probing.check_features(task)
    probing.check_metrics(task)
    layout = survey(task, game) | task.layout
    SOLE.leave()
    return layout


def _first_game(name: str, make: Make, options: EnvConfig) -> Game:
    if make in ENGINES:
        return jaxmarl_game(name, make)
    if hasattr(env := SOLE.env(name, make), "step_env"):
        SOLE.forget(make)
        return jaxmarl_game(name, make, env)
    return game_of(name, env, may_split=options.agents != 1, shows_waiting=False)


def _spaces(game: Game, options: EnvConfig) -> Layout:
    agents: list[Layout] = [
        {
            "name": str(agent),
            "observation": None
            if options.entities
            else observation_layout(game.observation_space(agent), f"The observation of {agent}"),
            "action": action_layout(game.action_space(agent), f"The action of {agent}", options.action_bins),
        }
        for agent in game.possible_agents
    ]
    (observations, infos), shape = game.reset(episode_seed("selection", 0, 0)), None
    if options.entities:
        function, first = user_code.resolve_function(options.entities, "env.entities"), game.acting[0]
        shape = list(entity_rows(function, first, observations[first]).shape)
    is_continuous = all(agent["action"]["kind"] == "box" for agent in agents)
    return {
        "api": game.api,
        "agents": agents,
        "entities": shape,
        "masks": "" if is_continuous else _source_of_masks(game, observations, infos),
        "extra_keys": [key for key in observations if key not in game.possible_agents and isinstance(key, str)],
    }


def _source_of_masks(game: Game, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> str:
    """One of "observation", "info", the name of a method, and "" for none."""
    unmasked = [agent for agent in game.acting if mask_inside(observations.get(agent)) is None]
    in_infos = any(mask_in(infos.get(agent)) is not None for agent in unmasked)
    name, method = game.mask_method
    if in_infos and (method or not name):  # JaxMARL's method fills the infos
        return "info"
    return "observation" if len(unmasked) < len(game.acting) else name


def _as_a_model_reads(layout: Layout, options: EnvConfig) -> Layout:
    """A trained model may make other rows of the same spaces than a new one would."""
    for stored in map(json.loads, options.layouts):
        if _spaces_of(stored) == _spaces_of(layout):
            return layout | {key: stored[key] for key in ("agents", "number_base", "origins", "split") if key in stored}
    return layout


def _spaces_of(layout: Layout) -> Any:
    """The agents' spaces, less how a table of numbers is read, and the range that DI-engine's actions are given in."""

    def essence(part: Layout) -> Layout:
        is_a_reading = "top" in part or ("low" in part and layout.get("api") == "ding")
        return {"shape": part["shape"]} if is_a_reading else part

    return json.loads(json.dumps(layout["agents"]), object_hook=essence)


def _reward_form(task: OwnTask, game: Game) -> Layout:
    """The size of an agent's reward, and whether one is given for all. Only a step shows it."""
    simulator, rng = OwnSimulator(task, game), stream("selection", 0)
    legal = task.observe(simulator.reset(episode_seed("selection", 0, 0))).legal
    rewards = game.step(simulator.native_actions(random_actions(legal, rng, task.action_parts))).rewards
    sizes = [as_array(reward).size for reward in rewards.values()]
    if game.api == "turns" and hasattr(game.env, "reward_space"):  # `last()` may begin with a plain 0
        sizes += [np.prod(game.env.reward_space(agent).shape) for agent in game.possible_agents]
    return {"reward_size": int(max([1, *sizes])), "one_reward": game.common_reward}


def _check_split(task: OwnTask, game: Game) -> None:
    """Tuples of spaces are several agents only if something says so."""
    count, asked = task.num_agents, task.options.agents
    if asked not in (None, count):
        raise UserError(f"env.agents is {asked}, but the spaces of {task.name} are those of {count}.")
    if game.api != "tuple" or count == 1 or asked or task.layout.get("split"):
        return
    declared = [getattr(layer, key, None) for layer in layers(game.env) for key in ("n_agents", "num_agents")]
    pays_each = not game.common_reward and not any(hasattr(layer, "reward_space") for layer in layers(game.env))
    if not pays_each and not any(isinstance(each, int | np.integer) and each == count for each in declared):
        raise AgentsInDoubtError(
            f"The spaces of {task.name} are Tuples of {count}. That may be one agent with {count} sensors and "
            f"controls, or a team of {count} agents who each see only their own part. Set env.agents=1 or "
            f"env.agents={count}."
        )
