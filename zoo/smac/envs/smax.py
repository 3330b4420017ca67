"""jaxmarl's SMAX against its scripted enemy, with all copies in batched calls. Axes: V battles, N allies."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.tasks import Seen, Simulator, Task, TimeStep, Transition, VectorEnv
from lzero_marl.utils.process import importing_jaxmarl
from lzero_marl.utils.sandbox import Sandbox
from zoo.discs import OURS, THEIRS, Disc, draw_discs
from zoo.smac.envs.maps import RACES, SMAX_UNITS, UNITS, Battle

with importing_jaxmarl(), warnings.catch_warnings(action="ignore"):
    import jax.numpy as jnp
    from jax import random
    from jaxmarl.environments.smax import HeuristicEnemySMAX
    from jaxmarl.environments.smax.smax_env import Scenario

    from lzero_marl.tasks.adapters.lanes import Engine, Lanes

ONLY = np.zeros(1, int)  # the place of a single battle


class RaceUnits:
    """SMACv2's teams, from the units of a race that SMAX has. The enemy mirrors the allies, and draws any more."""

    def __init__(self, battle: Battle) -> None:
        self.battle = battle
        self.kinds = np.array([UNITS.index(kind) for kind in RACES[battle.race][0] if kind in SMAX_UNITS], np.uint8)

    def generate(self, key: Any) -> Any:
        drawn = random.choice(key, self.kinds, (max(self.battle.allies, self.battle.enemies),))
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


class SmaxEngine(Engine):
    def __init__(self, battle: Battle) -> None:
        self.env = make_smax(battle)
        super().__init__(self._start, self._advance)

    def _start(self, key: Any) -> tuple[Any, Any]:
        observations, state = self.env.reset(key)
        return state, self._stacked(observations)

    def _advance(self, key: Any, state: Any, actions: Any) -> tuple[Any, Any]:
        """`step_env`, since `step` resets by itself and so hides the final observation."""
        env = self.env
        observations, state, rewards, dones, _ = env.step_env(key, state, dict(zip(env.agents, actions, strict=True)))
        allies, enemies = jnp.split(state.state.unit_alive, [env.num_allies])
        outcome = rewards[env.agents[0]], dones["__all__"], allies.any(), enemies.any()
        return state, (self._stacked(observations), *outcome)

    def _stacked(self, observations: dict[str, Any]) -> Any:
        return jnp.stack([observations[agent] for agent in self.env.agents])


engine_for = cache(SmaxEngine)


class SmaxEnv(VectorEnv):
    def __init__(self, task: Task, battle: Battle, count: int, options: EnvConfig) -> None:
        super().__init__(task, count, options)
        self.battle, self.engine = battle, engine_for(battle)
        self.lanes = Lanes(self.engine, count)

    def forks(self, envs: np.ndarray, seeds: np.ndarray, sandbox: Sandbox) -> VectorEnv:
        forks = SmaxEnv(self.task, self.battle, len(envs), EnvConfig())
        forks.lanes = self.lanes.forks(envs, seeds)
        return forks

    def adopt(self, states: Sequence[Any]) -> None:
        self.lanes.adopt(states)

    def _reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Seen:
        return self._seen(envs, self.lanes.reset(envs, seeds))

    def _step(self, envs: np.ndarray, actions: np.ndarray) -> TimeStep:
        obs, reward, ended, allies, enemies = self.lanes.step(envs, actions.astype(np.int32))
        won, fighting, N = allies & ~enemies, allies & enemies, self.battle.allies
        phi = np.column_stack([reward - won, won]).astype(np.float64)
        return TimeStep(
            seen=self._seen(envs, obs),
            phi=phi,
            rewards=phi[:, None].repeat(N, 1),
            shares=np.full(actions.shape, 1 / N),
            terminated=(~fighting)[:, None].repeat(N, 1),
            truncated=(ended & fighting)[:, None].repeat(N, 1),
            ended=ended | ~fighting,
            info=[{"won": bool(has_won)} if is_over else {} for has_won, is_over in zip(won, ended, strict=True)],
        )

    def training_states(self, envs: np.ndarray) -> np.ndarray:
        """[V, S]: each living unit's health, place, cooldown and type."""
        state = self.lanes.state(envs).state
        types = np.eye(len(SMAX_UNITS))[state.unit_types]
        units = np.dstack([state.unit_health, state.unit_positions, state.unit_weapon_cooldowns, types])
        return (units * state.unit_alive[..., None]).astype(np.float32).reshape(len(envs), -1)

    def _seen(self, envs: np.ndarray, obs: np.ndarray) -> Seen:
        return self.task.look(obs, training_state=self.training_states(envs) if self.options.global_state else None)

    def _render(self, env: int) -> np.ndarray:
        """A unit's disc shows its health, its type's letter and its number, and a line its target."""
        game, allies, state = self.engine.env, self.battle.allies, self.lanes.state(env).state
        places, health = state.unit_positions, state.unit_health / np.asarray(game.unit_type_health)[state.unit_types]
        discs, lines = [], []
        for i in np.flatnonzero(state.unit_alive):
            label = f"{game.unit_type_shorthands[state.unit_types[i]]}{i if i < allies else i - allies}"
            discs.append(Disc(places[i, 0], places[i, 1], 0.85, OURS if i < allies else THEIRS, health[i], label))
            if (target := state.prev_attack_actions[i] - 5) >= 0:
                lines.append([*places[i], *places[allies + target if i < allies else allies - 1 - target]])
        return draw_discs((0, 0, game.map_width), discs, f"{self.task.world}   step {self.lanes.steps(env)}", lines)


class SmaxSimulator(Simulator):
    """One battle by itself."""

    def __init__(self, task: Task, battle: Battle) -> None:
        self.env = SmaxEnv(task, battle, 1, EnvConfig())

    def reset(self, seed: int) -> np.ndarray:
        return self.env.reset(ONLY, [seed]).obs[0]

    def step(self, actions: np.ndarray) -> Transition:
        step = self.env.step(ONLY, np.asarray(actions)[None])
        endings = bool(step.terminated.any()), bool(step.truncated.any())
        return Transition(step.seen.obs[0], step.phi[0], *endings, step.info[0])

    def training_state(self) -> np.ndarray:
        return self.env.training_states(ONLY)[0]

    def render(self) -> np.ndarray | None:
        return self.env.render(0)
