"""The native layers against NumPy, and the fused search against the callback."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lzero_marl.mcts import Fused, Linear, Match, Network, Norm, Root, SearchOptions, Step, search
from lzero_marl.mcts.network import INSTRUCTIONS, Attend, Pool, layer_arrays

every_cpu = pytest.mark.parametrize("instructions", INSTRUCTIONS)


def slow(layers, slots, actions=None):
    """The layers in NumPy. Attend and Pool treat all the rows as one set."""
    for layer in layers:
        x = np.asarray(slots[layer.source], np.float64)
        if isinstance(layer, Linear):
            y = x @ layer.weight.T + (0 if layer.bias is None else layer.bias) + slots.get(layer.add, 0)
            y = np.maximum(y, 0) if layer.relu else y
        elif isinstance(layer, Norm):
            y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * layer.weight + layer.bias
        elif isinstance(layer, Attend):
            query, key, value = x.reshape(len(x), 3, layer.heads, -1).transpose(1, 2, 0, 3)
            weights = np.exp(query @ key.transpose(0, 2, 1) / np.sqrt(key.shape[2]))
            y = (weights / weights.sum(2, keepdims=True) @ value).transpose(1, 0, 2).reshape(len(x), -1)
        elif isinstance(layer, Pool):
            y = np.concatenate([x[0], x.mean(0)])[None]
        else:
            y = (x[:, None] * actions).sum(2)
        slots[layer.target] = y
    return slots


def dense(rng, source, target, inputs, outputs, **options):
    return Linear(
        source, target, rng.normal(size=(outputs, inputs)) / inputs**0.5, rng.normal(size=outputs) / 3, **options
    )


def encoder(rng, columns, width, heads):
    return [
        dense(rng, "in", "x", columns, width, relu=True),
        Norm("x", "normed", rng.normal(size=width), rng.normal(size=width)),
        dense(rng, "normed", "qkv", width, 3 * width),
        Attend("qkv", "seen", heads),
        dense(rng, "seen", "x", width, width, add="x", relu=True)._replace(bias=None),
        Pool("x", "pooled"),
        dense(rng, "pooled", "out", 2 * width, 7),
        Norm("out", "out", rng.normal(size=7), rng.normal(size=7)),
    ]


def sets(rng, count, rows, columns):
    present = rng.random((count, rows)) < 0.7
    present[:, 0] = True
    return rng.normal(size=(count, rows, columns)), present


def slow_sets(layers, x, present):
    return np.concatenate([slow(layers, {"in": rows[real]})["out"] for rows, real in zip(x, present, strict=True)])


@every_cpu
@pytest.mark.parametrize(
    ("inputs", "outputs"), [(64, 64), (128, 128), (77, 100), (200, 70), (512, 65), (600, 64), (96, 5)]
)
def test_skipping_zeros_changes_no_bit(instructions, inputs, outputs):
    """A block's first row decides whether its zeros are skipped."""
    rng = np.random.default_rng(inputs)
    layers = [dense(rng, "x", "y", inputs, outputs), dense(rng, "x", "y", inputs, outputs, add="y", relu=True)]
    network, x = Network({"x": inputs}, layers, instructions=instructions), rng.normal(size=(30, inputs)).clip(0)
    x[-1], x[-2, -1] = 0, np.nan
    skipping, adding = (network.run(np.vstack([np.full(inputs, first), x]), ["y"])[0][1:] for first in (0, 1))
    assert_array_equal(skipping, adding)
    assert_allclose(skipping, slow(layers, {"x": x})["y"], atol=1e-5)
    assert np.isnan(skipping[-2]).all()


@every_cpu
@pytest.mark.parametrize("inputs", [4, 96, 130])
def test_a_single_output_does_not_depend_on_the_rows_beside_it(instructions, inputs):
    rng = np.random.default_rng(inputs)
    layers, x = [dense(rng, "x", "y", inputs, 1)], rng.normal(size=(60, inputs))
    x[5, 2] = np.nan
    network = Network({"x": inputs}, layers, instructions=instructions)
    alone = np.vstack([network.run(row[None], ["y"])[0] for row in x])
    assert_allclose(alone, slow(layers, {"x": x})["y"], atol=1e-5)
    for rows in range(2, len(x)):
        assert_array_equal(network.run(x[:rows], ["y"])[0], alone[:rows])


