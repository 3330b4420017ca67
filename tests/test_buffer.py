import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl.buffer import GameBuffer, Segment
from lzero_marl.buffer.weights import WeightedRows
from lzero_marl.config import BufferConfig


def segment(name, T, rewarded=()):
    """Two agents, whose entities spell out (name, agent, step)."""
    entities = np.array([[[[name, n, t]] for n in range(2)] for t in range(T + 1)], np.float32)
    paid, masks = np.isin(np.arange(T + 1), rewarded), (np.ones((T + 1, 2, 1), bool), np.ones((T + 1, 2, 4), bool))
    played = np.ones((T + 1, 2), np.int32), np.full((T + 1, 2, 4), 0.25, np.float32), paid[:, None] * 1.0, paid
    return Segment(entities, *masks, *played, np.arange(T, -1, -1), np.ones(T + 1, bool), np.ones(1), 0, (1.0, 1.0))


def new_buffer(**config):
    return GameBuffer(BufferConfig(**config), np.random.default_rng(0))


@pytest.mark.parametrize("capacity", [23, 64, 200])
def test_every_step_can_be_drawn_and_no_window_leaves_its_segment(capacity):
    buffer, rng, written, lengths = new_buffer(capacity=capacity), np.random.default_rng(1), [], []
    for name in range(60):
        lengths.append(T := int(rng.integers(1, 9)))
        buffer.add(segment(name, T, [T - 1]))
        written += [(name, n, t) for n in range(2) for t in range(T + 1)]
        alive = {step for step in written[-capacity:] if step[2] < lengths[step[0]]}
        window = buffer.window(buffer.draw(3000).rows, 5)
        labels = window.entities[:, :, 0].astype(int)
        assert set(map(tuple, labels[:, 0].tolist())) == alive
        assert buffer.count() == len(alive)
        ends = np.array(lengths)[labels[:, :1, 0]]
        assert (labels[..., :2] == labels[:, :1, :2]).all()
        assert_array_equal(labels[..., 2], np.minimum(labels[:, :1, 2] + np.arange(6), ends))
        assert_array_equal(window.phi[..., 0], labels[..., 2] == ends - 1)
        rows, real, whole = buffer.teammates(window.rows[:, 0])
        team = buffer.window(rows[whole].ravel(), 0).entities.reshape(-1, 2, 3)
        assert (team[..., ::2] == labels[whole, :1, ::2]).all() and (team[..., 1] == [0, 1]).all()
        assert whole.tolist() == [(name, 0, t) in alive for name, _, t in labels[:, 0].tolist()]
        assert_array_equal(real.sum(1), 1 + whole)


def test_rows_are_drawn_in_proportion_to_their_weights():
    rows = WeightedRows(500)
    rows.set(np.array([3, 63, 64, 499]), np.array([1.0, 2, 3, 4]))
    shares = np.bincount(rows.draw(40_000, np.random.default_rng(0))) / 40_000
    assert_array_equal(np.flatnonzero(shares), [3, 63, 64, 499])
    assert_allclose(shares[shares > 0], [0.1, 0.2, 0.3, 0.4], atol=0.01)


def test_full_importance_weights_undo_both_biases():
    buffer = new_buffer(importance_exponent=1, reward_window=2, reward_fraction=0.5)
    buffer.add(segment(0, 10, [7]))
    buffer.set_errors(np.array([0, 1]), np.array([9.0, 0.1]))
    batch = buffer.draw(200_000)
    steps = buffer.window(batch.rows, 0).entities[:, 0, 0, 2].astype(int)
    assert set(steps[100_000:]) == {6, 7}
    assert_allclose(np.bincount(steps, batch.weights) / 200_000, 0.1, atol=0.004)


def test_memory_and_the_work_of_a_draw_stay_flat():
    """Work is counted, not timed: the calls that a draw makes, and the bytes that it allocates."""
    buffer, measures = new_buffer(capacity=5000), []
    tracemalloc.start()
    for _ in range(10):
        for name in range(50):
            buffer.add(segment(name, 49, [5]))
        calls, held = [], tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        sys.setprofile(lambda *_, calls=calls: calls.append(1))
        buffer.window(buffer.draw(128).rows, 5)
        sys.setprofile(None)
        measures.append((held, tracemalloc.get_traced_memory()[1] - held, len(calls)))
    tracemalloc.stop()
    assert_allclose(measures[-1], measures[0], rtol=0.25)  # a leak would make it ten times
