"""jaxmarl's SMAX against its scripted enemy. All the simulators of a process step in one batched call."""

import io
import os
import sys
import warnings
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np

from lzero_marl.tasks import Simulator, Transition
from zoo.discs import OURS, THEIRS, Disc, draw_discs
from zoo.smac.envs.maps import RACES, SMAX_UNITS, UNITS, Battle

os.environ.setdefault("JAX_PLATFORMS", "cpu")  # on a GPU, JAX would take most of the memory from torch
# Importing jaxmarl prints, after setting both streams back to the process's own.
with (
    patch.multiple("sys", stdout=io.StringIO(), __stdout__=io.StringIO(), stderr=sys.stderr),
    warnings.catch_warnings(action="ignore"),
):
    import jax
    import jax.numpy as jnp
    from jax.flatten_util import ravel_pytree
    from jaxmarl.environments.smax import HeuristicEnemySMAX
    from jaxmarl.environments.smax.smax_env import Scenario

LANES = 16  # always this many, so that there is one compilation, and an episode does not depend on its company


class RaceUnits:
    """SMACv2's teams, from the units of a race that SMAX has. The enemy mirrors the allies, and draws any more."""

    def __init__(self, battle: Battle) -> None:
        self.battle = battle
        self.kinds = np.array([UNITS.index(kind) for kind in RACES[battle.race][0] if kind in SMAX_UNITS], np.uint8)

    def generate(self, key: Any) -> Any:
        drawn = jax.random.choice(key, self.kinds, (max(self.battle.allies, self.battle.enemies),))
        return jnp.concatenate([drawn[: self.battle.allies], drawn[: self.battle.enemies]])


def make_smax(battle: Battle) -> Any:
    types = [UNITS.index(unit) for unit in battle.units] or [0] * (battle.allies + battle.enemies)
    generated = bool(battle.race)
    env = HeuristicEnemySMAX(
        scenario=Scenario(jnp.array(types, jnp.uint8), battle.allies, battle.enemies, generated, generated)
    )
    if battle.race in RACES:
        env._env.unit_type_generator = RaceUnits(battle)
    return env


class Engine:
    """The compiled game. A state travels as one vector, since each array costs a transfer."""

    def __init__(self, battle: Battle) -> None:
        self.env, self.waiting = make_smax(battle), dict[SmaxSimulator, np.ndarray]()
        shapes = jax.eval_shape(self.env.reset, jax.random.PRNGKey(0))[1]
        _, self.unravel = ravel_pytree(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))
        leaves, tree = jax.tree.flatten(shapes)
        spans = zip(leaves, np.cumsum([leaf.size for leaf in leaves]), strict=True)
        self.places = tree.unflatten([np.arange(end - leaf.size, end).reshape(leaf.shape) for leaf, end in spans])
        self.start, self._advance = jax.jit(self._start), jax.jit(jax.vmap(self._step))

    def flush(self) -> None:
        """Steps every simulator that has announced its actions."""
        waiting, self.waiting = list(self.waiting.items()), {}
        for first in range(0, len(waiting), LANES):
            batch = waiting[first : first + LANES]
            lanes = batch + batch[:1] * (LANES - len(batch))
            inputs = zip(*((game.clock, game.state, actions) for game, actions in lanes), strict=True)
            outputs = [np.asarray(output) for output in self._advance(*map(np.array, inputs))]
            for lane, (game, _) in enumerate(batch):
                game.result = [output[lane] for output in outputs]

    def _start(self, seed: Any) -> tuple[Any, Any]:
        observations, state = self.env.reset(jax.random.PRNGKey(seed))
        return ravel_pytree(state)[0], jnp.stack([observations[agent] for agent in self.env.agents])

    def _step(self, clock: Any, flat: Any, actions: Any) -> tuple[Any, ...]:
        """`step_env`, since `step` resets by itself and so hides the final observation."""
        env, key = self.env, jax.random.fold_in(jax.random.PRNGKey(clock[0]), clock[1])
        observations, state, rewards, dones, _ = env.step_env(
            key, self.unravel(flat), dict(zip(env.agents, actions, strict=True))
        )
        alive = state.state.unit_alive
        outcome = [
            rewards[env.agents[0]],
            dones["__all__"],
            alive[: env.num_allies].any(),
            alive[env.num_allies :].any(),
        ]
        return ravel_pytree(state)[0], jnp.stack([observations[agent] for agent in env.agents]), jnp.array(outcome)


engine_for = cache(Engine)


class SmaxSimulator(Simulator):
    def __init__(self, label: str, battle: Battle) -> None:
        self.label, self.battle, self.engine = label, battle, engine_for(battle)
        self.result: list[np.ndarray] | None = None

    def reset(self, seed: int) -> np.ndarray:
        self.clock, self.result = np.array([seed, 0], np.uint32), None
        self.state, observations = map(np.asarray, self.engine.start(self.clock[0]))
        return observations

    def announce(self, actions: np.ndarray) -> None:
        self.engine.waiting[self] = np.asarray(actions, np.int32)

    def step(self, actions: np.ndarray) -> Transition:
        if self.result is None:
            self.announce(actions)
            self.engine.flush()
        assert self.result is not None
        (self.state, observations, (reward, done, allies, enemies)), self.result = self.result, None
        self.clock[1] += 1
        won, fighting = bool(allies and not enemies), bool(allies and enemies)
        info = {"won": won} if done else {}
        return Transition(observations, np.array([reward - won, won]), not fighting, bool(done) and fighting, info)

    def training_state(self) -> np.ndarray:
        """Each living unit's health, place, cooldown and type."""
        state = jax.tree.map(lambda places: self.state[places], self.engine.places.state)
        types = np.eye(len(SMAX_UNITS))[state.unit_types.astype(int)]
        units = np.column_stack([state.unit_health, state.unit_positions, state.unit_weapon_cooldowns, types])
        return (units * state.unit_alive[:, None]).astype(np.float32).ravel()

    def render(self) -> np.ndarray:
        """A unit's disc shows its health, its type's letter and its number, and a line its target."""
        env, allies = self.engine.env, self.battle.allies
        state = jax.tree.map(np.asarray, self.engine.unravel(self.state).state)
        places, health = state.unit_positions, state.unit_health / np.asarray(env.unit_type_health)[state.unit_types]
        discs, lines = [], []
        for i in np.flatnonzero(state.unit_alive):
            label = f"{env.unit_type_shorthands[state.unit_types[i]]}{i if i < allies else i - allies}"
            discs.append(Disc(places[i, 0], places[i, 1], 0.85, OURS if i < allies else THEIRS, health[i], label))
            if (target := state.prev_attack_actions[i] - 5) >= 0:
                lines.append([*places[i], *places[allies + target if i < allies else allies - 1 - target]])
        return draw_discs((0, 0, env.map_width), discs, f"{self.label}   step {self.clock[1]}", lines)
