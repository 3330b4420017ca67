"""The model, the planner's two paths, the targets and the loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tiny
from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.config.checking import build
from lzero_marl.config.files import merged
from lzero_marl.learner.objectives.muzero import MUZERO
from lzero_marl.learner.objectives.reanalyse import make_targets
from lzero_marl.model import TeamModel
from lzero_marl.model.team import chosen_vectors
from lzero_marl.tasks import Observation, Spec
from tiny import PLANNERS, record, replay

every_policy = pytest.mark.parametrize("policy", PLANNERS)


def shaken(policy="sf_efficientzero", targeted=True, **settings):
    """A model with no zero left in it."""
    torch.manual_seed(0)
    config, D = (
        build(PolicyConfig, merged(merged({}, tiny.DERIVED), {"type": policy, **settings})),
        2 if policy.startswith("sf") else 1,
    )
    model = TeamModel(Spec("test", 7, 3, targeted, 1, ["a", "b"] * (D > 1), [[1.0] * D]), config)
    model.set_scales(0.5, 3.0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model, config


def scene(model, B=19):
    rng, A = np.random.default_rng(0), 3 + 2 * model.spec.targeted_actions
    present, legal = rng.random((B, 6)) < 0.7, rng.random((B, A)) < 0.7
    present[:, 0] = legal[:, 1] = True
    entities = (rng.normal(size=(B, 6, 7)) * present[..., None]).astype(np.float32)
    z, w = rng.normal(size=(2, B, model.spec.num_features)).astype(np.float32)
    return Observation(entities, present, legal), z, w


def plan(model, config, inputs=None, **search):
    planner = Planner(model, replace(config, search=replace(config.search, num_simulations=30, **search)))
    return planner, planner.plan(*(inputs or scene(model)), np.random.default_rng(0))


@every_policy
@pytest.mark.parametrize("algorithm", ["gumbel", "puct"])
@pytest.mark.parametrize("targeted", [False, True])
def test_fused_and_callback_planners_agree(policy, algorithm, targeted):
    model, config = shaken(policy, targeted, learn={"unroll_steps": 2})
    (fast, ours), (slow, twin) = (plan(model, config, algorithm=algorithm, fused=fused) for fused in (True, False))
    assert fast.fused and fast.native_encoder and "callback" in slow.describe()
    assert_array_equal(ours.visits, twin.visits)
    assert_array_equal(ours.action, twin.action)
    assert_allclose(ours.action_psi, twin.action_psi, atol=1e-4)
    assert_allclose(ours.policy, twin.policy, atol=1e-3)


@every_policy
def test_the_search_walks_the_model_that_training_unrolls(policy):
    model, config = shaken(policy)
    seen, z, _ = scene(model)
    result = plan(model, config, max_considered=1, max_depth=None, sampled_actions=5)[1]
    tree, order = result.tree, result.choices[0, :, 0] if config.sampled else np.arange(5)
    parent = tree["parent"][0]
    last = next(m for m in range(1, 31) if parent[m] > 0 and parent[parent[m]] > 0)
    nodes = [parent[parent[last]], parent[last], last]
    entities, present, z = (torch.from_numpy(x[:1]) for x in (seen.entities, seen.present, z))
    actions = torch.tensor([order[tree["action"][0, nodes]].tolist()])
    latent, table = model.root(entities, present, z, 5)
    _, logits, _, legality, phi = model.unroll(latent, chosen_vectors(table, actions), table)
    walked = tree["phi"][0, nodes]
    assert_allclose(walked.cumsum(0) if config.efficient else walked, 0.5 * phi[0].detach(), atol=1e-5)
    assert_allclose(tree["prior"][0, nodes], (logits + legality)[0, 1:, order].softmax(1).detach(), atol=1e-5)


def test_the_latent_ignores_the_order_and_the_padding_of_entities():
    model, _ = shaken()
    seen, z, _ = scene(model)
    entities, present, z = (torch.from_numpy(x) for x in (seen.entities, seen.present, z))
    order, pad = [0, 4, 2, 5, 1, 3], torch.nn.functional.pad
    other = model.encode(pad(entities[:, order], (0, 0, 0, 3), value=9), pad(present[:, order], (0, 3)), z)
    assert_allclose(other.detach(), model.encode(entities, present, z).detach(), atol=1e-5)


def test_an_agent_is_not_swayed_by_what_its_teammates_see():
    model, config = shaken()
    seen, z, w = scene(model)
    before = plan(model, config, (seen, z, w))[1]
    seen.entities[1:] *= -1
    after = plan(model, config, (seen, z, w))[1]
    assert_array_equal(before.action_psi[0], after.action_psi[0])
    assert not np.allclose(before.action_psi[1], after.action_psi[1])


@pytest.mark.parametrize("policy", ["sf_muzero", "sf_sampled_efficientzero"])
def test_one_rows_new_reward_changes_no_other_rows_search(policy):
    planner = Planner(*shaken(policy))
    seen, z, _ = scene(planner.model)
    mixed, new = np.where(np.arange(len(z))[:, None] == 3, -z, z), -z
    old, some, every = (planner.plan(seen, z, w, np.random.default_rng(0), True) for w in (z, mixed, new))
    for name in ("policy", "prior", "action", "visits"):
        assert_array_equal(np.delete(getattr(some, name), 3, 0), np.delete(getattr(old, name), 3, 0))
        assert_array_equal(getattr(some, name)[3], getattr(every, name)[3])
    assert not np.allclose(old.policy[3], some.policy[3], atol=1e-5)


def test_changing_the_scales_changes_no_prediction():
    model, config = shaken()
    before = plan(model, config, rescale=True, min_q_range=1e-8)[1]
    model.set_scales(40.0, 7.0)
    assert model.scales() == (40, 7)
    assert_allclose(plan(model, config, rescale=True, min_q_range=1e-8)[1].action_psi, before.action_psi, atol=1e-4)


def targets_for(model, config, rows, terminated=True, weights=None, train_iter=0):
    """From one episode of 4 steps that pays [1, 0] at each."""
    seen = scene(model, 5)[0]
    steps, z = np.arange(4, -1, -1), np.ones(2, np.float32)
    policy = (seen.legal / seen.legal.sum(1, keepdims=True) * (steps > 0)[:, None]).astype(np.float32)
    own = {"present": seen.present[:, None], "legal": seen.legal[:, None], "policy": policy[:, None]}
    buffer = replay(record(seen.entities[:, None], np.outer(steps > 0, [1, 0]), terminated, **own))
    batch, planner = Batch(buffer, np.array(rows), np.float32(weights or [1] * len(rows))), Planner(model, config)
    values = planner.estimate(seen.entities, seen.present, np.tile(z, (5, 1)), 5).psi
    return make_targets(batch, planner, np.random.default_rng(0), train_iter), values


def test_targets_at_the_end_of_an_episode():
    model, config = shaken("sf_muzero", discount=0.5, learn={"td_lambda": 1, "bootstrap": "network"})
    ended, _ = targets_for(model, config, [2])
    assert_allclose(3 * ended.psi[0], [[1.5, 0], [1, 0], [0, 0], [0, 0]], atol=1e-6)
    assert_allclose(0.5 * ended.phi[0], [[1, 0], [1, 0], [0, 0]])
    assert ended.known.tolist() == [[1, 1, 1, 1]]
    assert_allclose(ended.policy.sum(2), [[1, 1, 0, 0]], atol=1e-6)
    assert_allclose(ended.latents.norm(dim=2), [[1, 1, 0]], atol=1e-5)
    cut, values = targets_for(model, config, [2], terminated=False)
    assert_allclose(3 * cut.psi[0, 0], [1.5, 0] + values[4] / 4, atol=1e-5)
    assert cut.known.tolist() == [[1, 1, 1, 0]]
    assert_allclose(3 * cut.psi[0, 2], values[4], atol=1e-5)


def test_efficientzero_sums_rewards_and_trusts_old_steps_less():
    model, config = shaken(discount=0.5, learn={"stale_iters": 10, "td_lambda": 1, "bootstrap": "network"})
    fresh, values = targets_for(model, config, [0])
    assert_allclose(0.5 * fresh.phi[0, :, 0], [1, 2, 3])
    assert_allclose(3 * fresh.psi[0, 0], [1.875, 0], atol=1e-6)
    assert_allclose(
        3 * targets_for(model, config, [0], train_iter=30)[0].psi[0, 0], [1.5, 0] + values[2] / 4, atol=1e-5
    )


def test_a_search_bootstrap_weighs_actions_by_the_improved_policy():
    model, config = shaken(discount=0.5, learn={"td_lambda": 0, "bootstrap": "search"}, search={"temperature": 0})
    ones = np.ones((5, 2), np.float32)
    result = Planner(model, config).plan(scene(model, 5)[0], ones, ones, np.random.default_rng(0))
    targets, _ = targets_for(model, config, [0])
    assert_allclose(3 * targets.psi[0, 0], [1, 0] + 0.5 * result.policy[1] @ result.action_psi[1], atol=1e-5)
    assert_allclose(targets.policy[0, 0], result.policy[0], atol=1e-5)


def gradient(model, config, targets):
    total, _ = MUZERO.evaluate(MUZERO.forward(model, targets, config))
    parts = torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def test_a_sample_of_weight_zero_gives_no_gradient():
    model, config = shaken(learn={"reanalyse_ratio": 0})
    one, other, second = (
        gradient(model, config, targets_for(model, config, rows, weights=weights)[0])
        for rows, weights in [([0, 1], [1, 0]), ([0, 3], [1, 0]), ([0, 3], [1, 1])]
    )
    assert_allclose(one, other, atol=1e-6)
    assert (second - other).abs().max() > 0.01
