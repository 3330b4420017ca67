"""Fitting a model's units to the buffer, at the start of a round of updates."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from lzero_marl.buffer import Replay
from lzero_marl.buffer.record import team_rewards
from lzero_marl.config import PolicyConfig
from lzero_marl.model import Backbone
from lzero_marl.model.stock import input_layers, value_biases
from lzero_marl.model.units import Units
from lzero_marl.targets.scales import (
    Rewards,
    centred_magnitudes,
    column_units,
    largest_counted,
    mean_value,
    usual_rewards,
)
from lzero_marl.tasks import Spec

EARLY_ROUNDS, LATER_PERIOD = 32, 8  # units are fitted in every early round, and then in one of so many
INPUT_ROWS, INPUT_NUMBERS, FEWEST_STEPS = 4096, 2**20, 64  # the most that the inputs' units come from, and the least
CENTRE_SHARE = 0.1  # of the way that the centre of values moves in a fit
MOST_UNITS = 16  # that the largest usual reward or return in all of replay may come to
LEAST_SHARE = 0.1  # that a new fit has in the inputs' units, where the change can be folded into the weights


def fit_units(models: Sequence[Backbone], buffer: Replay, config: PolicyConfig, is_first: bool) -> None:
    """Gives the model, and its target network after it, the same units. `is_first` is for a run's first round."""
    rounds = int(models[0].units.rounds)
    if is_first or rounds < EARLY_ROUNDS or rounds % LATER_PERIOD == 0 or not models[0].magnitudes.all():
        latest = _latest_steps(buffer)
        _fit_inputs(models, buffer, latest)
        _fit_rewards(models, buffer, latest, config)
    for model in models:
        model.units.rounds.fill_(rounds + 1)


def stored_rewards(buffer: Replay, latest: int | None = None) -> Rewards:
    stored = buffer.stored(["rewards", "shares", "team", "steps", "terminated"], latest=latest)
    by_team = team_rewards(stored.rewards, stored.shares, stored.team).astype(np.float32)
    team, step = np.nonzero(np.arange(1, by_team.shape[1])[:, None] <= stored.team.max(1))
    return Rewards(by_team[step, team + 1], stored.steps[step], stored.terminated[step])


def input_units(units: Units, buffer: Replay, spec: Spec, latest: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the scale of each column of the stored observations."""
    count = min(INPUT_ROWS, INPUT_NUMBERS // spec.entity_size) // buffer.agents
    stored = buffer.stored(["entities", "present"], max(count, FEWEST_STEPS), latest)
    in_play = stored.present & stored.entities.any(-1)  # an agent that is out of play sees zeros
    rows = stored.entities[in_play if in_play.any() else stored.present]
    rows = units.compressed(torch.from_numpy(rows).to(units.rounds.device)).cpu().numpy()
    centre, scale, is_number = *np.zeros((2, spec.entity_size)), np.ones(spec.entity_size, bool)
    for first, *shape in spec.pictures:  # a convolution needs all its pixels in one unit
        pixels = slice(first, first + math.prod(shape))
        centre[pixels], scale[pixels], is_number[pixels] = rows[:, pixels].mean(), rows[:, pixels].std(), False
    centre[is_number], scale[is_number] = column_units(rows[:, is_number])
    return centre, scale


def _latest_steps(buffer: Replay) -> int:
    """How many were played in the later half of training so far. A dataset's all count."""
    played_at = buffer.stored(["train_iter"]).train_iter
    return int(np.count_nonzero(played_at >= played_at[-1] // 2))


def _fit_inputs(models: Sequence[Backbone], buffer: Replay, latest: int) -> None:
    first = models[0]
    share = 2 / (int(first.units.rounds) + 2)
    if any(weight.requires_grad for weight in first.encoder.parameters()) or share == 1:
        fitted = input_units(first.units, buffer, first.spec, latest)
        for model in models:
            _move(model.units, fitted, share, input_layers(model))
    if first.spec.state_size:
        fitted = column_units(buffer.stored(["training_state"], INPUT_ROWS, latest).training_state)
        for encoder in (model.state_encoder for model in models):
            _move(encoder.units, fitted, 2 / (int(encoder.units.rounds) + 2), [encoder.layers[0]])
            encoder.units.rounds += 1


def _move(units: Units, fitted: tuple[np.ndarray, np.ndarray], share: float, readers: Sequence[nn.Module]) -> None:
    """Networks that cannot take the change into their weights get a running mean, which moves ever less."""
    units.move_towards(*fitted, max(share, LEAST_SHARE) if readers else share, readers)


def _fit_rewards(models: Sequence[Backbone], buffer: Replay, latest: int, config: PolicyConfig) -> None:
    stored = stored_rewards(buffer)
    largest = largest_counted(stored.phi)
    rewards = usual_rewards(stored_rewards(buffer, latest), largest)
    centre, mean = models[0].value_centre().copy(), mean_value(rewards, config.discount)
    if not models[0].units.rounds:  # the heads are still zero
        centre = mean
    elif value_biases(models[0]):
        shift = CENTRE_SHARE * (mean - centre)
        centre += shift
        for model in models:
            for bias in value_biases(model):
                bias.data -= torch.from_numpy(shift / model.scales()[1]).to(bias)
    fixed = config.learn.reward_scale
    scales = (fixed, fixed) if fixed else _magnitudes(rewards, usual_rewards(stored, largest), centre, config)
    for model in models:
        model.units.value_centre.copy_(torch.from_numpy(centre))
        model.units.largest_reward.fill_(largest)
        model.set_scales(*scales)


def _magnitudes(latest: Rewards, stored: Rewards, centre: np.ndarray, config: PolicyConfig) -> list[float]:
    """Those of the latest steps, since the heads' errors grow with their units and early blunders would hide small
    costs. But after a stretch with no reward, an old one must not become thousands of units."""
    recent, overall = (np.array(centred_magnitudes(each, centre, config.discount)) for each in (latest, stored))
    return np.maximum(recent, overall / MOST_UNITS).tolist()
