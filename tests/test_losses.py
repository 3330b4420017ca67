"""Whole losses against slow twins, written as plain loops over one episode. And the optimiser against torch's."""

import copy
import math

import numpy as np
import pytest
import torch

import tiny
from lzero_marl.agent.greedy import GreedyPolicy
from lzero_marl.agent.planner import Planner
from lzero_marl.buffer import Batch
from lzero_marl.config import PolicyConfig
from lzero_marl.config.checking import build
from lzero_marl.config.files import merged
from lzero_marl.learner.objectives.muzero import MUZERO
from lzero_marl.learner.objectives.qlearning import Q_LEARNING
from lzero_marl.learner.optimiser import Descent, FlatAdamW, decay
from lzero_marl.model.stock import stock_model
from lzero_marl.tasks import Spec

STEPS, AGENTS, ENTITIES, COLUMNS, ACTIONS, FEATURES = 8, 3, 6, 7, 5, 2
REWARD_SCALE, VALUE_SCALE, DISCOUNT, Z = 0.5, 3.0, 0.8, torch.tensor([2.0, 0.5])
# Team targets have a twin of their own.
PLAIN = merged(merged({}, tiny.DERIVED), {"learn": {"bootstrap": "network", "lr_schedule": "constant"}})
STARTS, WEIGHTS = [0, 3, 6, 7], [0.4, 1.7, 1.1, 0.8]  # the last two windows run past the end


def models(kind, **settings):
    """A model, and a target network with other weights."""
    config = build(PolicyConfig, merged(merged({}, PLAIN), {"type": kind, "discount": DISCOUNT, **settings}))
    pair = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        pair.append(stock_model(Spec("test", COLUMNS, ACTIONS, False, 1, ["a", "b"], [Z.tolist()]), config))
        pair[-1].set_scales(REWARD_SCALE, VALUE_SCALE)
        for parameter in pair[-1].parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
    return *pair, config


def episode(terminated, agents=AGENTS):
    rng, rows = np.random.default_rng(0), (STEPS + 1, agents)
    actions, legal = rng.integers(ACTIONS, size=rows), rng.random((*rows, ACTIONS)) < 0.6
    np.put_along_axis(legal, actions[..., None], True, 2)
    steps, policy = np.arange(STEPS, -1, -1), rng.random(legal.shape, np.float32) * legal
    policy = policy / policy.sum(2, keepdims=True) * (steps > 0)[:, None, None]
    phi = (rng.normal(size=(STEPS + 1, FEATURES)) * (steps > 0)[:, None]).astype(np.float32)
    entities, z = rng.normal(size=(*rows, ENTITIES, COLUMNS)).astype(np.float32), np.tile(Z.numpy(), (STEPS + 1, 1))
    return tiny.record(entities, phi, terminated, legal=legal, actions=actions, policy=policy, z=z)


def batch_of(played):
    return Batch(tiny.replay(played), np.array(STARTS) * played.team.shape[1], np.float32(WEIGHTS))  # the first agent


def latent_of(model, played, t, agent=0):
    return model.encode(torch.tensor(played.entities[t, agent])[None], torch.ones(1, ENTITIES, dtype=bool), Z[None])[0]


def heads_of(model, latent):
    return [output[0, 0] for output in model.prediction(latent[None, None], model.actions.plain)]


