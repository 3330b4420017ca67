"""Nested spaces, drawn at random: every action is in its space, and no two observations become one input."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from lzero_marl.tasks.adapters.action_spaces import action_layout, native_action
from lzero_marl.tasks.adapters.opening import described_task
from lzero_marl.utils.actions import random_actions
from test_adapters import opened


def drawn(rng, depth):
    shape, low = [(), (1,), (2,), (1, 2)][rng.integers(4)], int(rng.integers(-5, 5))
    kind = rng.integers(9 if depth else 7)
    if kind >= 7:
        parts = [drawn(rng, depth - 1) for _ in range(rng.integers(1, 3))]
        return spaces.Tuple(parts) if kind == 7 else spaces.Dict(list(zip(["obs", "b"], parts, strict=False)))
    return [
        spaces.Discrete(rng.integers(1, 6), start=low),
        spaces.MultiDiscrete(rng.integers(1, 5, shape or 1), start=np.full(shape or 1, low)),
        spaces.MultiBinary(shape or 1),
        spaces.Box(low / 3, low / 3 + 0.7, shape, [np.float32, np.float64][rng.integers(2)]),
        spaces.Box(low, low + int(rng.integers(20)), shape, [np.int8, np.int64][rng.integers(2)]),
        spaces.Box(0, [255, 60_000][wide := rng.integers(2)], shape, [np.uint8, np.uint16][wide]),
        spaces.Box(0, 1, shape, bool),
    ][kind]


class Drawn(gymnasium.Env):
    def __init__(self, seen, played):
        self.observation_space, self.action_space = seen, played

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observation_space.sample(), 0.0, False, False, {}


def as_key(value):
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else None
    return tuple(np.ravel(value).tolist() if parts is None else map(as_key, parts))


@pytest.mark.filterwarnings("ignore:The action of")
@pytest.mark.parametrize("seed", range(40))
def test_actions_stay_in_their_space_and_observations_stay_apart(seed):
    rng = np.random.default_rng(seed)
    seen, played = (spaces.Dict(a=drawn(rng, 2), b=drawn(rng, 1)) if seed % 2 else drawn(rng, 3) for _ in range(2))
    live = opened(lambda: Drawn(seen, played), **{"env.agents": 1})
    task, inputs, actions = described_task(live.name, json.dumps(live.layout), live.options), {}, {}
    seen.seed(seed)
    for _ in range(60):
        agents, rows = task.read(observation := seen.sample())
        view = task.observe(rows)
        assert inputs.setdefault(view.entities.tobytes(), as_key(observation)) == as_key(observation)
        (number,) = random_actions(view.legal, rng, task.action_parts).tolist()
        action = task.answer(observation, agents, [number])
        assert played.contains(action)
        actions[number] = as_key(action)
    assert len(set(actions.values())) == len(actions)


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Box(-3, 14, (1,), np.int64), list(range(-3, 15))),
        (spaces.Box(-128, 127, (1,), np.int8), list(range(-128, 128))),
        (spaces.Box(0, 10**6, (1,), np.int32), list(range(0, 10**6 + 1, 10**5))),
    ],
)
def test_an_integer_box_has_every_whole_number_unless_it_is_huge(space, values):
    layout = action_layout(space, "it", 11)
    assert native_action(layout, np.arange(layout["sizes"][0])[:, None]).ravel().tolist() == values


@pytest.mark.parametrize(
    "mask", [{"move": [0, 1], "tool": (np.int8([1, 0, 1]), None)}, [0, 1, 1, 0, 1, 1, 1], {"tool": ([1, 0, 1], [1, 1])}]
)
def test_a_nested_actions_mask_is_nested_like_it_or_flat(mask):
    tool = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])
    task = opened(lambda: Drawn(spaces.Discrete(2), spaces.Dict(move=spaces.Discrete(2), tool=tool)))
    first = int(isinstance(mask, dict) and "move" not in mask)
    assert task.observe(task.read(0, mask)[1]).legal[0].tolist() == [first, 1, 0, 1, 0, 1, 1, 1, 0]
