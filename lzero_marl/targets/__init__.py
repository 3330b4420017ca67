"""Returns and psi targets, as pure functions. Axes: B windows, T steps, D features."""

from lzero_marl.targets.returns import (
    advantage_weights,
    fit_weights,
    largest_magnitudes,
    successor_targets,
    unit_reward,
    value_prefix,
    with_regrets,
)

__all__ = [
    "advantage_weights",
    "fit_weights",
    "largest_magnitudes",
    "successor_targets",
    "unit_reward",
    "value_prefix",
    "with_regrets",
]
