"""Runs a model without gradients: in native code where it can, and through torch where it cannot."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from lzero_marl.actions import join
from lzero_marl.config import PolicyConfig, SearchConfig
from lzero_marl.mcts import Fused, Network, Result, Root, Step, Tree, search
from lzero_marl.mcts.network import INSTRUCTIONS, Layer
from lzero_marl.model import sampling
from lzero_marl.model.export import array
from lzero_marl.model.native import runs_natively
from lzero_marl.model.team import TeamModel, chosen_vectors
from lzero_marl.observation import Observation

MIN_ERROR = 1e-3  # of the value scale


class Estimate(NamedTuple):
    """The model's view of B observations, before any search."""

    latent: np.ndarray  # [B, latent]
    logits: np.ndarray  # [B, A]
    psi: np.ndarray  # [B, D], in the reward's own units
    actions: np.ndarray  # [A, size] or [B, A, size]
    parts: int = 1  # choices in an action

    def rows(self, index: np.ndarray) -> "Estimate":
        actions = self.actions[index] if self.actions.ndim == 3 else self.actions
        return Estimate(self.latent[index], self.logits[index], self.psi[index], actions, self.parts)


class Planner:
    """Independent search: every agent's observation is one root. Call `refresh` after the weights change.

    `sizes` says which consecutive agents are a team, which only `JointPlanner` needs to know.
    """

    def __init__(self, model: TeamModel, config: PolicyConfig, threads: int = 1, *, check: bool = True) -> None:
        self.model, self.config, self.threads = model, config, threads
        self._tree, self._options = Tree(), (config.search_for(False), config.search_for(True))
        self.native_encoder = self.fused = config.search.fused and model.device.type == "cpu"
        self._networks: dict[tuple[str, int], Network] = {}
        self.refresh()
        if check and self.fused:
            self.native_encoder, self.fused = _native_parts(model, config)

    def describe(self) -> str:
        if not self.fused:
            return f"callback into torch on {self.model.device.type}"
        return f"fused, {INSTRUCTIONS[-1]} kernels" + ("" if self.native_encoder else ", with the encoder in torch")

    def refresh(self) -> None:
        self._current: set[tuple[str, int]] = set()
        self._scales, self._error = self.model.scales(), max(float(self.model.q_error), MIN_ERROR)

    @torch.no_grad()
    def estimate(self, entities: np.ndarray, present: np.ndarray, z: np.ndarray, num_actions: int) -> Estimate:
        model = self.model
        table = model.actions(self._tensor(entities), num_actions)
        if self.native_encoder:
            rows = np.concatenate([entities, np.broadcast_to(z[:, None], (*present.shape, z.shape[1]))], 2)
            latent, logits, psi = self._network("root", num_actions).run(
                rows, ["latent", "logits", "value"], present, array(table)
            )
            return Estimate(latent, logits, psi, array(table), model.spec.action_parts)
        encoded = model.encode(self._tensor(entities), self._tensor(present), self._tensor(z))
        return self._predicted(encoded, table, model.spec.action_parts)

    def _predicted(self, latent: torch.Tensor, table: torch.Tensor, parts: int) -> Estimate:
        logits, psi = (array(out[:, 0]) for out in self.model.prediction(latent[:, None], table)[:2])
        return Estimate(array(latent), logits, psi * self._scales[1], array(table), parts)

    def search(
        self,
        estimate: Estimate,
        legal: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
    ) -> Result:
        """Searches for the reward phi . w, with w [B, D]. The result's psi is in the reward's own units."""
        options, parts = self._options[evaluating], estimate.parts
        if not self.config.sampled:
            return self._search(estimate, legal, w, rng, options)
        drawn = sampling.draw(estimate.logits, legal, parts, options.drawn_actions, rng, greedy=not options.temperature)
        subset = estimate._replace(logits=drawn.logits, actions=drawn.marks @ estimate.actions)
        return sampling.spread(self._search(subset, np.isfinite(drawn.logits), w, rng, options), drawn, parts)

    def _search(
        self, estimate: Estimate, legal: np.ndarray, w: np.ndarray, rng: np.random.Generator, options: SearchConfig
    ) -> Result:
        memory = self.model.dynamics.memory_size
        # In units of its own error, so that Q counts for as much as it can be trusted.
        weights = self.model.payment(w) / np.float32(self._scales[1] * self._error)
        state = np.pad(estimate.latent, ((0, 0), (0, memory))) if memory else estimate.latent
        prefix_steps = self.config.learn.unroll_steps if memory else 0
        return search(
            Root(state, estimate.logits, estimate.psi, legal, weights, prefix_steps, memory),
            Fused(self._network("step", legal.shape[1]), estimate.actions, self.config.discount)
            if self.fused
            else partial(self._expand, self._tensor(estimate.actions)),
            num_simulations=options.num_simulations,
            rng=rng,
            options=options,
            tree=self._tree,
            threads=self.threads,
        )

    def plan(
        self,
        seen: Observation,
        z: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
        sizes: Sequence[int] | None = None,
    ) -> Result:
        """A decision for each agent that follows z [B, D] and is paid by w [B, D]."""
        estimate = self.estimate(seen.entities, seen.present, z, seen.legal.shape[1])
        result = self.search(estimate, seen.legal, w, rng, evaluating)
        return replace(result, action=join(result.action, seen.legal.shape[1])) if self.config.sampled else result

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        """psi [B, D] of following z."""
        return self.estimate(seen.entities, seen.present, z, seen.legal.shape[1]).psi

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.model.device)

    @torch.no_grad()
    def _expand(self, table: torch.Tensor, state: np.ndarray, action: np.ndarray) -> Step:
        model, size = self.model, self.config.model.latent_size
        before, vectors = self._tensor(state), chosen_vectors(table, self._tensor(action)[:, None])
        latent, memory, phi = model.dynamics(before[:, :size], before[:, size:], vectors[:, 0])
        logits, psi, guard = model.prediction(latent[:, None], table)
        return Step(
            array(torch.cat([latent, memory], 1)),
            array((logits + guard)[:, 0]),
            array(psi[:, 0]) * self._scales[1],
            array(phi) * self._scales[0],
            self.config.discount,
        )

    def _network(self, part: str, num_actions: int) -> Network:
        if (part, num_actions) not in self._current:
            model, sizes = self.model, self.config.model
            layers: list[Layer]
            if part == "root":
                inputs = {"entities": model.columns}
                layers = model.encoder.layers()  # type: ignore[operator]
            else:
                inputs = {"state": sizes.latent_size, "action": sizes.action_size}
                inputs |= {"memory": sizes.memory_size} if model.dynamics.memory_size else {}
                layers = model.dynamics.layers(self._scales[0])
            source = "latent" if part == "root" else "next_state"
            heads = model.prediction.layers(source, num_actions, self._scales[1], guarded=part != "root")
            if (part, num_actions) in self._networks:
                self._networks[part, num_actions].load(layers + heads)
            else:
                self._networks[part, num_actions] = Network(inputs, layers + heads)
            self._current.add((part, num_actions))
        return self._networks[part, num_actions]


