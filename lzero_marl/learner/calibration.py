"""Fitting a model's units to the buffer, at the start of a round of updates."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from lzero_marl.buffer import Replay
from lzero_marl.buffer.record import team_rewards
from lzero_marl.config import PolicyConfig
from lzero_marl.model import Backbone
from lzero_marl.model.units import Units
from lzero_marl.targets.scales import (
    Rewards,
    centred_magnitudes,
    column_units,
    is_continuous,
    mean_value,
    reward_limits,
)
from lzero_marl.tasks import Spec

INPUT_ROUNDS = (0, 1, 2, 4, 8, 16, 32)  # after these the inputs' units stay, since a change unsettles the encoder
EARLY_ROUNDS, LATER_PERIOD = 32, 8  # the rewards' units are fitted in every early round, and then in one of so many
INPUT_ROWS, FEWEST_STEPS = 4096, 64  # agents' observations that the inputs' units come from, and their steps


def fit_units(models: Sequence[Backbone], buffer: Replay, config: PolicyConfig) -> None:
    """Gives the model, and its target network after it, the same units."""
    units = models[0].units
    rounds = int(units.rounds)
    if rounds in INPUT_ROUNDS:
        fit_inputs(units, buffer, models[0].spec)
    if rounds < EARLY_ROUNDS or rounds % LATER_PERIOD == 0 or not models[0].magnitudes.all():
        rewards = stored_rewards(buffer)
        if rounds == 0:  # once, while the heads are still zero
            units.value_centre.copy_(torch.from_numpy(mean_value(rewards, config.discount)))
        units.reward_limits.copy_(torch.from_numpy(reward_limits(rewards)))
        fixed = config.learn.reward_scale
        scales = (fixed, fixed) if fixed else centred_magnitudes(rewards, models[0].value_centre(), config.discount)
        for model in models:
            model.set_scales(*scales)
    units.rounds += 1
    for model in models[1:]:
        model.units.load_state_dict(units.state_dict())


def stored_rewards(buffer: Replay) -> Rewards:
    stored = buffer.stored(["rewards", "shares", "team", "steps", "terminated"])
    by_team = team_rewards(stored.rewards, stored.shares, stored.team).astype(np.float32)
    team, step = np.nonzero(np.arange(1, by_team.shape[1])[:, None] <= stored.team.max(1))
    return Rewards(by_team[step, team + 1], stored.steps[step], stored.terminated[step])


def fit_inputs(units: Units, buffer: Replay, spec: Spec) -> None:
    stored = buffer.stored(["entities", "present"], max(INPUT_ROWS // buffer.agents, FEWEST_STEPS))
    in_play = stored.present & stored.entities.any(-1)  # an agent that is out of play sees zeros
    rows = stored.entities[in_play if in_play.any() else stored.present]
    rows = units.compressed(torch.from_numpy(rows).to(units.rounds.device)).cpu().numpy()
    centre, scale = column_units(rows)
    for first, *shape in spec.pictures:  # a convolution needs all its pixels in one unit
        pixels = slice(first, first + math.prod(shape))
        centre[pixels], scale[pixels] = rows[:, pixels].mean(), rows[:, pixels].std() or 1.0
    units.continuous.fill_(is_continuous(rows))
    units.input_centre.copy_(torch.from_numpy(centre))
    units.input_scale.copy_(torch.from_numpy(scale).clamp(min=1e-30))


def fit_state_units(models: Sequence[Backbone], buffer: Replay) -> None:
    """The same for the global state."""
    for units in (model.state_encoder.units for model in models):
        if int(units.rounds) in INPUT_ROUNDS:
            centre, scale = column_units(buffer.stored(["training_state"], INPUT_ROWS).training_state)
            units.input_centre.copy_(torch.from_numpy(centre))
            units.input_scale.copy_(torch.from_numpy(scale).clamp(min=1e-30))
        units.rounds += 1
