"""The user's own algorithm, callbacks and tasks: what they can do, and what a mistake in one says."""

import functools
import json
import operator
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import tiny
from lzero_marl import Agent, UserError, runs, train
from lzero_marl.config.files import parse_settings
from lzero_marl.entry import collect, data_info, diagnose, eval_policy
from lzero_marl.entry.catalog import load_config
from lzero_marl.extend import ALGORITHMS, Dynamics, Loss, Planner, Prediction, TeamModel, ValueModel
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.utils import user_code
from parallel import Cues
from test_resume import state

MUZERO = ALGORITHMS["ma_muzero"]
SMALL = tiny.config(["tiny:delay"], updates=16, run__save_seconds=0, run__log_iters=8)


@pytest.fixture
def new_process(monkeypatch):
    """Forgets the code that was given so far."""
    return lambda: [monkeypatch.setattr(user_code, table, {}) for table in ("_by_run", "_by_name")]


def rows(run, kind):
    return [row for row in read_metrics(Path(run, "metrics.jsonl")) if row["kind"] == kind]


def with_part(name, make, base=TeamModel):
    def model(spec, config):
        built = base(spec, config)
        setattr(built, name, make(spec.num_features, config.model))
        return built

    return model


def doubled(change=lambda latent, memory, phi: (latent, memory, 2 * phi)):
    class Doubled(Dynamics):
        def forward(self, *inputs):
            return change(*super().forward(*inputs))

    return with_part("dynamics", functools.partial(Doubled, prefix=False))


# Algorithms


@pytest.mark.parametrize("kind", ["sf_efficientzero", "ma_q"])
def test_a_stock_type_is_an_instance(kind):
    train(tiny.config(["tiny:delay"], kind, 16), out="type")
    train(SMALL, out="instance", algorithm=ALGORITHMS[kind])
    assert state("type")["model"] == state("instance")["model"]


def test_a_checkpoint_that_needs_the_users_code_says_which(new_process, capsys):
    mine = MUZERO.variant("mine", model=doubled())  # its weights fit the stock model too
    scores = eval_policy(train(SMALL, out="run", algorithm=mine), episodes=5)
    new_process()
    needs = r"your own dynamics \(Doubled\).*the algorithm mine: policy.algorithm=.*algorithm= in Agent.load"
    for use in (
        lambda: Agent.load("run"),
        lambda: Agent.load("run", algorithm=MUZERO),
        lambda: Agent.load("run", algorithm=MUZERO.variant("mine")),
        lambda: eval_policy("run"),
        lambda: diagnose("run"),
        lambda: train(SMALL, out="other", init="run"),
    ):
        with pytest.raises(UserError, match=needs):
            use()
    with pytest.raises(UserError, match=r"policy.algorithm is 'mine' there and None here"):
        train(SMALL, out="run")
    with pytest.raises(UserError, match="algorithm 'mine', not 'yours'"):
        train(SMALL, out="run", algorithm=mine.variant("yours"))
    assert eval_policy("run", episodes=5, settings={"policy.algorithm": mine}) == scores


def test_a_checkpoint_plays_without_code_that_only_trained_it(new_process):
    @dataclass
    class Options:
        size: float = 1.0

    small = Loss(lambda step: step.latents.square().mean(), lambda step: step.config.options["size"])
    train(SMALL, out="run", algorithm=MUZERO.variant("small", losses={"small": small, "mask": None}, options=Options))
    assert "small_loss" in rows("run", "train")[0] and "mask_loss" not in rows("run", "train")[0]
    new_process()
    assert len(Agent.load("run").act(np.eye(4)[:2])) == 2


def test_any_loss_is_weighted_by_its_name():
    train(SMALL, out="key", settings={"policy.learn.policy_weight": 0.25})
    train(SMALL, out="name", settings={"policy.learn.loss_weights": {"policy": 0.25}})
    assert state("key")["model"] == state("name")["model"]
    named = {"value": 30, "mask": 3, "behaviour": 2, "entropy": 0.1}
    row = rows(train(SMALL, out="mask", settings={"policy.learn.loss_weights": named}), "train")[-1]
    weights = {"policy": 1, "reward": 10, "consistency": 0} | named
    assert row["total_loss"] == pytest.approx(sum(weight * row[f"{name}_loss"] for name, weight in weights.items()))


