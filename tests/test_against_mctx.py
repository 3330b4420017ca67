"""mctx is the oracle for what the search computes."""

from functools import partial

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl.mcts import SearchOptions, search
from native.tables import Tables

pytestmark = pytest.mark.xdist_group("mctx")


class Given:
    """A random generator that hands out the noise that mctx drew."""

    def __init__(self, gumbel=None, dirichlet=None):
        self.gumbel = lambda size: np.asarray(gumbel)
        self.dirichlet = lambda alpha, size: np.asarray(dirichlet)


def run_mctx(policy, tables, root, simulations, **options):
    after, logits, discount = (jnp.asarray(x) for x in (tables.next, tables.logits, tables.discount))
    reward, value = jnp.asarray(tables.phi @ tables.w), jnp.asarray(tables.psi @ tables.w)

    def step(_, __, action, state):
        new = after[state, action]
        out = {"reward": reward[state, action], "discount": discount[state, action], "value": value[new]}
        return mctx.RecurrentFnOutput(prior_logits=logits[new], **out), new

    @jax.jit  # as one program: op by op, compiling takes twice as long
    def run(state):
        start = mctx.RootFnOutput(prior_logits=logits[state], value=value[state], embedding=state)
        out = policy((), jax.random.key(0), start, step, simulations, invalid_actions=jnp.array(~root.mask), **options)
        return out, out.search_tree.summary()

    return jax.device_get(run(root.state))


def assert_same(ours, theirs, summary):
    tree = theirs.search_tree
    assert_array_equal(
        ours.tree["visits"], np.where(tree.node_visits[..., None] > 0, tree.children_visits, ours.tree["visits"])
    )
    assert_array_equal(ours.tree["count"], tree.node_visits)
    assert_array_equal(ours.visits, summary.visit_counts)
    assert_allclose(ours.value, summary.value, atol=1e-5)
    assert_allclose(ours.q[ours.visits > 0], summary.qvalues[ours.visits > 0], atol=1e-5)
    assert_allclose(ours.policy, theirs.action_weights, atol=1e-4)


@pytest.mark.parametrize(
    ("actions", "simulations", "options"),
    [
        (27, 40, {}),
        (3, 1, {}),
        (9, 33, {"max_considered": 5, "temperature": 0.0, "value_scale": 0.5, "visit_offset": 10.0}),
        (4, 30, {"max_depth": 2, "min_q_range": 3.0}),
        (6, 32, {"max_depth": 2, "rescale": False, "value_scale": 0.02}),
    ],
)
def test_gumbel(actions, simulations, options):
    tables, options = Tables(actions, actions), SearchOptions(**options)
    root = tables.root(23)
    transform = partial(
        mctx.qtransform_completed_by_mix_value,
        value_scale=options.value_scale,
        maxvisit_init=options.visit_offset,
        epsilon=options.min_q_range,
        rescale_values=options.rescale,
    )
    theirs, summary = run_mctx(
        mctx.gumbel_muzero_policy,
        *(tables, root, simulations),
        qtransform=transform,
        max_depth=options.max_depth,
        max_num_considered_actions=options.max_considered,
        gumbel_scale=options.temperature,
    )
    rng = Given(gumbel=theirs.search_tree.extra_data.root_gumbel)
    ours = search(root, tables.expand, num_simulations=simulations, rng=rng, options=options)
    assert_same(ours, theirs, summary)
    assert_array_equal(ours.action, theirs.action)


@pytest.mark.parametrize(
    ("actions", "simulations", "options"),
    [
        (6, 50, {"dirichlet_fraction": 0.0}),
        (27, 40, {}),
        (4, 30, {"max_depth": 2, "min_q_range": 3.0, "pb_c_init": 2.5, "pb_c_base": 10.0}),
    ],
)
def test_puct(actions, simulations, options):
    tables, options = Tables(actions, actions), SearchOptions(algorithm="puct", **options)
    root = tables.root(23)
    theirs, summary = run_mctx(
        mctx.muzero_policy,
        *(tables, root, simulations),
        qtransform=partial(mctx.qtransform_by_parent_and_siblings, epsilon=options.min_q_range),
        **{name: getattr(options, name) for name in ("max_depth", "pb_c_init", "pb_c_base", "dirichlet_fraction")},
    )
    action_key, noise_key, _ = jax.random.split(jax.random.key(0), 3)
    rng = Given(
        jax.random.gumbel(action_key, (23, actions)), jax.random.dirichlet(noise_key, jnp.full(actions, 0.3), (23,))
    )
    ours = search(root, tables.expand, num_simulations=simulations, rng=rng, options=options)
    assert_same(ours, theirs, summary)
    assert_array_equal(ours.action, theirs.action)
