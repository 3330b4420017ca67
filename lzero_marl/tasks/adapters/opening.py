"""Looks the user's environment over, so that what is not supported is refused before training."""

import json
from collections.abc import Callable, Generator
from contextlib import closing
from itertools import count, islice
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.adapters.games import Outcome
from lzero_marl.tasks.adapters.libraries import is_library_id, maker_of, open_game
from lzero_marl.tasks.adapters.spaces import action_layout, mask_in, observation_layout
from lzero_marl.tasks.adapters.task import OwnTask, entity_rows
from lzero_marl.tasks.base import Task
from lzero_marl.tasks.registry import with_reward
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.seeds import episode_seed, stream

TRIAL_STEPS, FEATURE_STEPS = 3, 2000  # of random play: in any case, and at most, to see each of `env.features`


def open_environment(name: str, make: Callable[[], Any], options: EnvConfig) -> OwnTask:
    layout = _as_a_model_reads(_layout(name, make, options), options)
    size, is_common = _reward_form(OwnTask(name, layout, options, make))
    task = OwnTask(name, layout | {"reward_size": size}, options, make, is_common)
    _try_out(task)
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


def _layout(name: str, make: Callable[[], Any], options: EnvConfig) -> dict[str, Any]:
    with GlobalStreams().installed(0), closing(open_game(name, make)) as game:
        agents = [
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
            function, first = user_code.resolve_function(options.entities, "env.entities"), game.agents[0]
            shape = list(entity_rows(function, first, observations[first]).shape)
        in_infos = any(mask_in(infos.get(a)) is not None and mask_in(observations.get(a)) is None for a in game.agents)
        extra = [key for key in observations if key not in game.possible_agents and isinstance(key, str)]
    return {"api": game.api, "agents": agents, "entities": shape, "info_masks": in_infos, "extra_keys": extra}


def _as_a_model_reads(layout: dict[str, Any], options: EnvConfig) -> dict[str, Any]:
    """A trained model may make other rows of the same spaces than a new one would."""
    for stored in map(json.loads, options.layouts):
        if _spaces_of(stored["agents"]) == _spaces_of(layout["agents"]):
            return layout | {name: stored[name] for name in ("agents", "number_base") if name in stored}
    return layout


def _spaces_of(agents: list[dict[str, Any]]) -> Any:
    """Their layouts, less how a table of numbers is read."""
    return json.loads(json.dumps(agents), object_hook=lambda part: {"shape": part["shape"]} if "top" in part else part)


def _reward_form(task: OwnTask) -> tuple[int, bool]:
    """The size of an agent's reward, and whether all are handed the same one. Only a step shows it."""
    with task.trial() as simulator:
        legal = task.observe(simulator.reset(episode_seed("selection", 0, 0))).legal
        actions = random_actions(legal, stream("selection", 0), task.action_parts)
        rewards = simulator.game.step(simulator.native_actions(actions)).rewards
        size = max(int(np.size(rewards.get(agent, 0))) for agent in simulator.game.possible_agents)
        return size, simulator.game.common_reward


def _try_out(task: OwnTask) -> None:
    """Some steps here, where a mistake is reported plainly, and not in the middle of a run."""
    wanted, seen = set(task.rewards.info_keys), set[str]()
    with closing(_random_play(task)) as outcomes:
        for steps, outcome in enumerate(islice(outcomes, FEATURE_STEPS), 1):
            seen.update(str(key) for info in outcome.infos.values() if isinstance(info, dict) for key in info)
            if steps >= TRIAL_STEPS and wanted <= seen:
                return
    missing = min(wanted - seen)
    raise UserError(
        f"env.features: '{missing}' was in no info of {task.name} in {FEATURE_STEPS:,} random steps. If it is rare, "
        f"put a 0 there on the other steps. {suggest(missing, seen) if seen else ''}".rstrip()
    )


def _random_play(task: OwnTask) -> Generator[Outcome, None, None]:
    rng = stream("selection", 0)
    with task.trial() as simulator:
        for episode in count():
            observations, done = simulator.reset(episode_seed("selection", 0, episode)), False
            while not done:
                step = simulator.step(random_actions(task.observe(observations).legal, rng, task.action_parts))
                if not (np.isfinite(observations).all() and np.isfinite(step.phi).all()):
                    raise UserError(f"An observation or a reward of {task.name} holds a NaN or an infinity.")
                observations, done = step.observations, step.terminated or step.truncated
                yield simulator.outcome
