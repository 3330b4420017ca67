"""A JaxMARL environment. All its games in a process step in one batched call."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from lzero_marl.tasks.adapters.games import EVERYONE, Game, Outcome
from lzero_marl.tasks.adapters.spaces import MASK, as_gymnasium

LANES = 8  # always this many, so that there is one compilation, and an episode does not depend on its company


class Engine:
    def __init__(self, env: Any) -> None:
        self.env, self.waiting = env, dict[JaxGame, Any]()
        self.shapes, state = jax.eval_shape(env.reset, jax.random.PRNGKey(0))
        try:
            self._masked = bool(jax.eval_shape(env.get_avail_actions, state))
        except NotImplementedError:
            self._masked = False
        self.start, self._advance = jax.jit(self._start), jax.jit(jax.vmap(self._step))

    def flush(self) -> None:
        """Steps every game that has announced its actions."""
        waiting, self.waiting = list(self.waiting.items()), {}
        for first in range(0, len(waiting), LANES):
            batch = waiting[first : first + LANES]
            lanes = [(game.clock, game.state, actions) for game, actions in batch + batch[:1] * (LANES - len(batch))]
            leaves, tree = jax.tree.flatten(self._advance(*jax.tree.map(lambda *each: np.stack(each), *lanes)))
            leaves = [np.asarray(leaf) for leaf in leaves]
            for lane, (game, _) in enumerate(batch):
                game.result = tree.unflatten([leaf[lane] for leaf in leaves])

    def _start(self, seed: Any) -> tuple[Any, ...]:
        observations, state = self.env.reset(jax.random.PRNGKey(seed))
        return observations, state, self._masks(state)

    def _step(self, clock: Any, state: Any, actions: Any) -> tuple[Any, ...]:
        """`step_env`, since `step` resets by itself and so hides the final observation."""
        key = jax.random.fold_in(jax.random.PRNGKey(clock[0]), clock[1])
        observations, state, rewards, dones, info = self.env.step_env(key, state, actions)
        return observations, state, rewards, dones, info, self._masks(state)

    def _masks(self, state: Any) -> dict[str, Any]:
        return {MASK: self.env.get_avail_actions(state)} if self._masked else {}


class JaxGame(Game):
    api = "jaxmarl"

    def __init__(self, name: str, engine: Engine) -> None:
        super().__init__(name, engine.env)
        self.engine, self.possible_agents = engine, list(engine.env.agents)
        self.result: Any = None
        played = {agent: self.action_space(agent) for agent in self.possible_agents}
        self._idle = {agent: np.zeros(space.shape, space.dtype) for agent, space in played.items()}

    @property
    def agents(self) -> list[Any]:
        return self._playing

    def observation_space(self, agent: Any) -> Any:
        """From what it gives: Overcooked declares its table the other way round, and with the bounds of pixels."""
        return _space_of(self.engine.shapes[agent])

    def action_space(self, agent: Any) -> Any:
        return as_gymnasium(self.env.action_space(agent))

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        self.clock, self.result, self._playing = np.array([seed, 0], np.uint32), None, self.possible_agents
        observations, self.state, masks = jax.tree.map(np.asarray, self.engine.start(self.clock[0]))
        self._world_state = observations.get("world_state")
        return observations, self._by_agent(masks)

    def seed_generators(self, seed: int) -> None:
        """All its chance comes from the key."""

    def time_limit(self) -> int:
        return int(getattr(self.env, "max_steps", 0))

    def global_state(self) -> Any:
        return self._world_state

    def announce(self, actions: dict[Any, Any]) -> None:
        self.engine.waiting[self] = {
            agent: np.asarray(actions.get(agent, idle), idle.dtype) for agent, idle in self._idle.items()
        }

    def step(self, actions: dict[Any, Any]) -> Outcome:
        if self.result is None:
            self.announce(actions)
            self.engine.flush()
        (observations, self.state, rewards, dones, info, masks), self.result = self.result, None
        self.clock[1] += 1
        self._world_state = observations.get("world_state")
        # It has one flag for both endings, so one that comes at its limit is taken for a time-out.
        timed_out = bool(dones[EVERYONE]) and self.clock[1] >= getattr(self.env, "max_steps", math.inf)
        ended = {agent: bool(dones[agent] or dones[EVERYONE]) and not timed_out for agent in self._playing}
        cut = dict.fromkeys(self._playing, timed_out)
        self._playing = [agent for agent in self._playing if not ended[agent]]
        return Outcome(observations, rewards, ended, cut, self._by_agent(info | masks))

    def _by_agent(self, info: Mapping[str, Any]) -> dict[Any, dict[str, Any]]:
        """Its infos are by key first."""
        return {
            agent: {key: each[agent] for key, each in info.items() if isinstance(each, Mapping) and agent in each}
            for agent in self.possible_agents
        }


def _space_of(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in shapes.items()})
    return spaces.Box(-np.inf, np.inf, shapes.shape)
