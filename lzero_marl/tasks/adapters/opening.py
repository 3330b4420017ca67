"""Looks the user's environment over, so that what is not supported is refused before training."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import action_layout, mask_in, observation_layout
from lzero_marl.tasks.adapters.task import OwnTask, entity_rows
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.seeds import episode_seed, stream

TRIAL_STEPS = 3


def open_environment(name: str, make: Callable[[], Any], options: EnvConfig) -> OwnTask:
    task = OwnTask(name, _layout(name, make, options), options, make)
    _try_out(task)
    return task


def described_task(name: str, layout: str, options: EnvConfig) -> OwnTask:
    """From what a checkpoint keeps. It can act, and has no simulator."""
    try:
        return OwnTask(name, json.loads(layout), options, None)
    except (LookupError, TypeError, json.JSONDecodeError):
        raise UserError(f"The checkpoint is damaged: its description of {name} cannot be read.") from None


def _layout(name: str, make: Callable[[], Any], options: EnvConfig) -> dict[str, Any]:
    try:
        env = make()
    except Exception as error:
        raise UserError(f"Calling {name}() raised {type(error).__name__}: {error}") from error
    if hasattr(env, "agent_iter"):
        raise UserError(
            f"{name} makes a turn-based AECEnv, which is not supported. Use the environment's parallel_env(), or "
            "pettingzoo.utils.aec_to_parallel."
        )
    if not all(callable(getattr(env, part, None)) for part in ("reset", "step", "observation_space", "action_space")):
        raise UserError(f"{name} must make a PettingZoo ParallelEnv, not a {type(env).__name__}.")
    with closing(env):
        if not getattr(env, "possible_agents", None):
            raise UserError(f"{name} has no possible_agents. Agents that are not named in advance are not supported.")
        agents = [
            {
                "name": str(agent),
                "observation": None
                if options.entities
                else observation_layout(env.observation_space(agent), f"The observation of {agent}"),
                "action": action_layout(env.action_space(agent), f"The action of {agent}", options.action_bins),
            }
            for agent in env.possible_agents
        ]
        start = env.reset(seed=episode_seed("selection", 0, 0))
        if not isinstance(start, tuple) or len(start) != 2 or not env.agents:
            raise UserError(f"reset() of {name} must put an agent in play, and return (observations, infos).")
        (observations, infos), shape = start, None
        if options.entities:
            function, first = user_code.resolve_function(options.entities, "env.entities"), env.agents[0]
            shape = list(entity_rows(function, first, observations[first]).shape)
        in_infos = any(mask_in(infos.get(a)) is not None and mask_in(observations.get(a)) is None for a in env.agents)
        extra = [key for key in observations if key not in env.possible_agents and isinstance(key, str)]
    return {"agents": agents, "entities": shape, "info_masks": in_infos, "extra_keys": extra}


def _try_out(task: OwnTask) -> None:
    """A few steps here, where a mistake is reported plainly, and not from inside DI-engine."""
    rng = stream("selection", 0)
    with closing(task.simulator()) as simulator:
        observations = simulator.reset(episode_seed("selection", 0, 0))
        for _ in range(TRIAL_STEPS):
            step = simulator.step(random_actions(task.observe(observations).legal, rng, task.action_parts))
            if not (np.isfinite(observations).all() and np.isfinite(step.phi).all()):
                raise UserError(f"An observation or a reward of {task.name} holds a NaN or an infinity.")
            if step.terminated or step.truncated:
                break
            observations = step.observations