def test_an_algorithm_goes_through_every_stage(new_process):
    mine = ALGORITHMS["sf_muzero"].variant("mine", model=doubled())
    stages = {"stages": ["collect", "pretrain", "offline", "zero_shot", "adapt", "online"], "adapt.episodes": 4}
    train(SMALL, out="run", algorithm=mine, settings=stages | {"data": {"quality": "random", "episodes": 20}})
    new_process()
    for stage in ("offline", "adapt", "online"):
        with pytest.raises(UserError, match="Doubled"):
            Agent.load(f"run/{stage}")
        assert len(Agent.load(f"run/{stage}", algorithm=mine).act(np.eye(4)[:2])) == 2


@dataclass
class Checked:
    depth: int = 2
    rate: float = 0.5

    def __post_init__(self):
        if self.rate > 1:
            raise ValueError("rate is a share")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policy.options.dept": 3}, "Unknown config key 'policy.options.dept'. Did you mean 'policy.options.depth'?"),
        ({"policy.options.depth": 2.5}, "policy.options.depth must be a whole number, not 2.5"),
        ({"policy.options.rate": 2}, "policy.options: rate is a share"),
        ({"policy.type": "ma_q"}, "policy.type is ma_q, but the algorithm 'mine' is a ma_muzero"),
        ({"policy.learn.loss_weights.valeu": 1}, "unknown loss 'valeu'. Did you mean 'value'?"),
        (
            {"policy.algorithm": None, "policy.options.depth": 1},
            "policy.options.depth is set, but policy.algorithm is not",
        ),
        ({"policy.algorithm": MUZERO, "policy.options.depth": 1}, "'ma_muzero' has no options"),
        ({"policy.algorithm": "json:loads"}, "must be an Algorithm"),
        ({"policy.algorithm": "json:MINE"}, "json has no function or object 'MINE'"),
        ({"policy.algorithm": "mine"}, "only a name"),
    ],
)
def test_a_mistake_in_its_config_is_refused_before_training(settings, words):
    with pytest.raises(UserError, match=re.escape(words)):
        train(SMALL, out="run", settings={"policy.algorithm": MUZERO.variant("mine", options=Checked)} | settings)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"optimizer": torch.optim.SGD}, "no part 'optimizer'. Did you mean 'optimiser'?"),
        ({"losses": {"polcy": None}}, "no loss 'polcy' to remove. Did you mean 'policy'?"),
        ({"losses": {"mine": abs}}, "The loss 'mine' must be a Loss"),
        ({"losses": {"a.b": Loss(abs)}}, "'a.b' will not do"),
        ({"model": nn.Linear(1, 1)}, "must be a class or a function"),
        ({"options": Checked()}, "must be a dataclass"),
    ],
)
def test_a_mistake_in_a_variant(parts, words):
    with pytest.raises(UserError, match=re.escape(words)):
        MUZERO.variant("mine", **parts)