@every_cpu
@pytest.mark.parametrize("seed", range(12))
def test_linear_layers_of_any_shape(instructions, seed):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = rng.integers(1, [120, 70, 150])
    layers, x = [dense(rng, "x", "y", inputs, outputs, relu=seed % 2)], rng.normal(size=(rows, inputs))
    (y,) = Network({"x": inputs}, layers, instructions=instructions).run(x, ["y"])
    assert_allclose(y, slow(layers, {"x": x})["y"], atol=1e-5)


@every_cpu
@pytest.mark.parametrize(("count", "rows", "width", "heads"), [(31, 5, 48, 3), (3, 70, 10, 2), (60, 1, 42, 2)])
def test_attention_and_its_gradients(instructions, count, rows, width, heads):
    rng = np.random.default_rng(0)
    layers, (x, present), upstream = (
        encoder(rng, 6, width, heads),
        sets(rng, count, rows, 6),
        rng.normal(size=(count, 7)),
    )
    for trainable in (False, True):
        network = Network({"in": 6}, layers, instructions=instructions, trainable=trainable)
        assert_allclose(network.run(x, ["out"], present)[0], slow_sets(layers, x, present), atol=1e-4)
    before = (slow_sets(layers, x, present) * upstream).sum()
    for array, gradient in zip(layer_arrays(layers), network.gradients(x, "out", upstream, present), strict=True):
        direction = rng.normal(size=array.shape)
        array += 1e-8 * direction
        slope = ((slow_sets(layers, x, present) * upstream).sum() - before) / 1e-8
        array -= 1e-8 * direction
        assert (gradient * direction).sum() == pytest.approx(slope, rel=2e-3, abs=2e-3)


def problem(roots, memory, own_actions, instructions=None):
    rng, (S, size, A, D) = np.random.default_rng(0), (21, 9, 5, 3)
    layers = [
        dense(rng, "action", "hidden", size, 70),
        dense(rng, "state", "hidden", S, 70, add="hidden", relu=True),
        dense(rng, "hidden", "next_state", 70, S, add="state"),
        Norm("next_state", "next_state", np.ones(S), np.zeros(S)),
        dense(rng, "next_state", "value", S, D),
        dense(rng, "next_state", "query", S, size),
        Match("query", "logits", A),
        dense(rng, "hidden", "reward", 70, D),
    ]
    if memory:
        layers += [
            dense(rng, "hidden", "next_memory", 70, memory, add="memory"),
            dense(rng, "next_memory", "reward", memory, D, add="reward"),
        ]
    actions = rng.normal(size=(roots, A, size) if own_actions else (A, size)) / 3
    inputs = {"state": S, "action": size} | ({"memory": memory} if memory else {})
    mask = (rng.random((roots, A)) < 0.7) | np.eye(A, dtype=bool)[rng.integers(A, size=roots)]
    start = (rng.normal(size=(roots, n)) for n in (S + memory, A, D))
    root = Root(*start, mask, rng.normal(size=(roots, D)), 2 * bool(memory), memory)

    def expand(state, action):
        vectors = actions[np.arange(roots), action] if own_actions else actions[action]
        out = slow(layers, {"state": state[:, :S], "memory": state[:, S:], "action": vectors}, actions)
        after = np.hstack([out["next_state"], out.get("next_memory", state[:, S:])])
        return Step(after, out["logits"], out["value"], out["reward"], 0.9)

    return root, Fused(Network(inputs, layers, instructions=instructions), actions, 0.9), expand


def run(root, model, algorithm="gumbel", threads=1):
    options = SearchOptions(algorithm=algorithm)
    return search(root, model, num_simulations=25, rng=np.random.default_rng(1), options=options, threads=threads)


@every_cpu
@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
@pytest.mark.parametrize(("roots", "memory", "own_actions"), [(1, 0, False), (53, 4, False), (101, 0, True)])
def test_the_fused_search_is_the_callback_search(instructions, algorithm, roots, memory, own_actions):
    root, fused, expand = problem(roots, memory, own_actions, instructions)
    ours, twin = run(root, fused, algorithm), run(root, expand, algorithm)
    assert_array_equal(ours.visits, twin.visits)
    assert_array_equal(ours.action, twin.action)
    assert_allclose(ours.action_psi, twin.action_psi, atol=1e-4)
    assert_allclose(ours.policy, twin.policy, atol=1e-3)


@pytest.mark.parametrize("threads", [2, 3, 1000])
def test_threads_change_no_bit(threads):
    root, fused, _ = problem(203, 4, True)
    one, many = run(root, fused), run(root, fused, threads=threads)
    assert one.tree.nodes.tobytes() == many.tree.nodes.tobytes()
    for name in ("action", "policy", "action_psi"):
        assert_array_equal(getattr(one, name), getattr(many, name))


