"""Refusing to plan in copies that do not play like their original."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks.base import Simulator, Task
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.sandbox import Sandbox
from lzero_marl.utils.seeds import episode_seed, stream
from lzero_marl.utils.snapshots import CopyError

STRETCHES, STRETCH_STEPS = 8, 4
ADVICE = (
    "Give the environment get_state() and set_state(state), which must cover all that a step reads or changes "
    "(docs/simulator.md)."
)
Trace = list[tuple[bytes, bytes, bool]]  # each step's observations and rewards, and whether it was the last


def check_forks(task: Task) -> None:
    """Plays some stretches at random: first in two copies, and then in their original."""
    rng, episode, observations = stream("selection", 0), 0, None
    with task.trial() as simulator:
        for _ in range(STRETCHES):
            if observations is None:
                observations, episode = simulator.reset(episode_seed("selection", 0, episode)), episode + 1
            actions, trace = check_twins(task, simulator, task.flatten(observations), rng)
            real, observations = _played(task, simulator, actions)
            if real != trace and _repeats(task):
                raise UserError(f"A copy of {task.name} does not play like its original. {ADVICE}")


def check_twins(
    task: Task, simulator: Simulator, observations: np.ndarray, rng: np.random.Generator
) -> tuple[list[np.ndarray], Trace]:
    """The part that leaves the original alone: two copies must play alike. Returns their actions, and what came."""
    actions, trace = list[np.ndarray](), Trace()
    with Sandbox(0, exact=True) as sandbox:
        try:
            first, second = simulator.forks([None, None], sandbox)
        except CopyError as error:
            raise UserError(f"{task.name} cannot be copied to plan in ({error}). {ADVICE}") from error
        try:
            latest: Any = observations
            while latest is not None and len(actions) < STRETCH_STEPS:
                actions.append(random_actions(task.observe(latest).legal, rng, task.action_parts))
                step, latest = _played(task, first, actions[-1:], len(actions) - 1)
                trace += step
            sandbox.rewind()
            is_alike = _played(task, second, actions)[0] == trace
        except Exception as error:
            raise UserError(f"A copy of {task.name} raised {type(error).__name__}: {error}. {ADVICE}") from error
    if not is_alike and _repeats(task):
        raise UserError(f"Two copies of {task.name} do not play alike, so they share some state. {ADVICE}")
    return actions, trace


def _played(task: Task, simulator: Simulator, actions: Sequence[np.ndarray], first: int = 0) -> tuple[Trace, Any]:
    """With the last observations, or None if the episode has ended. Each step has global streams of its number."""
    trace, observations = Trace(), None
    for number, action in enumerate(actions, first):
        with GlobalStreams().installed(number):
            step = simulator.step(action.copy())
        observations, ended = task.flatten(step.observations), bool(step.terminated or step.truncated)
        rewards = np.asarray(step.info.get("own_phi", step.phi), np.float32)
        trace.append((observations.tobytes(), rewards.tobytes(), ended))
        if ended:
            return trace, None
    return trace, observations


def _repeats(task: Task) -> bool:
    """If not even a seed gives the same episode twice, as with chance from the clock, there is nothing to compare."""
    return bool(getattr(task, "layout", {}).get("repeats", True))
