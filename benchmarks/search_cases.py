"""The same search problem, posed to each library. Every timed call sets up the roots, searches and reads the visits."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.planner import Planner
from lzero_marl.config import ModelConfig, PolicyConfig, SearchConfig
from lzero_marl.mcts import Fused, Linear, Network, Root, SearchOptions, Step, Tree, search
from lzero_marl.model import TeamModel
from lzero_marl.tasks import Observation, Spec

LATENT, DISCOUNT = 128, 0.997
Cases = dict[str, Callable[[], Any]]


class Problem:
    def __init__(self, roots: int, actions: int, simulations: int) -> None:
        self.roots, self.actions, self.simulations = roots, actions, simulations
        rng = np.random.default_rng(0)

        def normal(*shape: int, scale: float = 1.0) -> np.ndarray:
            return (scale * rng.normal(size=shape)).astype(np.float32)

        # Drawn first, so that every number of roots gets the same network, and trees as deep.
        shapes = {"first": (LATENT + actions, LATENT), "second": (LATENT, LATENT), "hidden": (LATENT, LATENT)}
        shapes |= {"reward": (LATENT, 1), "value": (LATENT, 1), "logits": (LATENT, actions)}
        self.layers = {n: (normal(i, o, scale=(2 / i) ** 0.5), normal(o, scale=0.1)) for n, (i, o) in shapes.items()}
        self.state, self.logits, self.value = normal(roots, LATENT), normal(roots, actions), normal(roots)
        self.outputs = normal(simulations, roots, actions), normal(simulations, roots), normal(simulations, roots)

    @property
    def multiply_adds(self) -> int:
        """Of one whole call: one for each weight, root and simulation."""
        return self.roots * self.simulations * sum(weight.size for weight, _ in self.layers.values())

    def check_same_network(self, steps: dict[str, Any]) -> None:
        """`steps` has each library's logits, value and reward after action 1."""
        for step in steps.values():
            for ours, theirs in zip(steps["lzero_marl"], step, strict=True):
                np.testing.assert_allclose(ours, np.asarray(theirs).reshape(ours.shape), atol=1e-3)


def mlp(dense: Callable[[str, Any], Any], relu: Callable[[Any], Any], inputs: Any) -> tuple[Any, Any, Any, Any]:
    state = relu(dense("second", relu(dense("first", inputs))))
    hidden = relu(dense("hidden", state))
    return state, dense("logits", hidden), dense("value", hidden), dense("reward", state)


def our_cases(p: Problem) -> Cases:
    def dense(name: str, source: str, target: str, relu: bool = False) -> Linear:
        return Linear(source, target, p.layers[name][0].T, p.layers[name][1], relu=relu)

    first, bias = p.layers["first"]
    layers = [
        Linear("action", "inner", first[LATENT:].T),
        Linear("state", "inner", first[:LATENT].T, bias, add="inner", relu=True),
        dense("second", "inner", "next_state", relu=True),
        dense("hidden", "next_state", "inner", relu=True),
        dense("reward", "next_state", "reward"),
        dense("value", "inner", "value"),
        dense("logits", "inner", "logits"),
    ]
    fused = Fused(Network({"state": LATENT, "action": p.actions}, layers), np.eye(p.actions), DISCOUNT)
    rng, root = np.random.default_rng(0), Root(p.state, p.logits, p.value)
    run = partial(search, num_simulations=p.simulations, rng=rng, tree=Tree(), options=SearchOptions("puct"))
    empty = np.zeros(p.roots, np.int32)
    steps = [Step(empty, *outputs, DISCOUNT) for outputs in zip(*p.outputs, strict=True)]

    def tree() -> Any:
        answers = iter(steps)
        return run(root._replace(state=empty), lambda state, action: next(answers)).visits

    def step() -> Any:
        only = np.broadcast_to(np.arange(p.actions) == 1, p.logits.shape)
        nodes = run(root._replace(mask=only), fused, num_simulations=1, tree=Tree()).tree
        return nodes["prior"][:, 1], nodes["raw_value"][:, 1], nodes["reward"][:, 1]

    return {
        "tree": tree,
        "model": lambda: run(root, fused).visits,
        "model_2_threads": lambda: run(root, fused, threads=2).visits,
        "gumbel": lambda: run(root, fused, options=SearchOptions()).visits,
        "shipped": _shipped(p),
        "step": step,
    }


def _shipped(p: Problem) -> Callable[[], Any]:
    torch.manual_seed(0)
    config = PolicyConfig(
        type="sf_muzero", discount=0.95, model=ModelConfig(width=48), search=SearchConfig(num_simulations=p.simulations)
    )
    model = TeamModel(Spec("benchmark", 14, p.actions, False, 1, ["a", "b"], [[1.0, 1.0]]), config)
    with torch.no_grad():  # heads start at zero, which would make every tree shallow
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    planner, rng, z = Planner(model, config), np.random.default_rng(0), np.ones((p.roots, 2), np.float32)
    masks = np.ones((p.roots, 5), bool), np.ones((p.roots, p.actions), bool)
    seen = Observation(rng.normal(size=(p.roots, 5, 14)).astype(np.float32), *masks)
    return lambda: planner.plan(seen, z, z, rng).visits


