"""Many games of one JAX engine, stepped under `vmap`. Axes: V games."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

LANES = 16  # of every call, so that there is one compilation, and an episode does not depend on its company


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

    def reset(self, envs: np.ndarray, seeds: Sequence[int]) -> Any:
        self._clocks[envs] = [(seed, 0) for seed in seeds]
        started = [self._engine.start(seed) for seed in self._clocks[envs, 0]]
        states, outputs = jax.tree.map(lambda *leaves: np.stack(leaves), *started)
        if self._states is None:
            self._states = jax.tree.map(lambda leaf: np.zeros((self._count, *leaf.shape[1:]), leaf.dtype), states)
        self._put(envs, states)
        return outputs

    def step(self, envs: np.ndarray, actions: Any) -> Any:
        calls = np.resize(np.arange(len(envs)), (-(-len(envs) // LANES), LANES))  # games repeat to fill the last
        advanced = [
            self._engine.advance(self._clocks[envs[lanes]], self.state(envs[lanes]), _rows(actions, lanes))
            for lanes in calls
        ]
        states, outputs = jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(envs)], *advanced)
        self._put(envs, states)
        self._clocks[envs, 1] += 1
        return outputs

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