def faults(broken):
    """Parts that go wrong once `broken()`, and what each error must say."""

    def loss(wrong):
        return {"losses": {"mine": Loss(lambda step: wrong(step.psi) if broken() else step.psi.mean())}}

    def dynamics(wrong):
        return {"model": doubled(lambda *outputs: wrong(*outputs) if broken() else outputs)}

    class Squeezed(Prediction):
        def forward(self, latents, actions):
            logits, psi, legality = super().forward(latents, actions)
            return logits, psi[..., 0] if broken() else psi, legality

    class Short(TeamModel):
        def unroll(self, *inputs):
            latents, *rest = super().unroll(*inputs)
            return latents[:, 1:] if broken() else latents, *rest

    class Counting(TeamModel):
        def __init__(self, *given):
            super().__init__(*given)
            self.register_buffer("count", torch.zeros(()))

        def encode(self, *inputs):
            self.count += torch.nan if broken() else 1
            return super().encode(*inputs)

    class Flat(nn.Module):
        def forward(self, taken, *_):
            return taken.sum(1, keepdim=not broken())

    def planner(**wrong):
        class Wrong(Planner):
            def plan(self, *inputs):
                result = super().plan(*inputs)
                return replace(result, **{k: v(getattr(result, k)) for k, v in wrong.items()}) if broken() else result

        return {"planner": Wrong}

    def sampler(wrong):
        def recent(buffer, count, config):
            return wrong(*buffer.prioritised(count)) if broken() else buffer.prioritised(count)

        return {"sampler": recent}

    class Wild(torch.optim.SGD):
        def step(self):
            self.param_groups[0]["params"][0].data *= torch.nan if broken() else 1

    def wild(parameters, config):
        return Wild(parameters.values())

    def lost(optimiser, config):
        return torch.optim.lr_scheduler.LambdaLR(optimiser, lambda _: np.nan if broken() else 1)

    return {
        "The loss 'mine' must return a tensor that holds one number, not the shape (64, 2, 1)": loss(lambda x: x),
        "The loss 'mine' must return a tensor that holds one number, not a float": loss(lambda x: x.sum().item()),
        "mine_loss is nan at update": loss(lambda x: x.mean() * torch.nan),
        "The gradient of mine_loss is not finite": loss(lambda x: (x - x.detach()).abs().sqrt().sum()),
        "The weight of the loss 'mine'": {
            "losses": {"mine": Loss(lambda s: s.psi.sum(), lambda _: np.nan if broken() else 1)}
        },
        "The dynamics (Doubled) must return phi with the shape": dynamics(
            lambda x, memory, phi: (x, memory, phi[:, 0])
        ),
        "The dynamics (Doubled) must return 3 values": dynamics(lambda x, memory, phi: (x, phi)),
        "The dynamics (Doubled) returned a NaN or an infinity in latent": dynamics(lambda x, *rest: (x / 0, *rest)),
        "The prediction (Squeezed) must return psi with the shape": {"model": with_part("prediction", Squeezed)},
        "The model's unroll (Short) must return latents with the shape": {"model": Short},
        "The model's count holds a NaN": {"model": Counting},
        "The mixer (Flat) must return psi with the shape (32, 1, 1)": {
            "model": with_part("mixer", lambda *_: Flat(), ValueModel)
        },
        "The planner (Wrong) must return action with the shape (16,)": planner(action=lambda x: x[:, None]),
        "The planner (Wrong) returned a NaN or an infinity in policy": planner(policy=lambda x: x * np.nan),
        "The planner (Wrong) chose an action that is not legal": planner(action=lambda x: x + 3),
        "The sampler (recent) must return weights with the shape (32,)": sampler(lambda rows, w: (rows, w[:, None])),
        "The sampler (recent) returned a NaN": sampler(lambda rows, w: (rows, w * np.nan)),
        "The sampler (recent) must return rows from": sampler(lambda rows, w: (rows + 50_000, w)),
        "The optimiser (wild) made a weight a NaN": {"optimiser": wild},
        "The schedule (lost) gave a learning rate of nan": {"schedule": lost},
    }


@pytest.mark.parametrize("words", faults(None))
def test_a_part_that_goes_wrong_is_named_and_the_last_checkpoint_stays_good(words):
    updates = []
    algorithm = ALGORITHMS["ma_q" if "mixer" in words else "ma_muzero"].variant(
        "mine", **faults(lambda: len(updates) > 9)[words]
    )
    with pytest.raises(UserError, match=re.escape(words)):
        train(
            SMALL,
            out="run",
            max_train_iter=40,
            algorithm=algorithm,
            callbacks=[SimpleNamespace(on_update=updates.append)],
        )
    saved = torch.load("run/ckpt/ckpt_latest.pth.tar")
    assert saved["last_iter"] in (8, 16) and all(values.isfinite().all() for values in saved["model"].values())


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"model": ValueModel}, "must be a TeamModel, not ValueModel"),
        (
            {"model": with_part("dynamics", lambda *_: nn.Identity())},
            "The dynamics (Identity) must have its linear output",
        ),
        ({"planner": lambda *_: None}, "must be a Planner"),
        ({"optimiser": lambda *_: None}, "must return a torch Optimizer"),
        ({"schedule": lambda optimiser, _: torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser)}, "needs no metric"),
    ],
)
def test_a_part_of_the_wrong_kind_leaves_no_checkpoint(parts, words):
    with pytest.raises(UserError, match=re.escape(words)):
        train(SMALL, out="run", algorithm=MUZERO.variant("mine", **parts))
    assert not Path("run/ckpt").exists()


# Callbacks