def test_a_nan_in_one_state_is_an_error():
    root, fused, _ = problem(100, 0, False)
    root.state[77, 3] = np.nan
    with pytest.raises(FloatingPointError):
        run(root, fused, threads=2)


def test_a_network_that_does_not_fit_the_root_is_refused():
    root, fused, _ = problem(7, 4, False)
    for bad_root, bad_model, message in [
        (root._replace(state=root.state[:, 1:]), fused, "Root.state has shape"),
        (root._replace(memory=3), fused, "'memory' has width 4"),
        (root._replace(logits=root.logits[:, :4], mask=None), fused, "'logits' has width 5"),
        (root._replace(value=root.value[:, 0], weights=None), fused, "'reward' has width 3"),
        (root, fused._replace(actions=fused.actions.T), "Fused.actions has shape"),
        (root, fused._replace(network="net"), "a callback or a Fused"),
        (root, problem(7, 0, False)[1], "no slot 'memory'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            run(bad_root, bad_model)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([Linear("y", "z", np.ones((2, 3)))], "no slot 'y'"),
        ([Linear("x", "y", np.ones((2, 4)))], "weight of Linear 'y' has shape"),
        ([Linear("x", "y", np.ones((2, 3)), np.ones(3))], "bias of Linear 'y' has shape"),
        ([Linear("x", "y", np.ones((2, 3)), add="x")], "Slot 'x' has width 3"),
        ([Linear("x", "x", np.ones((3, 3)))], "cannot write the slot that it reads"),
        ([Attend("x", "y", 2)], "cannot split"),
        ([Linear("x", "y", np.ones((3, 3))), Attend("y", "z", 1)], "a Pool after"),
        ([Pool("x", "y"), Linear("x", "z", np.ones((3, 3)))], "no slot 'x'"),
        ([("x", "y")], "not a layer"),
        ([], "a layer with weights"),
    ],
)
def test_layers_that_do_not_fit_together_are_refused(layers, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Network({"x": 3}, layers)


def test_new_weights_must_have_the_old_shapes():
    network = Network({"x": 3}, [Linear("x", "y", np.ones((2, 3)))])
    network.load([Linear("x", "y", np.array([[1, 2, 3], [4, 5, 6]]))])
    assert_array_equal(network.run([[1, 0, -1]], ["y"])[0], [[-2, -2]])
    with pytest.raises(ValueError, match="shapes"):
        network.load([Linear("x", "y", np.ones((3, 2)))])


@every_cpu
@pytest.mark.parametrize("opening", ["sum", "state first", "action read again"])
@pytest.mark.parametrize(("roots", "actions", "own_actions"), [(3, 11, False), (60, 6, False), (60, 6, True)])
def test_reusing_a_parent_s_term_gives_the_callback_s_tree(instructions, opening, roots, actions, own_actions):
    rng, (S, size) = np.random.default_rng(2), (64, 5)
    first, second = ("state", "action") if opening == "state first" else ("action", "state")
    widths = {"state": S, "action": size}
    layers = [
        dense(rng, first, "inner", widths[first], 96),
        dense(rng, second, "inner", widths[second], 96, add="inner", relu=True),
        dense(rng, "inner", "next_state", 96, S, relu=True),
        dense(rng, "action", "reward", size, 1)
        if opening == "action read again"
        else dense(rng, "inner", "reward", 96, 1),
        dense(rng, "next_state", "value", S, 1, add="reward", relu=True),
        dense(rng, "next_state", "logits", S, actions),
    ]
    table = rng.normal(size=(roots, actions, size) if own_actions else (actions, size))
    root = Root(rng.normal(size=(roots, S)), rng.normal(size=(roots, actions)), rng.normal(size=roots))

    def expand(state, action):
        out = slow(
            layers, {"state": state, "action": table[np.arange(roots), action] if own_actions else table[action]}
        )
        return Step(out["next_state"], out["logits"], out["value"][:, 0], out["reward"][:, 0], 0.9)

    network = Network(widths, layers, instructions=instructions)
    assert network.opens_with_sum == (opening != "state first")
    ours, twin = run(root, Fused(network, table, 0.9), "puct"), run(root, expand, "puct")
    assert_array_equal(ours.tree["parent"], twin.tree["parent"])
    assert_allclose(ours.tree["value"], twin.tree["value"], atol=1e-4)
