"""Native code never stands in for a model that it is not. The oracle is plain torch, called by hand."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

import tiny
from lzero_marl import Agent, train
from lzero_marl.agent.native import NativeEncoders, encoder_program
from lzero_marl.agent.planner import Planner
from lzero_marl.extend import ALGORITHMS, Dynamics, EntityEncoder, Prediction, TeamModel
from lzero_marl.learner.objectives.muzero import MUZERO
from lzero_marl.model.operations import encoded
from lzero_marl.model.team import chosen_vectors
from test_model import scene, shaken, targets_for
from test_resume import state


def half_gradient(x):
    return 0.5 * x + 0.5 * x.detach()


class Gated(EntityEncoder):
    def forward(self, rows, present):
        return super().forward(rows, present) * (1 + self.gate)


class Clamped(Dynamics):
    def forward(self, latent, memory, action):
        latent, memory, phi = super().forward(latent, memory, action)
        return latent.clamp(-1, 1), memory, phi


class ClampedValue(Prediction):
    def forward(self, latents, actions):
        logits, psi, legality = super().forward(latents, actions)
        return logits, psi.clamp(-0.2, 0.2), legality


class Scaled(EntityEncoder):
    def forward(self, rows, present):
        return half_gradient(super().forward(rows, present))


class Centred(EntityEncoder):
    def forward(self, rows, present):
        return super().forward(rows - self.mean, present)


class Encoding(TeamModel):
    def encode(self, entities, present, z):
        return super().encode(entities.tanh(), present, z)


class Unrolling(TeamModel):
    def unroll(self, latent, vectors, table):
        latents, logits, psi, legality, phi = super().unroll(latent.tanh(), vectors, table)
        return latents, logits, psi + torch.arange(psi.shape[1])[:, None], legality, phi


def changed(model, name, monkeypatch):
    """Makes one change, and returns what makes it matter later, as training would."""
    encoder, dynamics = model.encoder, model.dynamics
    classes = {
        "zero branch": (encoder, Gated),
        "clamp": (dynamics, Clamped),
        "clamped value": (model.prediction, ClampedValue),
    }
    classes |= {"gradient scaling": (encoder, Scaled), "running mean": (encoder, Centred)}
    classes |= {"encode": (model, Encoding), "unroll": (model, Unrolling)}
    if name in classes:
        classes[name][0].__class__ = classes[name][1]
    if name == "zero branch":
        encoder.gate = nn.Parameter(torch.zeros(model.latent_size))
        return lambda: encoder.gate.data.fill_(0.3)
    if name == "running mean":
        encoder.register_buffer("mean", torch.zeros(model.columns))
        return lambda: encoder.mean.fill_(0.7)
    if name == "encoder epsilon":
        encoder.blocks[0].norm.eps = 0.1
    if name == "dynamics epsilon":
        dynamics.norm.eps = 0.1
    if name == "another layer":
        dynamics.change = nn.Sequential(dynamics.change, nn.Tanh())
    if name == "forward hook":
        dynamics.state.register_forward_hook(lambda module, inputs, output: output.clamp(max=0.1))
    if name == "backward hook":
        encoder.out.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] / 2,))
    if name == "weight norm":
        nn.utils.parametrizations.weight_norm(encoder.out)
    if name == "edited encoder":
        forward = EntityEncoder.forward
        monkeypatch.setattr(EntityEncoder, "forward", lambda *inputs: half_gradient(forward(*inputs)).clamp(max=1))
    if name == "edited dynamics":  # in operations that native code has
        forward = Dynamics.forward
        monkeypatch.setattr(Dynamics, "forward", lambda self, x, *rest: forward(self, self.norm(x), *rest))
    return lambda: None


ENCODER, SEARCH = "fused, .* kernels, with the encoder in torch, since the", "callback into torch on cpu, since the"
CHANGES = {
    "none": r"fused, \w+ kernels$",
    "zero branch": f"{ENCODER} encoder is a Gated$",
    "encode": f"{ENCODER} model overrides encode$",
    "unroll": f"{SEARCH} model overrides unroll$",
    "clamp": f"{SEARCH} dynamics is a Clamped$",
    "clamped value": f"{SEARCH} prediction is a ClampedValue$",
    "gradient scaling": f"{ENCODER} encoder is a Scaled$",
    "running mean": f"{ENCODER} encoder is a Centred$",
    "encoder epsilon": f"{ENCODER} .* epsilon of 0.1$",
    "dynamics epsilon": f"{SEARCH} .* epsilon of 0.1$",
    "another layer": f"{SEARCH} dynamics holds a Sequential$",
    "forward hook": f"{SEARCH} dynamics has a hook",
    "backward hook": f"{ENCODER} encoder has a hook",
    "weight norm": f"{ENCODER} encoder holds a ParametrizedLinear$",
    "edited encoder": f"{ENCODER} .* operation that native code lacks$",
    "edited dynamics": r"fused, \w+ kernels$",
}


@torch.no_grad()
def assert_tree_is_torchs(model, config, tree, seen, z):
    """Every node of every root, against `unroll` along the path to it."""
    reward_scale, value_scale = model.scales()
    for root in range(len(z)):
        inputs = (torch.from_numpy(x[root : root + 1]) for x in (seen.entities, seen.present, z))
        latent, table = model.root(*inputs, seen.legal.shape[1])
        paths = {0: []}
        for node in np.flatnonzero(tree["count"][root])[1:]:
            paths[node] = [*paths[tree["parent"][root, node]], int(tree["action"][root, node])]
        assert max(map(len, paths.values())) == 3
        w = model.reward_weights(z[root : root + 1])[0] / (value_scale * float(model.q_error))
        for node, path in paths.items():
            _, logits, psi, legality, phi = model.unroll(
                latent, chosen_vectors(table, torch.tensor([[*path, 0]])), table
            )
            depth = len(path)
            assert_allclose(
                tree["raw_value"][root, node], psi[0, depth].numpy() @ w * value_scale, atol=2e-4, rtol=1e-4
            )
            if depth:
                earned = phi[0, depth - 1] - (phi[0, depth - 2] if config.efficient and depth > 1 else 0)
                assert_allclose(tree["phi"][root, node], earned * reward_scale, atol=1e-5)
                assert_allclose(tree["prior"][root, node], (logits + legality)[0, depth].softmax(0), atol=1e-5)


@pytest.mark.parametrize("kind", ["sf_muzero", "sf_efficientzero"])
@pytest.mark.parametrize("name", CHANGES)
def test_the_searchs_values_are_plain_torchs(name, kind, monkeypatch):
    model, config = shaken(kind, search={"num_simulations": 16, "max_depth": 3, "max_considered": 2, "value_scale": 1})
    later = changed(model, name, monkeypatch)
    planner = Planner(model, config)
    assert re.match(CHANGES[name], planner.describe())
    later(), planner.refresh()
    seen, z, _ = scene(model, 2)
    assert_tree_is_torchs(model, config, planner.plan(seen, z, z, np.random.default_rng(0)).tree, seen, z)


@pytest.mark.parametrize("name", CHANGES)
def test_the_gradients_are_plain_torchs(name, monkeypatch):
    model, config = shaken()
    later = changed(model, name, monkeypatch)
    program = encoder_program(model, config).program
    assert (program is None) == CHANGES[name].startswith(ENCODER)
    encoder = NativeEncoders.of(model, config)

    def gradients():
        total, _ = MUZERO.evaluate(MUZERO.forward(model, targets, config))
        return dict(
            zip(dict(model.named_parameters()), torch.autograd.grad(total, list(model.parameters())), strict=True)
        )

    for _ in range(2):
        targets, _ = targets_for(model, config, [0, 1, 2, 3])
        with encoder.in_use():
            ours = gradients()
        torch.testing.assert_close(ours, gradients(), atol=1e-4, rtol=1e-3)
        assert name != "zero branch" or ours["encoder.gate"].any()
        later()


@pytest.mark.parametrize("kind", ["sf_muzero", "sf_efficientzero"])
def test_a_search_through_unroll_goes_on_past_the_unrolled_steps(kind):
    class Same(TeamModel):
        def unroll(self, latent, vectors, table):
            return super().unroll(latent, vectors, table)

    search = {"num_simulations": 40, "max_depth": None, "max_considered": 1, "value_scale": 1}
    model, config = shaken(kind, search=search, learn={"unroll_steps": 2})
    twin = copy.deepcopy(model)
    twin.__class__ = Same
    native, ours = (Planner(each, config).plan(*scene(model, 4), np.random.default_rng(0)) for each in (model, twin))
    assert_allclose(ours.tree["phi"], native.tree["phi"], atol=1e-4)
    assert_allclose(ours.action_psi, native.action_psi, atol=1e-4)


def test_a_learned_input_gets_its_gradient_through_the_native_encoder():
    model, config = shaken()
    rows, present = torch.randn(4, 6, model.columns, requires_grad=True), torch.ones(4, 6, dtype=bool)
    with NativeEncoders.of(model, config).in_use():
        latent = encoded(model.encoder, rows, present)
        ours = torch.autograd.grad(latent[:, 0].sum(), rows)
    assert "Encode" in repr(latent.grad_fn)
    torch.testing.assert_close(ours, torch.autograd.grad(model.encoder(rows, present)[:, 0].sum(), rows))


def test_a_native_encoder_stands_in_for_its_own_thread_alone():
    """In fine-tuning a Q-learner, the targets' thread and the rehearsal share one target network."""
    model, config = shaken()
    ours, theirs = NativeEncoders.of(model, config), NativeEncoders.of(model, config)

    def is_native():
        latent = model.encode(torch.ones(1, 6, 7), torch.ones(1, 6, dtype=bool), torch.ones(1, 2))
        return "Encode" in repr(latent.grad_fn)

    def meanwhile():
        before = is_native()
        with theirs.in_use():
            return before, is_native()

    with ours.in_use(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(meanwhile).result() == (False, True) and is_native()


class Noisy(nn.Sequential):
    def __init__(self, columns, size):
        super().__init__(nn.Linear(columns, size), nn.BatchNorm1d(size), nn.Dropout(0.2))

    def forward(self, rows, present):
        assert self.training == torch.is_grad_enabled(), "it acts in training mode, or learns in eval mode"
        return super().forward(rows[:, 0])


@pytest.mark.learns
@pytest.mark.long
def test_batch_norm_and_dropout_learn_act_alone_and_resume_exactly():
    config = tiny.config(
        ["tiny:both:1"], updates=200, policy__model__encoder=Noisy, policy__learn__behaviour_temperature=0.3
    )
    train(config, out="whole", settings={"run.threads": 2})
    train(config, out="run", max_train_iter=77), train(config, out="run")
    assert state("run") == state("whole")
    saved = torch.load("run/ckpt/ckpt_latest.pth.tar")
    means = [weights["encoder.1.running_mean"] for weights in (saved["model"], saved["learner"]["target_model"])]
    assert means[0].any() and torch.equal(*means)
    agent = Agent.load("run@latest", settings={"policy.eval.temperature": 0})
    assert [agent.act([cue]) for cue in np.eye(4)[:3]] == [(0,), (1,), (2,)]


def test_a_run_says_in_one_line_what_runs_in_torch(capsys):
    def model(spec, config):
        built = TeamModel(spec, config)
        built.dynamics = Clamped(spec.num_features, config.model, prefix=False)
        return built

    train(
        tiny.config(["tiny:delay"], updates=1),
        out="run",
        algorithm=ALGORITHMS["ma_muzero"].variant("mine", model=model),
    )
    assert (
        "mine in run. Search: callback into torch on cpu, since the dynamics is a Clamped.\n" in capsys.readouterr().err
    )