def lightzero_cases(p: Problem) -> Cases:
    from lzero_marl.envs.runtime import quiet

    with quiet():
        from easydict import EasyDict
        from lzero.mcts import MuZeroMCTSCtree
        from lzero.mcts.ctree.ctree_muzero import mz_tree

    B, rng = p.roots, np.random.default_rng(0)
    legal, players, zeros, logits = [list(range(p.actions))] * B, [-1] * B, [0.0] * B, p.logits.tolist()
    answers = list(zip(*(output.tolist() for output in p.outputs), strict=True))  # as lists, outside the timing
    weights = {name: (torch.tensor(w.T.copy()), torch.tensor(b)) for name, (w, b) in p.layers.items()}

    def new_roots() -> Any:
        roots = mz_tree.Roots(B, legal)
        roots.prepare(0.25, rng.dirichlet(np.full(p.actions, 0.3), B).tolist(), zeros, logits, players)
        return roots

    def tree() -> Any:
        roots, bounds = new_roots(), mz_tree.MinMaxStatsList(B)
        bounds.set_delta(0.01)
        for i, (priors, values, rewards) in enumerate(answers):
            paths = mz_tree.ResultsWrapper(num=B)
            *_, movers = mz_tree.batch_traverse(roots, 19652, 1.25, DISCOUNT, bounds, paths, players)
            mz_tree.batch_backpropagate(i + 1, DISCOUNT, rewards, values, priors, bounds, paths, movers)
        return roots.get_distributions()

    def infer(state: torch.Tensor, action: torch.Tensor) -> SimpleNamespace:
        inputs = torch.cat([state, torch.nn.functional.one_hot(action, p.actions).float()], 1)
        outputs = mlp(lambda name, x: torch.nn.functional.linear(x, *weights[name]), torch.relu, inputs)
        return SimpleNamespace(**dict(zip(("latent_state", "policy_logits", "value", "reward"), outputs, strict=True)))

    heads = {"support_scale": 1, "categorical_distribution": False}
    mcts = MuZeroMCTSCtree(EasyDict(num_simulations=p.simulations, discount_factor=DISCOUNT, device="cpu", model=heads))
    mcts.inverse_scalar_transform_handle = lambda x: x  # the MLP's heads are plain numbers, so it is spared this work

    def model() -> Any:
        roots = new_roots()
        mcts.search(roots, SimpleNamespace(eval=lambda: None, recurrent_inference=infer), p.state, players)
        return roots.get_distributions()

    def step() -> Any:
        out = infer(torch.from_numpy(p.state), torch.ones(B, dtype=torch.long))
        return out.policy_logits.softmax(1), out.value, out.reward

    return {"tree": tree, "model": model, "step": step}


def mctx_cases(p: Problem) -> Cases:
    import jax
    import jax.numpy as jnp
    import mctx

    def output(logits: Any, value: Any, reward: Any) -> Any:
        discount = jnp.full_like(value, DISCOUNT)
        return mctx.RecurrentFnOutput(reward=reward, discount=discount, prior_logits=logits, value=value)

    def network(layers: Any, _: Any, action: Any, state: Any) -> Any:
        inputs = jnp.concatenate([state, jax.nn.one_hot(action, p.actions)], 1)
        state, logits, value, reward = mlp(lambda name, x: x @ layers[name][0] + layers[name][1], jax.nn.relu, inputs)
        return output(logits, value[:, 0], reward[:, 0]), state

    def lookup(tables: Any, _: Any, action: Any, state: Any) -> Any:
        """mctx does not tell a model which simulation it is in, so the row follows from the path."""
        state = (state * 31 + action + 1) % p.simulations
        return output(*(table[state, jnp.arange(p.roots)] for table in tables)), state

    def timed(policy: Any, expand: Any, parameters: Any, state: np.ndarray) -> Callable[[], Any]:
        root = mctx.RootFnOutput(prior_logits=p.logits, value=p.value, embedding=state)
        arguments = jax.device_put((parameters, jax.random.key(0), root))
        compiled = jax.jit(lambda *given: policy(*given, expand, p.simulations).action_weights)
        return lambda: compiled(*arguments).block_until_ready()

    def step() -> Any:
        out, _ = network(p.layers, None, jnp.ones(p.roots, int), p.state)
        return jax.nn.softmax(out.prior_logits), out.value, out.reward

    return {
        "tree": timed(mctx.muzero_policy, lookup, p.outputs, np.zeros(p.roots, np.int32)),
        "model": timed(mctx.muzero_policy, network, p.layers, p.state),
        "gumbel": timed(mctx.gumbel_muzero_policy, network, p.layers, p.state),
        "step": step,
    }