def slow_muzero(model, target, config, played, filler):
    """`filler` [B, K] has the arbitrary actions that follow the episode's end."""
    learn, terminated, phi = config.learn, played.terminated[0], torch.tensor(played.rewards[:, 0])

    @torch.no_grad()
    def estimate(t):
        return heads_of(target, latent_of(target, played, min(t, STEPS)))[1] * VALUE_SCALE

    def bootstrap(t):
        return estimate(t) * (0 if t >= STEPS and terminated else 1)

    def lambda_return(t, last):
        if t >= min(last, STEPS):
            return bootstrap(t)
        later = (1 - learn.td_lambda) * bootstrap(t + 1) + learn.td_lambda * lambda_return(t + 1, last)
        return phi[t] + DISCOUNT * later

    def preference(start, t):
        advantage = (lambda_return(t, start + learn.td_steps) - estimate(t)) @ (Z / Z.max()) / VALUE_SCALE
        return math.exp(min(advantage / (learn.behaviour_temperature * 0.1), 3)) if t < STEPS else 0.0

    cells = [
        (start, weight, k) for start, weight in zip(STARTS, WEIGHTS, strict=True) for k in range(learn.unroll_steps + 1)
    ]
    mean_preference = sum(weight * preference(start, start + k) for start, weight, k in cells) / len(cells)
    losses = dict.fromkeys(MUZERO.losses, 0.0)
    for start, weight, k in cells:
        t, share = start + k, weight / len(cells)
        known = t <= STEPS or terminated
        if k == 0:
            latent, memory = latent_of(model, played, t), torch.zeros(model.dynamics.memory_size)
        else:
            action = played.actions[t - 1, 0] if t <= STEPS else filler[STARTS.index(start), k - 1]
            latent, memory, predicted = model.dynamics(latent, memory, model.actions.plain[action])
            earned = phi[start:t].sum(0) if config.efficient else phi[min(t - 1, STEPS)]
            losses["reward"] += share * known * (predicted - earned / REWARD_SCALE).square().sum()
            if t <= STEPS:
                losses["consistency"] += share * (
                    1 - torch.cosine_similarity(latent, latent_of(target, played, t).detach(), 0)
                )
        logits, psi, legality = heads_of(model, latent)
        losses["value"] += share * known * (psi - lambda_return(t, start + learn.td_steps) / VALUE_SCALE).square().sum()
        if t < STEPS:
            legal = np.flatnonzero(played.legal[t, 0]).tolist()
            log_prior, unmasked = logits[legal].log_softmax(0), (logits.detach() + legality).log_softmax(0)
            for action, log_p in zip(legal, log_prior, strict=True):
                losses["policy"] -= share * played.policy[t, 0, action].item() * log_p
                losses["entropy"] += share * log_p.exp() * log_p
                losses["mask"] += share * log_p.detach().exp() * (log_p.detach() - unmasked[action])
                if action == played.actions[t, 0]:
                    losses["behaviour"] -= share * preference(start, t) / mean_preference * log_p
    return losses


def assert_same(model, total, logs, losses, weights):
    assert {name: logs[f"{name}_loss"] for name in losses} == pytest.approx(
        {name: loss.item() for name, loss in losses.items()}, rel=1e-3
    )
    slow_total = sum(weights[name] * loss for name, loss in losses.items())
    ours, theirs = (
        torch.autograd.grad(x, list(model.parameters()), materialize_grads=True) for x in (total, slow_total)
    )
    torch.testing.assert_close(total, slow_total, rtol=1e-4, atol=0)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("terminated", [False, True])
@pytest.mark.parametrize("kind", ["sf_muzero", "sf_efficientzero"])
def test_muzeros_loss_is_that_of_plain_loops(kind, terminated):
    weights = {"policy": 1.3, "value": 7, "reward": 0.6, "consistency": 2.5, "behaviour": 0.8, "entropy": 0.2}
    learn = {f"{name}_weight": weight for name, weight in weights.items()}
    model, target, config = models(kind, learn=learn | {"reanalyse_ratio": 0, "behaviour_temperature": 0.3})
    played = episode(terminated, agents=1)
    targets = MUZERO.targets(batch_of(played), Planner(target, config), np.random.default_rng(0), 0)
    total, logs = MUZERO.evaluate(MUZERO.forward(model, targets, config))
    losses = slow_muzero(model, target, config, played, targets.actions.argmax(2))
    assert_same(model, total, logs, losses, weights | {"mask": 1})


