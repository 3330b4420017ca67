"""A JaxMARL environment: as one game, to look it over, and as a `VectorEnv`. Axes: V environments, N agents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from lzero_marl.config import EnvConfig
from lzero_marl.tasks.adapters.drawing import frame_of_jaxmarl
from lzero_marl.tasks.adapters.games import Game, Outcome
from lzero_marl.tasks.adapters.jax_engine import JaxEngine, Outputs
from lzero_marl.tasks.adapters.lanes import Lanes
from lzero_marl.tasks.adapters.metrics import metrics_in
from lzero_marl.tasks.adapters.spaces import MASK, as_gymnasium
from lzero_marl.tasks.vector import Seen, TimeStep, VectorEnv, Views
from lzero_marl.utils.sandbox import Sandbox

ONLY = np.zeros(1, int)  # the lane of a single game


class JaxGame(Game):
    def __init__(self, name: str, engine: JaxEngine) -> None:
        super().__init__(name, engine.env)
        self.api = "jaxmarl" if engine.is_by_name else "jaxmarl_in_order"
        self.engine, self.possible_agents, self._lanes = engine, engine.agents, Lanes(engine, 1)
        self.mask_method = engine.mask_method, None  # the engine puts them in the infos
        self.idle = {agent: _zeros(self.action_space(agent)) for agent in self.possible_agents}

    @property
    def agents(self) -> list[Any]:
        return self._playing

    def observation_space(self, agent: Any) -> Any:
        """From what it gives: Overcooked declares its table the other way round, and with the bounds of pixels."""
        return _space_of(self.engine.shapes[agent])

    def action_space(self, agent: Any) -> Any:
        return as_gymnasium(self.env.action_space(agent))

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        self._playing, self._latest = self.possible_agents, _row(self._lanes.reset(ONLY, [seed]))
        return {**dict.fromkeys(self.engine.extra_keys), **self._latest.observations}, self._infos()

    def seed_generators(self, seed: int) -> None:
        """All its chance comes from the key."""

    def time_limit(self) -> int:
        return self.engine.time_limit

    def global_state(self) -> Any:
        return self._latest.world_state

    def step(self, actions: dict[Any, Any]) -> Outcome:
        given = jax.tree.map(lambda idle, own: np.array([own], idle.dtype), self.idle, self.idle | actions)
        self._latest = latest = _row(self._lanes.step(ONLY, given))
        timed_out = bool(self.timed_out(latest, self._lanes.steps(0)))
        ended = {agent: bool(latest.dones[agent] or latest.is_over) and not timed_out for agent in self._playing}
        cut = dict.fromkeys(self._playing, timed_out)
        self._playing = [agent for agent in self._playing if not ended[agent]]
        return Outcome(latest.observations, latest.rewards, ended, cut, self._infos())

    def timed_out(self, outputs: Outputs, steps: np.ndarray) -> np.ndarray:
        """It has one flag for both endings, so one that comes at its limit is taken for a time-out."""
        return outputs.is_over.astype(bool) & (steps >= (self.engine.time_limit or math.inf))

    def _infos(self) -> dict[Any, dict[str, Any]]:
        return {agent: _info_of(agent, self._latest) for agent in self.possible_agents}


class JaxVectorEnv(VectorEnv):
    """What `OwnSimulator` makes of a `JaxGame`, for all copies at once. Its task is an `OwnTask`."""

    def __init__(self, task: Any, game: JaxGame, count: int, options: EnvConfig) -> None:
        super().__init__(task, count, options)
        self._game, self._agents, self._lanes = game, game.possible_agents, Lanes(game.engine, count)
        self._playing = np.zeros((count, len(self._agents)), bool)
        self._shown: dict[int, tuple[Any, int]] = {}  # by copy: the latest observations of its batch, and its place
        self._exact: np.ndarray | None = None

    def native_views(self, envs: np.ndarray) -> list[Views | None]:
        views = [_row(*self._shown[env]) for env in envs.tolist()]
        return [{number: (agent, own[agent]) for number, agent in enumerate(self._agents)} for own in views]

    def insist(self, envs: np.ndarray, exact: np.ndarray) -> None:
        self._exact = exact

    def forks(self, envs: np.ndarray, seeds: np.ndarray, sandbox: Sandbox) -> VectorEnv:
        forks = JaxVectorEnv(self.task, self._game, len(envs), replace(self.options, global_state=False))
        forks._lanes, forks._playing = self._lanes.forks(envs, seeds), self._playing[envs]
        return forks

    def adopt(self, states: Sequence[Any]) -> None:
        self._lanes.adopt(states)
        self._playing[:] = True

    def _reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Seen:
        self._playing[envs] = True
        return self._seen(envs, self._lanes.reset(envs, seeds))

    def _step(self, envs: np.ndarray, actions: np.ndarray) -> TimeStep:
        task, acted, batch = self.task, self._playing[envs], (len(envs),)
        native = task.native_actions(self._agents, actions.T)
        for number, (agent, idle) in enumerate(self._game.idle.items()):
            native[agent] = _idle_unless(acted[:, number], native[agent], idle)
            if self._exact is not None:
                _overwrite(native[agent], self._exact[:, number])
        outputs, self._exact = self._lanes.step(envs, native), None

        timed_out = self._game.timed_out(outputs, self._lanes.steps(envs))
        done = np.stack([np.logical_or(outputs.dones[agent], outputs.is_over) for agent in self._agents], 1)
        terminated = acted & done & ~timed_out[:, None]
        self._playing[envs] = playing = acted & ~terminated
        paid = [task.rewards.of_agent(a, outputs.rewards.get(a), _info_of(a, outputs), batch) for a in self._agents]
        rewards, shares = np.stack(paid, 1), task.reward_shares(acted)
        return TimeStep(
            seen=self._seen(envs, outputs),
            phi=np.einsum("vn,vnd->vd", shares, rewards),
            rewards=rewards,
            shares=shares,
            terminated=terminated,
            truncated=acted & timed_out[:, None],
            ended=timed_out | ~playing.any(1),
            info=self._infos(outputs, len(envs)),
        )

    def _infos(self, outputs: Outputs, count: int) -> list[dict[str, Any]]:
        infos: list[dict[str, Any]] = [{} for _ in range(count)]
        if self.options.metrics:
            for place, info in enumerate(infos):
                info["stats"] = self._metrics(outputs, place)
        if self.options.shaping:
            bonuses = [self.task.rewards.shaping(a, _info_of(a, outputs), (count,)) for a in self._agents]
            for info, own in zip(infos, np.stack(bonuses, 1), strict=True):
                info["shaping"] = own
        return infos

    def _metrics(self, outputs: Outputs, place: int) -> dict[str, float]:
        names = [name for name in self.options.metrics if name in outputs.info]
        infos = {
            a: {name: outputs.info[name][a][place] for name in names if a in outputs.info[name]} for a in self._agents
        }
        return metrics_in(infos, names)

    def _render(self, env: int) -> np.ndarray | None:
        return frame_of_jaxmarl(*self._game.engine.innermost(self._lanes.state(env)))

    def _seen(self, envs: np.ndarray, outputs: Outputs) -> Seen:
        playing = self._playing[envs]
        self._shown |= {env: (outputs.observations, place) for place, env in enumerate(envs.tolist())}
        batch, masks = (len(playing),), outputs.info.get(MASK, {})
        rows = [self.task.row(a, outputs.observations[a], masks.get(a), batch=batch) for a in self._agents]
        obs = np.stack(rows, 1)
        obs[~playing] = 0
        world = outputs.world_state.reshape(*batch, -1) if self.options.global_state else None
        return self.task.look(obs, training_state=world)


def _row(batched: Any, place: int = 0) -> Any:
    return jax.tree.map(lambda leaf: leaf[place], batched)


def _overwrite(batched: Any, rows: np.ndarray) -> None:
    """With those of the `rows` that are not None."""
    for place, row in enumerate(rows):
        for whole, own in zip(jax.tree.leaves(batched), jax.tree.leaves(row), strict=False):
            whole[place] = own


def _info_of(agent: Any, outputs: Outputs) -> dict[str, Any]:
    return {key: each[agent] for key, each in outputs.info.items() if agent in each}


def _zeros(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _zeros(part) for key, part in space.items()}
    return tuple(map(_zeros, space)) if isinstance(space, spaces.Tuple) else np.zeros(space.shape, space.dtype)


def _idle_unless(acted: np.ndarray, actions: Any, idle: Any) -> Any:
    def chosen(own: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        return np.where(acted.reshape(-1, *[1] * zeros.ndim), own, zeros).astype(zeros.dtype)

    return jax.tree.map(chosen, actions, idle)


def _space_of(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in shapes.items()})
    if isinstance(shapes, list | tuple):
        return spaces.Tuple(map(_space_of, shapes))
    return spaces.Box(-np.inf, np.inf, shapes.shape)
