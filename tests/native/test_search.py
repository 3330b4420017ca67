"""The search through a callback. Tests in this folder need only NumPy, and also run under the sanitizers."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl import UserError
from lzero_marl.mcts import Root, SearchOptions, Step, Tree, search
from native.tables import Tables

both = pytest.mark.parametrize("algorithm", ["gumbel", "puct"])


def run(root, expand, simulations=16, tree=None, **options):
    rng = np.random.default_rng(0)
    return search(root, expand, num_simulations=simulations, rng=rng, options=SearchOptions(**options), tree=tree)


def flat(actions, value=0.0):
    return lambda state, _: Step(
        state, np.zeros((len(state), actions)), np.full(len(state), value), np.zeros(len(state)), 1
    )


def root_of(logits, mask=None):
    return Root(np.zeros(len(logits)), np.array(logits), np.zeros(len(logits)), mask)


@both
def test_priors_are_a_softmax_over_legal_actions(algorithm):
    root = root_of([[9, 0, 9, np.log(3)]], [[0, 1, 0, 1]])
    assert_allclose(
        run(root, flat(4), algorithm=algorithm, dirichlet_fraction=0).prior, [[0, 0.25, 0, 0.75]], atol=1e-6
    )


def test_noise_is_mixed_into_the_prior_before_the_mask():
    root = root_of(np.log([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]) + 500, [[1, 1, 1], [1, 0, 1]])
    noise = np.random.default_rng(0).dirichlet([0.3] * 3, 2)
    mixed = (0.6 * np.array([[0.5, 0.25, 0.25], [0.1, 0.1, 0.8]]) + 0.4 * noise) * root.mask
    prior = run(root, flat(3), algorithm="puct", dirichlet_fraction=0.4, dirichlet_alpha=0.3).prior
    assert_allclose(prior, mixed / mixed.sum(1, keepdims=True), atol=1e-4)


@both
@pytest.mark.parametrize("simulations", [0, 1, 20])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_illegal_actions_get_nothing(algorithm, simulations, scale):
    tables = Tables(1, actions=7)
    tables.logits *= scale
    root = tables.root(200)
    result = run(root, tables.expand, simulations, algorithm=algorithm)
    assert root.mask[np.arange(200), result.action].all()
    assert not result.policy[~root.mask].any()
    assert not result.visits[~root.mask].any()
    assert_allclose(result.policy.sum(1), 1, atol=1e-5)
    assert_array_equal(result.visits.sum(1), simulations)


def test_more_actions_considered_than_legal_tries_each_legal_one_once():
    assert_array_equal(run(root_of([[5.0, 0, 1, 2, 3]], [[0, 1, 0, 1, 1]]), flat(5), 3).visits, [[0, 1, 0, 1, 1]])


@both
def test_a_logit_of_minus_infinity_rules_an_action_out_below_the_root(algorithm):
    def expand(state, action):
        return flat(3)(state, action)._replace(logits=np.array([[0, -np.inf, 0]]))

    tree = run(root_of([[0.0, 0, 0]]), expand, 40, algorithm=algorithm).tree
    assert tree["visits"][0, 1:].sum(0)[1] == 0 < tree["visits"][0, 1:].sum()


@both
def test_a_root_is_not_swayed_by_a_neighbour_with_larger_values(algorithm):
    tables = Tables(2)
    root, options = tables.root(2), {"algorithm": algorithm, "temperature": 0, "dirichlet_fraction": 0}
    pair = run(root._replace(weights=tables.w * [[1], [1000]]), tables.expand, 50, **options)
    alone = run(Root(*(part[:1] for part in root[:4]), tables.w), tables.expand, 50, **options)
    assert_array_equal(pair.visits[0], alone.visits[0])


@both
@pytest.mark.parametrize(("simulations", "mask"), [(30, [1, 1, 1]), (1, [1, 1, 1]), (30, [0, 0, 1])])
def test_degenerate_searches_are_finite(algorithm, simulations, mask):
    result = run(root_of([[0.0, 0, 0]], [mask]), flat(3), simulations, algorithm=algorithm)
    assert_array_equal(result.q, 0)
    assert_allclose(result.policy.sum(), 1, atol=1e-6)
    assert mask[result.action[0]]


@both
def test_without_simulations_the_action_is_drawn_from_the_prior(algorithm):
    result = run(root_of(np.log([[0.1, 0.6, 0.3]] * 5000)), None.__eq__, 0, algorithm=algorithm)
    assert_allclose(np.bincount(result.action) / 5000, [0.1, 0.6, 0.3], atol=0.02)
    assert_allclose(result.policy[0], [0.1, 0.6, 0.3], atol=1e-6)


@both
@pytest.mark.parametrize("max_depth", [None, 2])
@pytest.mark.parametrize("seed", range(4))
def test_backed_up_psi_times_w_is_the_scalar_value(algorithm, max_depth, seed):
    tables = Tables(seed, actions=2 + 3 * seed)
    result = run(tables.root(), tables.expand, 37, algorithm=algorithm, max_depth=max_depth)
    tree, tried = result.tree, result.visits > 0
    used = tree["count"] > 0
    assert_allclose(result.psi @ tables.w, result.value, atol=1e-5)
    assert_allclose(tree["psi"][used] @ tables.w, tree["value"][used], atol=1e-5)
    assert_allclose(result.action_psi[tried] @ tables.w, tree["q"][:, 0][tried], atol=1e-5)


def test_a_chain_has_the_values_worked_out_by_hand():
    root = Root(np.zeros(1), [[0.0]], [[0.0, 4.0]], weights=[1, -1])
    result = run(root, lambda state, _: Step(state, [[0.0]], [[8.0, 0.0]], [[1.0, 2.0]], 0.5), 2)
    # Returns: [0, 4], then [1, 2] + [4, 0], then [1, 2] + [0.5, 1] + [2, 0].
    assert_allclose(result.psi, [[8.5 / 3, 3]], atol=1e-6)
    assert_allclose(result.action_psi, [[[4.25, 2.5]]], atol=1e-6)


@both
@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_value_prefix_gives_the_same_search_as_its_rewards(algorithm, steps):
    tables = Tables(3, actions=2)
    root = tables.root()

    def with_prefix(state, action):  # the running sum lives in the columns that the search clears
        step = tables.expand(state[:, 0].astype(int), action)
        prefix = state[:, 1:] + step.reward
        return step._replace(state=np.column_stack([step.state, prefix]), reward=prefix)

    prefixed = root._replace(state=np.pad(root.state[:, None] * 1.0, ((0, 0), (0, 3))), prefix_steps=steps, memory=3)
    ours, plain = run(prefixed, with_prefix, 60, algorithm=algorithm), run(root, tables.expand, 60, algorithm=algorithm)
    assert_array_equal(ours.visits, plain.visits)
    assert_allclose(ours.action_psi, plain.action_psi, atol=1e-5)


def test_a_reused_tree_gives_the_same_results_and_leaves_earlier_ones_alone():
    tree, pairs = Tree(), []
    for seed, (roots, actions, simulations) in enumerate([(9, 6, 30), (2, 13, 4), (40, 3, 11), (40, 3, 11)]):
        tables = Tables(seed, actions)
        root = tables.root(roots)
        pairs.append((run(root, tables.expand, simulations, tree), run(root, tables.expand, simulations)))
    for reused, fresh in pairs:
        for name in ("action", "policy", "prior", "visits", "value", "q", "psi"):
            assert_array_equal(getattr(reused, name), getattr(fresh, name))


@both
@pytest.mark.parametrize("field", ["logits", "value", "reward", "discount"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_model_that_is_not_finite_is_an_error(algorithm, field, bad):
    tables = Tables(0)

    def expand(state, action):
        step = tables.expand(state, action)
        getattr(step, field)[-1] = bad
        return step

    with pytest.raises(FloatingPointError, match="NaN or an infinity"):
        run(tables.root(), expand, algorithm=algorithm)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros(5)}, "Root.logits has shape"),
        ({"logits": np.full((7, 5), "x")}, "real numbers"),
        ({"value": np.zeros((6, 3))}, "Root.value has shape"),
        ({"mask": np.ones((5, 7))}, "Root.mask has shape"),
        ({"mask": np.zeros((7, 5))}, "no legal action"),
        ({"weights": None}, "Root.weights must say"),
        ({"weights": np.ones(4)}, "Root.weights has shape"),
        ({"state": np.zeros(8)}, "Root.state has 8 rows"),
        ({"state": np.array([None] * 7)}, "must hold numbers"),
        ({"memory": 2}, "Root.memory"),
    ],
)
def test_a_bad_root_is_refused(change, message):
    tables = Tables(0)
    with pytest.raises((ValueError, TypeError), match=message):
        run(tables.root()._replace(**change), tables.expand)


@pytest.mark.parametrize("field", Step._fields[:5])
def test_a_step_of_the_wrong_shape_or_type_is_refused(field):
    tables = Tables(0)
    for spoil, error in [(lambda x: x[:-1], ValueError), (lambda x: x.astype(complex), TypeError)]:

        def expand(state, action, spoil=spoil):
            step = tables.expand(state, action)
            return step._replace(**{field: spoil(getattr(step, field))})

        with pytest.raises(error, match=f"Step.{field}"):
            run(tables.root(), expand)


@pytest.mark.parametrize(
    "options", [{"algorithm": "uct"}, {"max_depth": 0}, {"max_considered": 0}, {"temperature": -1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        run(root_of([[0.0]]), flat(1), **options)


def test_a_search_past_the_limit_is_refused_before_it_allocates():
    root = root_of(np.zeros((1000, 100)))
    tracemalloc.start()
    with pytest.raises(UserError, match="past the limit of 50,000,000"):
        run(root, flat(100), 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
    with pytest.raises(UserError, match="limit of 2 GiB"):
        run(Root(np.zeros((1, 10**6)), [[0.0]], [0.0]), flat(1), 1000)


def test_memory_is_linear_in_the_roots():
    peaks = []
    for roots in (256, 2048):
        tracemalloc.start()
        run(root_of(np.zeros((roots, 6))), flat(6), 50)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert 7 < peaks[1] / peaks[0] < 8.2


def test_the_search_imports_neither_torch_nor_di_engine():
    code = "import sys, lzero_marl.mcts; assert not {'torch', 'ding'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_with_a_side_for_each_node_each_chooses_for_itself():
    """The first ends it for (1, 0), or lets the second choose between (3, 1) and the `last`."""
    for last, best in (((0, 2), 0), ((2, 2.5), 1)):
        paid = np.array([[(1, 0), (0, 0)], [(3, 1), last], [(0, 0), (0, 0)]], float)

        def expand(state, action, paid=paid):
            after = np.where((state == 0) & (action == 1), 1, 2)
            return Step(after, np.zeros((1, 2)), np.zeros((1, 2)), paid[state, action], 1.0, np.eye(2)[after % 2])

        root = Root(np.zeros(1, int), np.zeros((1, 2)), np.zeros((1, 2)), weights=np.array([1.0, 0]))
        result = search(
            root,
            expand,
            num_simulations=200,
            rng=np.random.default_rng(0),
            options=SearchOptions("puct", 0, dirichlet_fraction=0),
        )
        assert result.action == [best]
        visits = result.tree["visits"][0, result.tree["child"][0, 0, 1]]
        assert visits[1] > visits[0]
        np.testing.assert_allclose(result.action_psi[0], [(1, 0), visits @ paid[1] / (visits.sum() + 1)], rtol=1e-5)
