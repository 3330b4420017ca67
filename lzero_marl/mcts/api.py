"""One batched search, with mctx's semantics. Axes: B roots, A actions, D features."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lzero_marl.config import SearchOptions
from lzero_marl.mcts import _native
from lzero_marl.mcts.arrays import floats
from lzero_marl.mcts.network import Network
from lzero_marl.mcts.tree import Tree, padded


class Root(NamedTuple):
    """Where the searches start."""

    state: np.ndarray  # [B, ...] of any numeric type; only the model reads it
    logits: np.ndarray  # [B, A]
    value: np.ndarray  # [B], or psi [B, D]
    mask: np.ndarray | None = None  # [B, A], true where legal
    weights: np.ndarray | None = None  # w, [D] or [B, D]; needed with psi
    prefix_steps: int = 0  # if not 0, `Step.reward` is a running sum that restarts after this many steps
    memory: int = 0  # trailing columns of `state` that are zeroed whenever that sum restarts


class Step(NamedTuple):
    """The model's answer for one action at each root."""

    state: np.ndarray  # like Root.state
    logits: np.ndarray  # [B, A]; -inf rules an action out
    value: np.ndarray  # like Root.value
    reward: np.ndarray  # like Root.value: the reward, phi, or a value prefix
    discount: np.ndarray | float  # [B], or one for all
    weights: np.ndarray | None = None  # [B, D], in a game of turns: the w of whoever chooses at the new node


class Fused(NamedTuple):
    """A model that runs inside the search, in place of a callback.

    The network reads the slots `state`, `action` and optionally `memory`, and writes `next_state`, `reward`, `value`,
    `logits` and, with a memory, `next_memory`.
    """

    network: Network
    actions: np.ndarray  # each action's vector, [A, size] or [B, A, size]
    discount: float


@dataclass(frozen=True)
class Result:
    """What each search found. Only `tree` is overwritten by a later search."""

    action: np.ndarray  # [B]
    policy: np.ndarray  # [B, A] the training target: Gumbel's improved policy, or PUCT's share of visits
    prior: np.ndarray  # [B, A] after the mask and the noise
    visits: np.ndarray  # [B, A]
    value: np.ndarray  # [B] the mean of the backups
    q: np.ndarray  # [B, A]; an untried action has the mix of the root's value and the tried actions'
    psi: np.ndarray  # [B, D] the mean of the vector backups: psi . w = value
    action_psi: np.ndarray  # [B, A, D]: action_psi . w = q
    tree: Tree


Expand = Callable[[np.ndarray, np.ndarray], Step]
_MCTX = SearchOptions()


def search(
    root: Root,
    expand: Expand | Fused,
    *,
    num_simulations: int,
    rng: np.random.Generator,
    options: SearchOptions = _MCTX,
    tree: Tree | None = None,
    threads: int = 1,
) -> Result:
    """Searches from every root at once.

    `expand(state, action)` is called once per simulation, with a row per root. A `Fused` model runs in native code
    instead, on up to `threads` threads. With no simulations the action is drawn from the prior.
    """
    if operator.index(num_simulations) < 0 or operator.index(threads) < 1:
        raise ValueError(f"num_simulations must be at least 0 and threads 1, not {num_simulations} and {threads}.")
    if options is not _MCTX:
        _check_options(options)
    root = _checked_root(root)
    if not callable(expand):
        root, expand = _checked_fused(root, expand)
    assert root.weights is not None
    (B, A), D = root.logits.shape, root.weights.shape[1]
    tree = tree or Tree()
    tree.resize(B, num_simulations, A, D)

    noise = None
    if options.algorithm == "puct" and options.dirichlet_fraction > 0 and num_simulations > 0:
        noise = np.ascontiguousarray(rng.dirichlet([options.dirichlet_alpha] * A, B), np.float64)
    logits, legal_actions = _native.root_logits(root.logits, root.mask, noise, options.dirichlet_fraction)
    if np.count_nonzero(legal_actions) < B:
        raise ValueError(f"Root {legal_actions.argmin()} has no legal action.")
    gumbel = np.zeros((B, padded(A)), np.float32)
    if options.temperature > 0:
        gumbel[:, :A] = options.temperature * rng.gumbel(size=(B, A))
    considered = min(options.max_considered, A) if options.algorithm == "gumbel" else 0
    action, policy, action_psi = np.empty(B, np.int64), np.empty((B, A), np.float32), np.empty((B, A, D), np.float32)
    finite = _native.run_search(
        tree,
        root._replace(logits=logits),
        expand,
        options,
        gumbel,
        np.minimum(legal_actions, considered),
        _halving_table(considered, num_simulations),
        _exploration(num_simulations, options.pb_c_init, options.pb_c_base),
        action,
        policy,
        action_psi,
        min(threads, B),
    )
    if not finite:
        raise FloatingPointError("The model gave the search a NaN or an infinity, in a value, reward or logit.")
    top = tree.nodes[0, : tree.shape[0]]
    return Result(
        action=action,
        policy=policy,
        prior=top["prior"][:, :A].copy(),
        visits=top["visits"][:, :A].astype(np.int32),
        value=top["value"].copy(),
        q=np.einsum("bad,bd->ba", action_psi, root.weights),
        psi=tree["psi"][:, 0].copy(),
        action_psi=action_psi,
        tree=tree,
    )


