"""Copies of the user's environment to plan in: by its `get_state` and `set_state`, or else by copying all of it."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lzero_marl.tasks.adapters.masks import layers
from lzero_marl.tasks.base import Simulator, Transition
from lzero_marl.tasks.vector import Views
from lzero_marl.utils.sandbox import Sandbox
from lzero_marl.utils.seeds import reseed
from lzero_marl.utils.snapshots import Snapshot


def forks_of(simulator: Any, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
    """Of an `OwnSimulator`. What the team may not know is redrawn in those of the real one."""
    if (keeper := _layer_with(simulator.game.env, "get_state", "set_state")) is not None:
        return _restored_forks(simulator, keeper, seeds, sandbox)
    snapshot = sandbox.snapshot(simulator, [(simulator.task, simulator.task)])
    forks = [snapshot.copy(seed) for seed in seeds]
    for fork, seed in zip(forks, seeds, strict=True):
        _resample(fork, seed)
    return forks


class RestoredFork(Simulator):
    """One state of an `engine` that many forks take turns at. `shell` has copies of the wrappers around that."""

    def __init__(self, shell: Any, engine: Any, state: Any) -> None:
        self._shell, self._engine, self._state = shell, engine, state
        self._views: Views | None = None

    def reset(self, seed: int) -> Any:
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Transition:
        self._engine.set_state(self._state)
        step = self._shell.step(actions)
        self._state = self._engine.get_state()
        self._views = copy.deepcopy(self._shell.native_views())  # another fork's step may write over the engine's
        return step

    def native_views(self) -> Views | None:
        return self._views

    def insist(self, exact: Sequence[Any]) -> None:
        self._shell.insist(exact)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        kept = [(each, each) for each in (self._shell.task, *layers(self._engine))]
        snapshot = sandbox.snapshot((self._shell, self._state), kept)
        return [_started(snapshot, self._engine, seed) for seed in seeds]


def _restored_forks(simulator: Any, keeper: Any, seeds: Sequence[int | None], sandbox: Sandbox) -> list[Simulator]:
    engine, state = sandbox.once(keeper, partial(_engine_like, keeper, sandbox))
    replaced = [(simulator.task, simulator.task), *zip(layers(keeper), layers(engine), strict=True)]
    snapshot = sandbox.snapshot((simulator, state), replaced)
    return [_started(snapshot, engine, seed) for seed in seeds]


def _engine_like(keeper: Any, sandbox: Sandbox) -> tuple[Any, Any]:
    """A copy to play in, and the real state. If the copy has to share a part with the `keeper`, that is put back."""
    state, whole = Snapshot(keeper.get_state()), sandbox.snapshot(keeper, tolerant=True)
    engine, real = whole.copy(None), state.copy(None)
    if not whole.is_whole:
        sandbox.at_the_end(partial(keeper.set_state, state.copy(None)))
    sandbox.borrow(_generators_in(engine))
    return engine, real


def _started(snapshot: Snapshot, engine: Any, seed: int | None) -> RestoredFork:
    """A state may hold its generator's, in any form. So the generators are seeded once it is set."""
    shell, state = snapshot.copy(seed)
    if seed is not None:
        engine.set_state(state)
        for number, generator in enumerate(_generators_in(engine), 1):
            reseed(generator, seed + (number << 40))
        _resample(shell, seed)
        state = Snapshot(engine.get_state()).copy(None)
    return RestoredFork(shell, engine, state)


def _resample(fork: Any, seed: int | None) -> None:
    if seed is not None and not fork.is_fork and (owner := _layer_with(fork.game.env, "resample")) is not None:
        owner.resample(np.random.default_rng([seed, 1]))
    fork.is_fork = True


def _generators_in(engine: Any) -> list[Any]:
    return Snapshot(vars(engine), [(engine, engine)], tolerant=True).generators


def _layer_with(env: Any, *methods: str) -> Any:
    """The outermost that has them itself, and does not just pass the call on."""

    def has(layer: Any, name: str) -> bool:
        return callable(getattr(type(layer), name, None) or getattr(layer, "__dict__", {}).get(name))

    return next((layer for layer in layers(env) if all(has(layer, name) for name in methods)), None)
