"""Random streams. Each use has its own, so that adding an evaluation never changes a run."""

import random
import sys
from typing import Any, Literal, get_args

import numpy as np

Use = Literal["test", "validation", "training", "acting", "targets", "buffer", "selection", "recording", "building"]
_USES = get_args(Use)
_SPAN = 2**28


def stream(use: Use, seed: int, *more: int) -> np.random.Generator:
    return np.random.default_rng([seed, _USES.index(use), *more])


def episode_seed(use: Use, seed: int, episode: int) -> int:
    """An environment's seed. Each use has its own range: `eval` never replays what training or its evaluations saw."""
    start = int(np.random.SeedSequence([seed, _USES.index(use)]).generate_state(1)[0])
    return _USES.index(use) * _SPAN + (start + episode) % _SPAN


def is_generator(value: Any) -> bool:
    of_torch = getattr(sys.modules.get("torch"), "Generator", ())  # if it is not imported, it is not used
    return isinstance(value, (random.Random, np.random.Generator, np.random.RandomState, of_torch))


def reseed(source: Any, seed: int) -> None:
    """A generator or a space, in place."""
    if isinstance(source, np.random.Generator | np.random.BitGenerator):
        bits: Any = getattr(source, "bit_generator", source)
        bits.state = type(bits)(seed).state
    else:
        word = int(np.random.SeedSequence(seed).generate_state(1)[0])  # some keep only 32 bits
        (source.manual_seed if hasattr(source, "manual_seed") else source.seed)(word)