def _native_parts(model: TeamModel, config: PolicyConfig) -> tuple[bool, bool]:
    """Whether the encoder, and whether the rest, gives the same numbers in native code as in torch.

    A module that was replaced or edited, and whose `layers` no longer say what its `forward` does, then runs in torch.
    """
    rng, spec, model = np.random.default_rng(0), model.spec, copy.deepcopy(model)
    with torch.no_grad():  # shaken, since heads that are still zero agree with anything
        for parameter in model.parameters():
            parameter.add_(torch.from_numpy(rng.normal(0, 0.05, parameter.shape).astype(np.float32)))
    config = replace(config, search=replace(config.search, num_simulations=2, max_considered=1, algorithm="gumbel"))
    native, slow = Planner(model, config, check=False), Planner(model, config, check=False)
    slow.native_encoder = slow.fused = False
    B, A = 4, spec.plain_actions + spec.aimed_actions
    z, legal = np.ones((B, spec.num_features), np.float32), np.ones((B, A), bool)
    table = array(model.actions(torch.from_numpy(rng.normal(size=(B, 2, spec.entity_size)).astype(np.float32)), A))
    shapes = config.model.latent_size, A, spec.num_features  # not from the encoder: the user's may need its own rows
    latent, logits, psi = (rng.normal(size=(B, size)).astype(np.float32) for size in shapes)
    start = Estimate(latent, logits, psi, table)

    def two_steps(planner: Planner) -> list[np.ndarray]:
        tree = planner._search(start, legal, z, rng, replace(config.search, temperature=0)).tree
        return [tree["prior"], tree["phi"] / model.scales()[0], tree["psi"] / model.scales()[1]]

    def agree(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
        return all(np.allclose(a, b, rtol=1e-2, atol=1e-3) for a, b in zip(ours, theirs, strict=True))

    fused = all(hasattr(part, "layers") for part in (model.dynamics, model.prediction))
    fused = fused and agree(two_steps(native), two_steps(slow))
    return fused and runs_natively(model.encoder, model.columns), fused
