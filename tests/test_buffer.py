import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl import UserError
from lzero_marl.buffer.excerpt import Excerpt
from lzero_marl.buffer.weights import WeightedRows


def episode(name, T, rewarded=(), agents=2):
    """Its entities spell out (name, agent, step)."""
    entities = np.array([[[[name, n, t]] for n in range(agents)] for t in range(T + 1)], np.float32)
    return tiny.record(entities, np.isin(np.arange(T + 1), rewarded)[:, None])


@pytest.mark.parametrize("length", [6, 23, 100])
def test_every_step_can_be_drawn_and_no_window_leaves_its_episode(length):
    buffer, rng, written, lengths = tiny.replay(length=length, agents=3), np.random.default_rng(1), [], []
    for name in range(60):
        lengths.append(T := int(rng.integers(1, 9)))
        buffer.add(episode(name, T, [T - 1], agents=1 + name % 3))
        written += [(name, t) for t in range(T + 1)]
        alive = {(old, n, t) for old, t in written[-length:] for n in range(1 + old % 3) if t < lengths[old]}
        window = buffer.window(buffer.draw(5000).rows, 5)
        labels = window.entities[:, :, 0].astype(int)
        assert set(map(tuple, labels[:, 0].tolist())) == alive and buffer.count() == len(alive)
        ends = np.array(lengths)[labels[:, :1, 0]]
        assert (labels[..., :2] == labels[:, :1, :2]).all()
        assert_array_equal(labels[..., 2], np.minimum(labels[:, :1, 2] + np.arange(6), ends))
        assert_array_equal(window.phi[..., 0], labels[..., 2] == ends - 1)
        rows, real = buffer.teammates(window.rows[:, 0])
        assert_array_equal(real.sum(1), 1 + labels[:, 0, 0] % 3)
        (team, place), mates = np.nonzero(real), buffer.window(rows[real], 0).entities[:, 0, 0]
        assert (mates[:, ::2] == labels[team, 0, ::2]).all() and (mates[:, 1] == place).all()


def test_rewards_are_kept_by_agent_and_become_each_teams_in_a_window():
    rewards, team = np.float32([[1, 20, 300, 4000], [0] * 4])[..., None], np.array([[1, 2, 1, 2]] * 2)
    buffer = tiny.replay(episode(0, 1, agents=4).plus(rewards=rewards, team=team, shares=np.array([[1, 0.5] * 2] * 2)))
    window = buffer.window(np.arange(4), 0)
    assert (window.rewards.ravel().tolist(), window.phi.ravel().tolist()) == ([1, 20, 300, 4000], [301, 2010] * 2)
    assert buffer.teammates(np.arange(4))[0].tolist() == [[0, 2], [1, 3]] * 2


def test_a_wider_task_widens_the_columns_and_leaves_nothing_behind():
    narrow, wide = (tiny.record(np.full((3, 1, rows, 2), rows, np.float32), np.zeros((3, 1))) for rows in (1, 2))
    buffer = tiny.replay(narrow, wide, length=6)
    assert buffer.stored(["present"]).present.sum((1, 2)).tolist() == [1, 1, 1, 2, 2, 2]
    buffer.add(narrow), buffer.add(narrow)
    assert buffer.stored(["entities"]).entities[:, 0, :, 0].tolist() == [[1, 0]] * 6


def test_a_history_stays_inside_its_episode_and_what_is_not_overwritten():
    buffer = tiny.replay(*(episode(T, T, agents=1).plus(age=np.arange(T + 1)) for T in (4, 3)), length=7)
    history = buffer.history(np.array([3, 0]), 3, 2, ["entities"])  # the second overwrote two steps of the first
    assert history.entities[..., 0, 2].tolist() == [[2, 2, 2, 3, 4, 4], [0, 0, 1, 2, 3, 3]]
    assert history.real.astype(int).tolist() == [[0, 0, 1, 1, 1, 0], [0, 1, 1, 1, 1, 0]]


def test_an_excerpt_reads_like_the_whole_and_refuses_to_reach_further():
    buffer = tiny.replay(*(episode(T, T, [1]).plus(age=np.arange(T + 1)) for T in (9, 2, 12, 5)), length=25)
    batch = buffer.draw(50)
    excerpt = Excerpt(batch, before=2, after=3)
    for read in (lambda b, rows: b.window(rows, 3).phi, lambda b, rows: b.history(rows, 2, 3, ["entities"]).entities):
        assert_array_equal(read(excerpt, excerpt.rows), read(buffer, batch.rows))
    excerpt.rewrite("actions", excerpt.window(excerpt.rows, 3).rows, None)
    assert_array_equal(excerpt.rewrites[0][1], buffer.window(batch.rows, 3).rows)
    with pytest.raises(UserError, match="only the batch's own windows"):
        excerpt.window(excerpt.rows, 4)


def test_rows_are_drawn_in_proportion_to_their_weights():
    rows = WeightedRows(500)
    rows.set(np.array([3, 63, 64, 499]), np.array([1.0, 2, 3, 4]))
    shares = np.bincount(rows.draw(40_000, np.random.default_rng(0))) / 40_000
    assert_array_equal(np.flatnonzero(shares), [3, 63, 64, 499])
    assert_allclose(shares[shares > 0], [0.1, 0.2, 0.3, 0.4], atol=0.01)


def test_importance_weights_undo_the_priorities_and_stay_below_two():
    buffer = tiny.replay(episode(0, 10, [7]))
    buffer.set_errors(np.array([0, 1]), np.array([90.0, 0.1]))
    batch = buffer.draw(200_000)
    steps = buffer.window(batch.rows, 0).entities[:, 0, 0, 2].astype(int)
    assert (steps == 0).mean() > 0.4 and batch.weights.max() < 2
    assert_allclose(np.bincount(steps, batch.weights) / 200_000, 0.1, atol=0.004)


def test_later_steps_count_for_more():
    buffer = tiny.replay(*(episode(n, 5).plus(train_iter=np.full(6, 32 * n)) for n in range(3)))
    batch = buffer.draw(100_000)
    names = buffer.window(batch.rows, 0).entities[:, 0, 0, 0].astype(int)
    assert_allclose(np.bincount(names, batch.weights) / 100_000, [1 / 9, 3 / 9, 5 / 9], atol=0.01)


def test_memory_and_the_work_of_a_draw_stay_flat():
    """Work is counted, not timed: the calls that a draw makes, and the bytes that it allocates."""
    buffer, measures = tiny.replay(length=2500, agents=2), []
    tracemalloc.start()
    for _ in range(10):
        for name in range(50):
            buffer.add(episode(name, 49, [5]))
        calls, held = [], tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        sys.setprofile(lambda *_, calls=calls: calls.append(1))
        buffer.window(buffer.draw(128).rows, 5)
        sys.setprofile(None)
        measures.append((held, tracemalloc.get_traced_memory()[1] - held, len(calls)))
    tracemalloc.stop()
    assert_allclose(measures[-1], measures[0], rtol=0.25)  # a leak would make it ten times
