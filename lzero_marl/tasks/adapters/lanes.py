"""Many games of one JAX engine, stepped under `vmap`. Axes: V games."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from lzero_marl.errors import UserError

LANES = 16  # of every call, so that there is one compilation, and an episode does not depend on its company
WIDE_LANES = 256  # of a call for many forks, which is worth a second compilation


class Engine:
    """Compiles `start(key)` and `advance(key, state, actions)`, which each give the next state and their outputs."""

    def __init__(self, start: Callable[..., tuple[Any, Any]], advance: Callable[..., tuple[Any, Any]]) -> None:
        def advance_at(clock: Any, state: Any, actions: Any) -> tuple[Any, Any]:
            return advance(jax.random.fold_in(jax.random.PRNGKey(clock[0]), clock[1]), state, actions)

        self.start = jax.jit(lambda seed: start(jax.random.PRNGKey(seed)))
        self.advance = jax.jit(jax.vmap(advance_at))


class Lanes:
    """The states of `count` games. Outputs are the engine's, as NumPy arrays [V, ...]."""

    def __init__(self, engine: Engine, count: int) -> None:
        self._engine, self._count = engine, count
        self._clocks = np.zeros((count, 2), np.uint32)  # each game's seed, and the steps that it has taken
        self._states: Any = None
        self._lanes = LANES

    def reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Any:
        self._clocks[envs] = [(seed, 0) for seed in seeds]
        started = [self._engine.start(seed) for seed in self._clocks[envs, 0]]
        states, outputs = jax.tree.map(lambda *leaves: np.stack(leaves), *started)
        if self._states is None:
            self._states = jax.tree.map(lambda leaf: np.zeros((self._count, *leaf.shape[1:]), leaf.dtype), states)
        self._put(envs, states)
        return outputs

    def step(self, envs: np.ndarray, actions: Any) -> Any:
        calls = np.resize(np.arange(len(envs)), (-(-len(envs) // self._lanes), self._lanes))  # games repeat as filling
        advanced = [
            self._engine.advance(self._clocks[envs[lanes]], self.state(envs[lanes]), _rows(actions, lanes))
            for lanes in calls
        ]
        states, outputs = jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(envs)], *advanced)
        self._put(envs, states)
        self._clocks[envs, 1] += 1
        return outputs

    def forks(self, envs: np.ndarray, seeds: np.ndarray) -> "Lanes":
        """Copies of those games, with other chance from here on. A key that a state holds is drawn anew too."""

        def renewed(path: Any, leaf: np.ndarray) -> np.ndarray:
            if leaf.dtype == np.uint32 and leaf.shape[-1:] == (2,) and leaf.ndim > 1:
                own = np.random.default_rng(len(path)).integers(2**32, size=leaf.shape[1:], dtype=np.uint32)
                return own ^ seeds.astype(np.uint32).reshape(-1, *[1] * own.ndim)
            return leaf

        forks = Lanes(self._engine, len(envs))
        forks._clocks[:] = np.column_stack([seeds, self.steps(envs)])
        forks._states = jax.tree_util.tree_map_with_path(renewed, self.state(envs))
        forks._lanes = WIDE_LANES if len(envs) >= WIDE_LANES // 2 else LANES
        return forks

    def adopt(self, states: Sequence[Any]) -> None:
        """Each is a state that the engine's own `reset` or `step` gave."""
        wanted = jax.tree.structure(self._engine.start(np.uint32(0))[0])
        if any(jax.tree.structure(state) != wanted for state in states):
            raise UserError("For a JaxMARL game, env= takes the state that its latest `reset` or `step` returned.")
        self._states = jax.tree.map(lambda *leaves: np.stack(leaves), *states)

    def steps(self, envs: np.ndarray | int) -> np.ndarray:
        return self._clocks[envs, 1]

    def state(self, envs: np.ndarray | int) -> Any:
        return _rows(self._states, envs)

    def _put(self, envs: np.ndarray, states: Any) -> None:
        """A step may give a number another type than a reset does, and the wider one is kept."""

        def put(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
            if whole.dtype != part.dtype:
                whole = whole.astype(jax.numpy.promote_types(whole.dtype, part.dtype))
            whole[envs] = part
            return whole

        self._states = jax.tree.map(put, self._states, states)


def _rows(tree: Any, rows: np.ndarray | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)
