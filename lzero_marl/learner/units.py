"""Fitting a model's units to the buffer, at the start of a round of updates."""

import math
from collections.abc import Sequence

import torch

from lzero_marl.buffer import GameBuffer
from lzero_marl.config import PolicyConfig
from lzero_marl.model import Backbone
from lzero_marl.model.units import Units
from lzero_marl.targets.units import Rewards, centred_magnitudes, column_units, is_continuous, mean_value, reward_limits
from lzero_marl.tasks import Spec

INPUT_ROUNDS = (0, 1, 2, 4, 8, 16, 32)  # after these the inputs' units stay, since a change unsettles the encoder
EARLY_ROUNDS, LATER_PERIOD = 32, 8  # the rewards' units are fitted in every early round, and then in one of so many
INPUT_ROWS = 4096


def fit_units(models: Sequence[Backbone], buffer: GameBuffer, config: PolicyConfig) -> None:
    """Gives the model, and its target network after it, the same units."""
    units = models[0].units
    rounds = int(units.rounds)
    if rounds in INPUT_ROUNDS:
        fit_inputs(units, buffer, models[0].spec)
    if rounds < EARLY_ROUNDS or rounds % LATER_PERIOD == 0 or not models[0].magnitudes.all():
        phi, steps, terminated, team = buffer.columns(("phi", "steps", "terminated", "team"))
        rewards = Rewards(phi, steps, terminated, copies=int(team[:, 1].max()))
        if rounds == 0:  # once, while the heads are still zero
            units.value_centre.copy_(torch.from_numpy(mean_value(rewards, config.discount)))
        units.reward_limits.copy_(torch.from_numpy(reward_limits(rewards)))
        scales = centred_magnitudes(rewards, models[0].value_centre(), config.discount)
        for model in models:
            model.set_scales(*scales)
    units.rounds += 1
    for model in models[1:]:
        model.units.load_state_dict(units.state_dict())


def fit_inputs(units: Units, buffer: GameBuffer, spec: Spec) -> None:
    entities, present = buffer.columns(("entities", "present"), INPUT_ROWS)
    in_play = present & entities.any(-1)  # an agent that is out of play sees zeros
    rows = entities[in_play if in_play.any() else present]
    centre, scale = column_units(rows)
    for first, *shape in spec.pictures:  # a convolution needs all its pixels in one unit
        pixels = slice(first, first + math.prod(shape))
        centre[pixels], scale[pixels] = rows[:, pixels].mean(), rows[:, pixels].std() or 1.0
    units.continuous.fill_(is_continuous(rows))
    units.input_centre.copy_(torch.from_numpy(centre))
    units.input_scale.copy_(torch.from_numpy(scale).clamp(min=1e-30))


def fit_state_units(models: Sequence[Backbone], buffer: GameBuffer) -> None:
    """The same for the global state."""
    for units in (model.state_encoder.units for model in models):
        if int(units.rounds) in INPUT_ROUNDS:
            centre, scale = column_units(*buffer.columns(("state",), INPUT_ROWS))
            units.input_centre.copy_(torch.from_numpy(centre))
            units.input_scale.copy_(torch.from_numpy(scale).clamp(min=1e-30))
        units.rounds += 1
