"""A replay sampler that favours recent steps."""

from dataclasses import dataclass

import numpy as np

import lzero_marl
from lzero_marl.extend import ALGORITHMS


@dataclass
class Options:
    recent_steps: int = 4000  # counting each agent's apart
    recent_share: float = 0.5  # of a batch


def favour_recent(buffer, count, config):
    """Rows of the buffer, and their weights in the loss. Drawing from `buffer.rng` keeps a resumed run exact."""
    fresh = round(count * config.options["recent_share"])
    recent = buffer.drawable()[-config.options["recent_steps"] :]  # oldest first
    rows, weights = buffer.prioritised(count)  # the stock sampler
    replaced = buffer.rng.choice(count, fresh, replace=False)
    rows[replaced], weights[replaced] = buffer.rng.choice(recent, fresh), np.float32(1)
    return rows, weights


ALGORITHM = ALGORITHMS["ma_muzero"].variant("recent", sampler=favour_recent, options=Options)

if __name__ == "__main__":
    lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/sampler", max_env_step=16_000)
