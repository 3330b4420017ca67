"""Short random play, to find out what an environment does not declare."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import count, islice
from typing import Any, Literal, NamedTuple

import numpy as np

from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.adapters.instances import SOLE, Make, close
from lzero_marl.tasks.adapters.libraries import game_of
from lzero_marl.tasks.adapters.masks import layers
from lzero_marl.tasks.adapters.metrics import holders
from lzero_marl.tasks.adapters.simulator import OwnSimulator
from lzero_marl.tasks.adapters.spaces import Layout
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import Transition
from lzero_marl.tasks.vector import watched
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.content import content_hash
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.hangs import within
from lzero_marl.utils.seeds import episode_seed, stream

FEATURE_STEPS = 2000  # the most that look for each of `env.features`
TRACE_STEPS, TRACE_EPISODES = 24, 3  # the most in a trace
TRACE_SECONDS, FEWEST_STEPS = 1.0, 4  # that of a slow simulator is shorter


class Played(NamedTuple):
    episode: int
    observations: np.ndarray  # before the step
    step: Transition


Trace = list[tuple[bytes, bytes, bool]]


def random_play(
    task: OwnTask, simulator: OwnSimulator, seed: int = 0, before_step: Callable[[], None] = lambda: None
) -> Iterator[Played]:
    """Endless. It draws the same each time, and leaves the program's streams alone."""
    streams, rng = GlobalStreams(), stream("selection", seed)

    def call(kind: str, method: Callable[[Any], Any], argument: Any) -> Any:
        def with_streams() -> Any:
            with streams.installed(argument if kind == "reset" else None):
                return method(argument)

        return watched(task.name, task.options, kind, with_streams)

    for episode in count():
        observations, done = call("reset", simulator.reset, episode_seed("selection", seed, episode)), False
        while not done:
            before_step()
            step = call(
                "step", simulator.step, random_actions(task.observe(observations).legal, rng, task.action_parts)
            )
            if not (np.isfinite(observations).all() and np.isfinite(step.phi).all()):
                raise UserError(f"An observation or a reward of {task.name} holds a NaN or an infinity.")
            yield Played(episode, observations, step)
            observations, done = step.observations, step.terminated or step.truncated


def by_playing(task: OwnTask, env: Any, patience: float) -> Layout:
    """Whether a seed repeats, whether waiting agents can be observed, and why there is only one copy, if there is."""

    def simulator(env: Any, shows_waiting: bool = False) -> OwnSimulator:
        game = in_own_streams(lambda: game_of(task.name, env, task.layout["api"] == "tuple", shows_waiting))
        return OwnSimulator(task, game)

    first = simulator(env)
    trace = _first_trace(task, first)
    again = _compared(task, random_play(task, first), trace)
    found: Layout = {"repeats": again != "differs"}
    if task.layout["api"] == "turns":
        observed = _compared(task, random_play(task, simulator(env, shows_waiting=True)), trace)
        found["shows_waiting"] = observed == "same" or observed == again == "differs"
    try:
        second = within(patience, lambda: in_own_streams(task.make))
    except Exception as error:
        return found | {"sole": f"a second one cannot be opened ({type(error).__name__}: {error})"}
    if list(layers(second))[-1] is list(layers(env))[-1]:
        SOLE.users_own.add(task.make)
        return found | {"sole": "its function gives the same instance each time"}
    try:
        is_shared = again != "fails" and _share_state(task, first, simulator(second), trace, found["repeats"])
    except Exception:  # it could be made, but not started
        is_shared = True
    with suppress(Exception):
        close(second)
    SOLE.forget(task.make)
    return found | ({"sole": "its copies share their state or their connection"} if is_shared else {})


def in_own_streams(call: Make) -> Any:
    with GlobalStreams().installed(0):
        return call()


