"""Random streams. Each use has its own, so that adding an evaluation never changes a run."""

from typing import Literal, get_args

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