@lru_cache(maxsize=64)
def _check_options(options: SearchOptions) -> None:
    from lzero_marl.config.checking import build  # here, so that importing the search loads NumPy alone

    build(SearchOptions, {spec.name: getattr(options, spec.name) for spec in fields(SearchOptions)})


def _checked_root(root: Root) -> Root:
    """The root with contiguous arrays and a row of weights per root."""
    logits = floats(root.logits, "Root.logits", (None, None))
    B, A = logits.shape
    value = floats(root.value, "Root.value", (B,), (B, None))
    if not logits.size or not value.size:
        raise ValueError("A search needs at least one root, one action and one feature.")
    D = value.size // B
    if root.weights is None and D > 1:
        raise ValueError(f"Root.value has {D} features, so Root.weights must say what each is worth.")
    weights = np.empty((B, D), np.float32)
    weights[:] = 1 if root.weights is None else floats(root.weights, "Root.weights", (D,), (B, D))
    state = np.ascontiguousarray(root.state)
    if state.dtype.kind not in "fiubc":
        raise TypeError(f"Root.state must hold numbers, not {state.dtype}. For other states, pass indices into a list.")
    if len(state) != B:
        raise ValueError(f"Root.state has {len(state)} rows, but Root.logits has {B}.")
    if operator.index(root.prefix_steps) < 0 or not 0 <= operator.index(root.memory) <= state.size // B:
        raise ValueError("Root.prefix_steps cannot be negative, and Root.memory must fit in a row of Root.state.")
    mask = None if root.mask is None else floats(root.mask, "Root.mask", (B, A))
    return Root(state, logits, value, mask, weights, root.prefix_steps, root.memory)


def _checked_fused(root: Root, model: Fused) -> tuple[Root, Fused]:
    if not isinstance(model, Fused) or not isinstance(model.network, Network):
        raise TypeError(f"The model must be a callback or a Fused network, not {type(model).__name__}.")
    network, (B, A) = model.network, root.logits.shape
    if network.takes_sets or set(network.inputs) - {"memory"} != {"state", "action"}:
        raise ValueError("A fused network reads 'state', 'action' and optionally 'memory', and takes no sets.")
    S, size, D = network.width("state"), network.width("action"), root.value.size // B
    widths = {"next_state": S, "reward": D, "value": D, "logits": A}
    if root.memory or "memory" in network.inputs:
        widths |= {"memory": root.memory, "next_memory": root.memory}
    for name, width in widths.items():
        if network.width(name) != width:
            raise ValueError(f"The network's '{name}' has width {network.width(name)}, but the root calls for {width}.")
    if network.table_shape not in (None, (A, size)):
        raise ValueError(f"The network matches actions of shape {network.table_shape}, not {(A, size)}.")
    actions = floats(model.actions, "Fused.actions", (A, size), (B, A, size))
    state = floats(root.state, "Root.state", (B, S + root.memory))
    return root._replace(state=state), Fused(network, actions, float(model.discount))


@lru_cache(maxsize=16)
def _exploration(simulations: int, init: float, base: float) -> np.ndarray:
    count = np.arange(simulations + 2)
    return (np.sqrt(count) * (init + np.log((count + base + 1) / base))).astype(np.float32)


@lru_cache(maxsize=16)
def _halving_table(most: int, simulations: int) -> np.ndarray:
    """Row m, column i: the visits that simulation i's root action must already have, when m actions are drawn."""
    table = np.tile(np.arange(simulations + 1, dtype=np.float32), (most + 1, 1))
    for drawn in range(2, most + 1):
        phases, left, done, sweep = math.ceil(math.log2(drawn)), drawn, 0, 0
        while done < simulations:
            for _ in range(max(1, simulations // (phases * left))):  # a sweep visits each remaining action once
                table[drawn, done : done + left] = sweep
                done, sweep = done + left, sweep + 1
            left = max(2, left // 2)
    return table
