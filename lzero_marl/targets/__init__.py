"""Returns, psi targets and schedules, as pure functions. Axes: B windows, T steps, D features."""

from lzero_marl.targets.returns import (
    advantage_weights,
    fit_weights,
    largest_magnitudes,
    successor_targets,
    value_prefix,
)
from lzero_marl.targets.schedules import decayed

__all__ = ["advantage_weights", "decayed", "fit_weights", "largest_magnitudes", "successor_targets", "value_prefix"]