@pytest.mark.parametrize("terminated", [False, True])
def test_the_loss_of_summed_conservative_q_learning_is_that_of_plain_loops(terminated):
    model, target, config = models("sf_q", q={"mixer": "vdn", "cql_weight": 0.3, "temperature": 0.5})
    model.log_multiplier.data.zero_()
    played, w, losses = episode(terminated), Z / Z.max(), {"value": 0.0, "cql": 0.0}

    def psi(network, t, agent):
        return network.prediction(latent_of(network, played, t, agent)[None], network.actions.plain)[0]

    for start, weight in zip(STARTS, WEIGHTS, strict=True):
        end, share = min(start + 3, STEPS), weight / len(STARTS)
        wanted = (
            sum(DISCOUNT ** (t - start) * torch.tensor(played.rewards[t, 0]) for t in range(start, end)) / VALUE_SCALE
        )
        team = 0
        for agent in range(AGENTS):
            if end < STEPS or not terminated:
                later = psi(target, end, agent).detach()[played.legal[end, agent]]
                wanted = wanted + DISCOUNT ** (end - start) * later[(later @ w).argmax()]
            now, action = psi(model, start, agent), played.actions[start, agent]
            team = team + now[action]
            losses["cql"] += (
                share / AGENTS * ((now @ w / 0.5)[played.legal[start, agent]].logsumexp(0) - now[action] @ w / 0.5)
            )
        losses["value"] += share * (team - wanted).square().sum()
    targets = Q_LEARNING.targets(batch_of(played), GreedyPolicy(target, config), np.random.default_rng(0), 0)
    assert_same(
        model, *Q_LEARNING.evaluate(Q_LEARNING.forward(model, targets, config)), losses, {"value": 200, "cql": 0.3}
    )


@pytest.mark.parametrize("cloning", [False, True])
def test_a_weight_given_by_name_leaves_the_condition_on_its_loss(cloning):
    weights = {"value": 3, "cql": 5, "cloning": 7, "lagrange": 11}
    model, target, config = models("sf_q", q={"cloning_iters": int(cloning)}, learn={"loss_weights": weights})
    model.log_multiplier.data.fill_(math.log(2))
    targets = Q_LEARNING.targets(batch_of(episode(True)), GreedyPolicy(target, config), np.random.default_rng(0), 0)
    total, logs = Q_LEARNING.with_weights(weights).evaluate(Q_LEARNING.forward(model, targets, config))
    wanted = 7 * logs["cloning_loss"] if cloning else 3 * logs["value_loss"] + 2 * 5 * logs["cql_loss"]
    assert total.item() == pytest.approx(wanted) and logs["cql_weight"] == pytest.approx(10)


def descent_for(module, **learn):
    return Descent(
        dict(module.named_parameters()),
        build(PolicyConfig, merged(merged({}, PLAIN), {"learn": learn})),
        FlatAdamW,
        decay,
    )


def test_the_flat_optimiser_is_adamw_with_clipping():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    flat = descent_for(ours, learning_rate=0.05, weight_decay=0.1, max_grad_norm=20)
    adam = torch.optim.AdamW(theirs.parameters(), 0.05, weight_decay=0.1)
    for step in range(5):
        x = torch.randn(4, 3) * 3**step
        norm = flat.backward(ours(x).square().sum())
        flat.step()
        adam.zero_grad()
        theirs(x).square().sum().backward()
        assert norm == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs.parameters(), 20).item(), rel=1e-4)
        adam.step()
    torch.testing.assert_close(ours.weight, theirs.weight)


@pytest.mark.parametrize(
    ("kind", "quarter", "end"),
    [
        ("constant", 16, 16),
        ("linear", 12.25, 1),
        ("cosine", 13.8033, 1),
        ("exponential", 8, 1),
        ("inverse", 16 / 4.75, 1),
    ],
)
def test_a_schedule_falls_then_stays_and_resumes_anywhere(kind, quarter, end):
    learn = {"learning_rate": 0.016, "lr_schedule": kind, "lr_final_ratio": 1 / 16, "lr_decay_iters": 100}
    rates, descent = [], descent_for(torch.nn.Linear(3, 2), **learn)
    for step in range(250):
        rates.append(1000 * descent.rate)
        if step in (7, 100, 150):
            state, descent = descent.state_dict(), descent_for(torch.nn.Linear(3, 2), **learn)
            descent.load_state_dict(state, step)
        descent.step()
    assert [rates[step] for step in (0, 25, 100, 249)] == pytest.approx([16, quarter, end, end], rel=1e-5)
