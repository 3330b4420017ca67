"""A JaxMARL environment with its wrappers, as two pure functions that give everything by agent."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax

from lzero_marl.tasks.adapters.forms import by_agent
from lzero_marl.tasks.adapters.formulas import formulas
from lzero_marl.tasks.adapters.games import EVERYONE
from lzero_marl.tasks.adapters.lanes import Engine
from lzero_marl.tasks.adapters.spaces import MASK

MASK_METHODS = ("get_avail_actions", "get_legal_moves")  # the second is Hanabi's


class Outputs(NamedTuple):
    """Of the engine. A reset has no rewards and no dones."""

    observations: Mapping[Any, Any]
    info: Mapping[str, Any]  # by key and then by agent, with any masks
    world_state: Any
    rewards: Any = None
    dones: Any = None  # whether each agent is done
    is_over: Any = None


class JaxEngine(Engine):
    def __init__(self, env: Any) -> None:
        self.env, self.agents, self._stepped = env, list(env.agents), _without_auto_reset(env)
        first, self._state_shapes = _shapes_at_reset(env)
        self.is_by_name = isinstance(first, Mapping) and all(agent in first for agent in self.agents)
        self.extra_keys = [key for key in first if key not in self.agents] if self.is_by_name else []
        self.mask_method, self._legal = self._find_masks()
        self.shapes = jax.eval_shape(self._start, jax.random.PRNGKey(0))[1].observations
        super().__init__(self._start, self._advance)

    @cached_property
    def time_limit(self) -> int:
        """0 if it declares none. The repeated games count their steps in rounds."""
        in_rounds = getattr(self.env, "num_inner_steps", 0) * getattr(self.env, "num_outer_steps", 0)
        return int(getattr(self.env, "max_steps", in_rounds))

    def innermost(self, state: Any) -> tuple[Any, Any]:
        """The game inside the wrappers, and its part of their state."""
        return _layers(self.env)[-1], self._innermost_state(state)

    @cached_property
    def _innermost_state(self) -> Callable[[Any], Any]:
        return self._state_of(_layers(self.env)[-1])

    def reward_formulas(self, actions: Mapping[Any, Any]) -> list[int]:
        """A number for each agent, which two share if their rewards are computed in the same way."""

        def rewards(key: Any, state: Any, actions: Any) -> list[Any]:
            paid = self._advance(key, state, actions)[1].rewards
            return [paid.get(agent, 0.0) for agent in self.agents]

        return formulas(jax.make_jaxpr(rewards)(jax.random.PRNGKey(0), self._state_shapes, actions).jaxpr)

    def _start(self, key: Any) -> tuple[Any, Outputs]:
        observations, state = self.env.reset(key)
        return state, self._outputs(observations, state, {})

    def _advance(self, key: Any, state: Any, actions: Mapping[Any, Any]) -> tuple[Any, Outputs]:
        native = actions if self.is_by_name else tuple(actions[agent] for agent in self.agents)
        observations, state, rewards, dones, info = self._stepped.step(key, state, native)
        paid = rewards if isinstance(rewards, Mapping) else by_agent(self.agents, rewards, "reward")
        return state, self._outputs(observations, state, info)._replace(
            rewards={agent: paid[agent] for agent in self.agents if agent in paid},
            dones={agent: dones.get(agent, False) for agent in self.agents},
            is_over=dones[EVERYONE],
        )

    def _outputs(self, observations: Any, state: Any, info: Mapping[str, Any]) -> Outputs:
        infos = {key: self._of_each_agent(each) for key, each in info.items()}
        masks = {MASK: by_agent(self.agents, self._legal(state), "mask")} if self._legal else {}
        world = observations.get("world_state") if self.is_by_name else None
        return Outputs(by_agent(self.agents, observations, "observation"), infos | masks, world)

    def _of_each_agent(self, entry: Any) -> dict[Any, Any]:
        """An entry of an info: a dict by agent, a number for each, or one for all. Of anything else there is none."""
        if isinstance(entry, Mapping):
            return {agent: entry[agent] for agent in self.agents if agent in entry}
        if (shape := getattr(entry, "shape", None)) == (len(self.agents),):
            return {agent: entry[number] for number, agent in enumerate(self.agents)}
        return dict.fromkeys(self.agents, entry) if shape == () else {}

    def _find_masks(self) -> tuple[str, Callable[[Any], Any] | None]:
        """The outermost method that gives them. A wrapper that only passes the call on would pass its own state."""
        for layer in _layers(self.env):
            for name in (name for name in MASK_METHODS if hasattr(type(layer), name)):
                legal = _composed(getattr(layer, name), self._state_of(layer))
                try:
                    if jax.tree.leaves(jax.eval_shape(legal, self._state_shapes)):
                        return name, legal
                except NotImplementedError:
                    continue
        return "", None

    def _state_of(self, layer: Any) -> Callable[[Any], Any]:
        """What takes that layer's own state out of the outermost's, which is the first part of it with its form."""
        form = jax.tree.structure(self._state_shapes if layer is self.env else _shapes_at_reset(layer)[1])

        def fits(part: Any) -> bool:
            return jax.tree.structure(part) == form

        return lambda state: next(filter(fits, jax.tree.leaves(state, is_leaf=fits)), state)


def _shapes_at_reset(env: Any) -> tuple[Any, Any]:
    return jax.eval_shape(env.reset, jax.random.PRNGKey(0))


def _composed(outer: Callable[[Any], Any], inner: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: outer(inner(value))


def _wrapped_by(env: Any) -> dict[str, Any]:
    """By the attribute that holds it. A game with JaxMARL's own `step` is no wrapper, whatever it holds."""
    if getattr(getattr(type(env), "step", None), "__qualname__", "") == "MultiAgentEnv.step":
        return {}
    return {name: held for name, held in vars(env).items() if hasattr(held, "step_env")}


def _layers(env: Any) -> list[Any]:
    """From the outermost wrapper to the game."""
    inner = next(iter(_wrapped_by(env).values()), None)
    return [env] if inner is None else [env, *_layers(inner)]


def _without_auto_reset(env: Any) -> Any:
    """A shallow copy whose `step` shows the final observation.

    Wrappers override `step`, so that is the one to call. It calls `step_env`, and then `reset` for what to give if the
    episode is over. In the copy, that `reset` gives what `step_env` just has.
    """
    clone, stepped = object.__new__(type(env)), list[Any]()
    vars(clone).update(vars(env), **{name: _without_auto_reset(held) for name, held in _wrapped_by(env).items()})

    def step_env(*arguments: Any, **named: Any) -> Any:
        result = env.step_env(*arguments, **named)
        stepped[:] = [tuple(result[:2])]
        return result

    if "step_env" in vars(env) or hasattr(type(env), "step_env"):
        vars(clone).update(step_env=step_env, reset=lambda key: stepped.pop() if stepped else env.reset(key))
    return clone