def check_features(task: OwnTask) -> None:
    """Here, where a mistake is reported plainly, and not after a run that found nothing."""
    wanted, seen = {*task.rewards.info_keys, *filter(None, [task.options.shaping])}, set[str]()
    if not wanted:
        return
    with closing(in_own_streams(task.simulator)) as simulator:
        for _ in islice(random_play(task, simulator), FEATURE_STEPS):
            seen.update(str(key) for info in simulator.outcome.infos.values() if isinstance(info, dict) for key in info)
            if wanted <= seen:
                return
    missing = min(wanted - seen)
    setting = "env.shaping" if missing == task.options.shaping else "env.features"
    raise UserError(
        f"{setting}: '{missing}' was in no info of {task.name} in {FEATURE_STEPS:,} random steps. If it is rare, "
        f"put a 0 there on the other steps. {suggest(missing, seen) if seen else ''}".rstrip()
    )


def check_metrics(task: OwnTask) -> None:
    """The same for `env.metrics`. An episode that outlasts the check has no last step to show."""
    wanted, seen, has_ended = set(task.options.metrics), set[str](), False
    if not wanted:
        return
    with closing(in_own_streams(task.simulator)) as simulator:
        for _, _, step in islice(random_play(task, simulator), FEATURE_STEPS):
            if step.terminated or step.truncated:
                has_ended = True
                seen.update(str(key) for info in holders(simulator.outcome.infos) for key in info)
            if wanted <= seen:
                return
    if has_ended:
        missing, others = min(wanted - seen), seen - set(task.agent_names)
        raise UserError(
            f"env.metrics: '{missing}' was in no last info of {task.name} in {FEATURE_STEPS:,} random steps. If it is "
            f"rare, put None there in the other episodes. {suggest(missing, others) if others else ''}".rstrip()
        )


def _first_trace(task: OwnTask, simulator: OwnSimulator) -> Trace:
    """It ends before a late failure of the environment's own, which is for training to report, after it has saved."""
    steps, start = Trace(), time.monotonic()
    try:
        for played in islice(random_play(task, simulator), TRACE_STEPS):
            steps.append(_noted(task, played))
            is_slow = len(steps) >= FEWEST_STEPS and time.monotonic() - start > TRACE_SECONDS
            if is_slow or (played.episode + 1 == TRACE_EPISODES and steps[-1][2]):
                break
    except Exception as error:
        if not steps or isinstance(error, UserError):
            raise
    return steps


def _compared(task: OwnTask, play: Iterator[Played], trace: Trace) -> Literal["same", "differs", "fails"]:
    try:
        is_same = [_noted(task, played) for played in islice(play, len(trace))] == trace
    except Exception:
        return "fails"
    return "same" if is_same else "differs"


def _share_state(task: OwnTask, one: OwnSimulator, other: OwnSimulator, trace: Trace, is_repeatable: bool) -> bool:
    """Whether playing one copy changes the other: in what it gives, or in the data that it and its code can reach.

    A counter or a log changes too, but only the state of an episode comes back with its seed.
    """

    def data_after(steps: int, seed: int) -> str:
        with suppress(Exception):
            list(islice(random_play(task, other, seed), steps))
        inner = getattr(one.game.env, "unwrapped", one.game.env)
        return content_hash((type(inner), getattr(inner, "__dict__", {})), None, follow=True)

    if _compared(task, random_play(task, one), trace[:1]) == "fails":  # the other has taken its connection
        return True
    first, between = data_after(1, 0), data_after(FEWEST_STEPS, 1)
    if first != between and (not is_repeatable or data_after(1, 0) == first):
        return True
    if not is_repeatable:
        return False
    disturbance = random_play(task, one, 2)

    def disturb() -> None:
        with suppress(Exception):  # which has ended its play
            next(disturbance)

    return _compared(task, random_play(task, other, before_step=disturb), trace) != "same"


def _noted(task: OwnTask, played: Played) -> tuple[bytes, bytes, bool]:
    """What those who act have seen and been paid, and whether the episode has ended."""
    _, observations, step = played
    seen = observations[task.acting(observations)]
    return seen.tobytes(), step.info["own_phi"].tobytes(), step.terminated or step.truncated