def test_a_function_gets_every_event_and_changes_nothing():
    events = []
    train(tiny.config(["tiny:length"], updates=24, run__log_iters=1), out="run", callbacks=[events.append])
    train(tiny.config(["tiny:length"], updates=24, run__log_iters=1), out="plain")
    assert state("run") == state("plain")
    updates, episodes, evaluations = ([e for e in events if e.kind == k] for k in ("update", "episode", "evaluation"))
    assert [(e.train_iter, e.values["total_loss"]) for e in updates] == [
        (row["train_iter"], row["total_loss"]) for row in rows("run", "train")
    ]
    assert {(e.values["task"], e.values["return"], e.values["steps"]) for e in episodes} == {
        ("tiny:length", 1, 1),
        ("tiny:length", 9, 9),
    }
    assert [e.values["tiny:length"]["return_mean"] for e in evaluations] == [
        r["return_mean"] for r in rows("run", "eval")
    ]


@pytest.mark.parametrize(("kind", "stopped_at"), [("update", 16), ("episode", 24), ("evaluation", 16)])
def test_a_stopped_run_ends_its_round_and_resumes_exactly(kind, stopped_at):
    def stop(event):
        if event.kind == kind and event.train_iter > 10:
            event.stop()

    config = tiny.config(["tiny:delay"], updates=40, run__threads=2, policy__eval__eval_freq=16)
    train(config, out="run", callbacks=[stop])
    assert state("run")["last_iter"] == rows("run", "eval")[-1]["train_iter"] == stopped_at
    assert state(train(config, out="run"))["model"] == state(train(config, out="whole"))["model"]


def test_stopping_a_stage_starts_no_later_one():
    settings = {"stages": ["collect", "offline", "online"], "data": {"quality": "random", "episodes": 20}}
    train(SMALL, out="run", settings=settings, callbacks=[SimpleNamespace(on_update=lambda event: event.stop())])
    assert state("run/offline")["last_iter"] == 8 and not Path("run/online").exists()


def test_a_logged_value_is_a_mean_since_its_last_row():
    train(SMALL, out="run", callbacks=[SimpleNamespace(on_update=lambda event: event.log("count", event.train_iter))])
    assert [(row["train_iter"], row["count"]) for row in rows("run", "callback")] == [(8, 4.5), (16, 12.5)]


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (SimpleNamespace(on_updates=print), "on_updates, which is never called. Did you mean 'on_update'?"),
        (SimpleNamespace, "write SimpleNamespace()"),
        (3, "3 is neither"),
        (lambda event: event.log("mine", np.nan), "logged 'mine' as nan"),
        (lambda event: event.log("mine", [1, 2]), "logged 'mine' as [1, 2]"),
        (lambda event: event.log("env_step", 1), "cannot log under the name 'env_step'"),
    ],
)
def test_a_mistake_in_a_callback(callback, words):
    with pytest.raises(UserError, match=re.escape(words)):
        train(SMALL, out="run", callbacks=[callback])


# Tasks


class Wage(Cues):
    """Each of two agents earns `wage` on each of two steps."""

    def __init__(self, wage=None):
        super().__init__()
        self.wage = self.wage if wage is None else wage

    def pay(self, agent, action):
        return self.wage


@dataclass
class Terms:
    wage: int


class Employer:
    def __init__(self, wage):
        self.wage = wage

    def make(self):
        return Wage(self.wage)

    __call__ = make


def wrapped(make):
    return lambda: make()


def subclass(amount):
    class Local(Wage):
        wage = amount

    return Local


def read(source, key):
    return Wage(int(key(source)))


VARIANTS = {
    "dict": lambda n: functools.partial(read, source={"wage": n}, key=operator.itemgetter("wage")),
    "list": lambda n: functools.partial(read, [n], sum),
    "array": lambda n: functools.partial(read, np.array([n]), sum),
    "dataclass": lambda n: functools.partial(read, Terms(n), lambda terms: terms.wage),
    "closure": lambda n: (lambda terms: lambda: Wage(terms[0]))([n]),
    "wrapped": lambda n: wrapped(functools.partial(Wage, n)),
    "method": lambda n: Employer(n).make,
    "instance": Employer,
    "tensor": lambda n: functools.partial(read, torch.tensor(n), float),
    "local class": subclass,
    "made class": lambda n: type("Made", (Wage,), {"wage": n}),
}


def own(make, out, updates=1, **settings):
    small = tiny.config([make], "ma_muzero", updates, env__n_evaluator_episode=1, **settings)
    return train(small, out=out)


def returns(run, **options):
    return [row["return_mean"] for row in eval_policy(run, episodes=1, **options)["tasks"].values()]


@pytest.mark.parametrize("kind", VARIANTS)
@pytest.mark.long
def test_variants_of_one_environment_stay_apart(kind):
    variant = VARIANTS[kind]
    own(variant(1), "one", env__eval_tasks=[variant(2)]), own(variant(3), "other")
    assert [row["return_mean"] for row in rows("one", "eval")] == [4, 8] * 2
    assert (returns("one"), returns("other")) == ([4, 8], [12])
    assert returns("one", tasks=[variant(5), variant(1)]) == [20, 4]
    with pytest.raises(UserError, match="holds a different run"):
        own(variant(4), "other")


def test_a_variant_has_one_name_in_every_process():
    names = {kind: user_code.admit(variant(1)) for kind, variant in VARIANTS.items()}
    code = (
        "import test_extending as t; print(t.json.dumps({k: t.user_code.admit(v(1)) for k, v in t.VARIANTS.items()}))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, capture_output=True, check=True)
    assert json.loads(done.stdout) == names


def test_equal_variants_are_one_task_and_an_argument_may_change_in_place():
    made = []

    def counting(log):
        log.append(1)
        return Wage(1)

    for updates in (1, 2):
        own(functools.partial(counting, made), "run", updates)
    assert state("run")["last_iter"] == 2
    own(functools.partial(read, [1], sum), "same", env__eval_tasks=[functools.partial(read, [1], sum)])
    assert returns("same") == [4]


def test_a_task_can_be_given_as_an_object():
    small, large = (tiny.TinyTask("mine", "length", scale=scale) for scale in (1, 100))
    train(tiny.config([small], updates=8, env__eval_tasks=[large]), out="run")
    scores = eval_policy("run", episodes=20)["tasks"]
    assert {name: set(row["returns"]) for name, row in scores.items()} == {"mine": {1, 9}, "mine~2": {100, 900}}
    assert len(Agent.load("run", tiny.TinyTask("three", "length", 3)).act(np.eye(4)[:3])) == 3
    assert data_info(collect("run", large, "expert", 4, out="data"))["return_mean"] >= 100


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"num_entities": 2, "observe": tiny.TinyTask("", "delay").observe},
            "observe() of mine must return entities as",
        ),
        ({"features": ("a", "b")}, "has 2 features, but 1 weights"),
        ({"features": ("a", "b"), "weights": (1, 1)}, "step() of mine must give phi the shape (2,), not (1,)"),
    ],
)
def test_a_mistake_in_a_task(change, words):
    task = tiny.TinyTask("mine", "delay")
    vars(task).update(change)
    with pytest.raises(UserError, match=re.escape(words)):
        train(tiny.config([task]), out="run")


def test_an_installed_package_adds_a_family_through_its_entry_point():
    Path("mine.py").write_text("import tiny\nFAMILY = tiny.FAMILY._replace(example='mine-3')\n")
    Path("mine-1.dist-info").mkdir()
    Path("mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    Path("mine-1.dist-info/entry_points.txt").write_text("[lzero_marl.tasks]\nmine = mine:FAMILY\n")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    assert (
        b"mine-3" in subprocess.run([sys.executable, "-m", "lzero_marl", "list"], env=env, capture_output=True).stdout
    )


@pytest.mark.parametrize("word", ["3e-4", "1E5", "+1_0e3", "0x1F", "12", "null", "no", "2026-12-26", "1:30", "~"])
def test_text_that_looks_like_something_else_stays_text(word):
    config = replace(load_config(SMALL), exp_name=word)
    config = replace(config, run=replace(config.run, tags=[word], note=word))
    Path("run").mkdir()
    runs.write_config(Path("run"), config)
    assert runs.saved_config(Path("run")) == load_config("run/config.yaml") == config
    assert (
        load_config(SMALL, parse_settings(["run.note=3e-4", "run.tags=[1e5]", "policy.discount=5e-1"])).run.note
        == "3e-4"
    )
