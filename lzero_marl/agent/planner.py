"""Runs a model without gradients: in native code where it can, and through torch where it cannot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from lzero_marl.agent import sampling
from lzero_marl.agent.export import array
from lzero_marl.agent.native import root_program, step_program
from lzero_marl.agent.torch_search import SteppingCallback, UnrollingCallback
from lzero_marl.config import PolicyConfig, SearchConfig
from lzero_marl.mcts import Fused, Network, Result, Root, Tree, search
from lzero_marl.mcts.api import Expand
from lzero_marl.mcts.network import INSTRUCTIONS
from lzero_marl.model.stock import overridden
from lzero_marl.model.team import TeamModel, unrolled
from lzero_marl.tasks import Observation
from lzero_marl.utils.actions import join

MIN_ERROR = 1e-3  # of the value scale
NEW_REWARD_LOGITS = 2.5  # for each of Q's mean errors that an action gains at once
FEATURE_NOISE = 0.1  # of the reward scale: so much of each predicted feature is left out of that gain


class Estimate(NamedTuple):
    """The model's view of B observations, before any search."""

    latent: np.ndarray  # [B, latent]
    logits: np.ndarray  # [B, A]
    psi: np.ndarray  # [B, D], in the reward's own units, less the model's `value_centre`
    actions: np.ndarray  # [A, size] or [B, A, size]
    z: np.ndarray  # [B, D] the task vectors that it follows
    parts: int = 1  # choices in an action
    kinds: np.ndarray | None = None  # [B] of the agents, with unshared weights

    def rows(self, index: np.ndarray) -> "Estimate":
        actions = self.actions[index] if self.actions.ndim == 3 else self.actions
        kinds = None if self.kinds is None else self.kinds[index]
        return Estimate(
            self.latent[index], self.logits[index], self.psi[index], actions, self.z[index], self.parts, kinds
        )


class Planner:
    """Independent search: every agent's observation is one root. Call `refresh` after the weights change.

    `sizes` says which consecutive agents are a team, which only `JointPlanner` needs to know.
    """

    def __init__(self, model: TeamModel, config: PolicyConfig, threads: int = 1) -> None:
        self.model, self.config, self.threads = model, config, threads
        self._tree = Tree()
        self._networks: dict[tuple[str, int], Network] = {}
        self.refresh()
        self._native = {"root": root_program(model, config), "step": step_program(model, config)}
        self.native_encoder, self.fused = (self._native[part].program is not None for part in ("root", "step"))
        self._unrolls = bool(overridden(model, "unroll"))

    def describe(self) -> str:
        """One line on what runs in native code, and why the rest does not."""
        reasons = " and ".join(dict.fromkeys(native.reason for native in self._native.values() if native.reason))
        if self.fused:
            where = f"fused, {INSTRUCTIONS[-1]} kernels" + (
                "" if self.native_encoder else ", with the encoder in torch"
            )
        else:
            where = f"callback into torch on {self.model.device.type}"
        return where + (reasons and f", since {reasons}")

    def use_discount(self, discount: float) -> None:
        self.config = replace(self.config, discount=discount)

    def refresh(self) -> None:
        if self.model.training:
            self.model.eval()
        self._current: set[tuple[str, int]] = set()
        self._scales, self._error = self.model.scales(), max(float(self.model.q_error), MIN_ERROR)

    @torch.no_grad()
    def estimate(self, entities: np.ndarray, present: np.ndarray, z: np.ndarray, num_actions: int) -> Estimate:
        model = self.model
        if not self.native_encoder:
            latent, table = model.root(self._tensor(entities), self._tensor(present), self._tensor(z), num_actions)
            return self._predicted(latent, table, z, model.parts(entities.shape))
        inputs = model.inputs(self._tensor(entities))
        vectors = array(model.actions(inputs[..., : model.spec.entity_size], num_actions))
        task = array(model.task_inputs(self._tensor(z)))
        rows = np.concatenate([array(inputs), np.broadcast_to(task[:, None], (*present.shape, z.shape[1]))], 2)
        outputs = self._network("root", num_actions).run(rows, ["latent", "logits", "value"], present, vectors)
        return Estimate(outputs[0], outputs[1], outputs[2], vectors, z, model.spec.action_parts)

    def _predicted(self, latent: torch.Tensor, table: torch.Tensor, z: np.ndarray, parts: int) -> Estimate:
        if self._unrolls:  # the user's `unroll` may change what is predicted at its first step too
            any_action = latent.new_zeros(len(latent), 1, table.shape[-1])
            _, logits, psi, _, _ = unrolled(self.model, latent, any_action, table)
        else:
            logits, psi, _ = self.model.predict(latent[:, None], table)
        return Estimate(array(latent), array(logits[:, 0]), array(psi[:, 0]) * self._scales[1], array(table), z, parts)

    def search(
        self,
        estimate: Estimate,
        legal: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
    ) -> Result:
        """Searches for the reward phi . w, with w [B, D]. The result's psi is like an estimate's."""
        options = self.config.search_for(evaluating, self.model.plays_greedily)
        parts = estimate.parts
        if not self.config.sampled:
            if evaluating and options.simulations:
                estimate = self._corrected(estimate, w)
            return self._search(estimate, legal, w, rng, options)
        drawn = sampling.draw(estimate.logits, legal, parts, options.drawn_actions, rng, greedy=not options.temperature)
        subset = estimate._replace(logits=drawn.logits, actions=drawn.marks @ estimate.actions)
        return sampling.spread(self._search(subset, np.isfinite(drawn.logits), w, rng, options), drawn, parts)

    @torch.no_grad()
    def _corrected(self, estimate: Estimate, w: np.ndarray) -> Estimate:
        """With a prior that knows what each action pays at once, in the features that z ignores or wants the other way.

        The model predicts that far better than a value, so it can count for more than Q does.
        """
        w, z = self.model.reward_weights(w), self.model.reward_weights(estimate.z)
        unknown = w * (np.sign(w) != np.sign(z))
        if not unknown.any():
            return estimate
        (B, A), table = estimate.logits.shape, self._tensor(estimate.actions)
        vectors = table.expand(B, -1, -1).reshape(B * A, 1, -1)
        table = table.repeat_interleave(A, 0) if table.ndim == 3 else table
        phi = unrolled(self.model, self._tensor(estimate.latent.repeat(A, 0)), vectors, table).phi.view(B, A, -1)
        beyond_noise = array(functional.softshrink(phi, FEATURE_NOISE))
        gains = np.einsum("bad,bd->ba", beyond_noise, unknown) * (self._scales[0] / (self._scales[1] * self._error))
        return estimate._replace(logits=(estimate.logits + NEW_REWARD_LOGITS * gains).astype(np.float32))

    def _search(
        self,
        estimate: Estimate,
        legal: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        options: SearchConfig,
    ) -> Result:
        # In units of its own error, so that Q counts for as much as it can be trusted.
        weights = self.model.reward_weights(w) / np.float32(self._scales[1] * self._error)
        expand: Expand | Fused
        if self._unrolls:
            expand = path = UnrollingCallback(self.model, self.config, self._tensor(estimate.actions))
            extra, memory = path.columns, 0
        else:
            extra = memory = self.model.memory_size
            if self.fused:
                expand = Fused(self._network("step", legal.shape[1]), estimate.actions, self.config.discount)
            else:
                expand = SteppingCallback(self.model, self.config, self._tensor(estimate.actions))
        state = np.pad(estimate.latent, ((0, 0), (0, extra))) if extra else estimate.latent
        prefix_steps = self.config.learn.unroll_steps if self.config.efficient else 0
        return search(
            Root(state, estimate.logits, estimate.psi, legal, weights, prefix_steps, memory),
            expand,
            num_simulations=options.simulations,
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
        """A decision for each agent that follows z [B, D] under the reward weights w [B, D]."""
        estimate = self.estimate(seen.entities, seen.present, z, seen.legal.shape[1])
        result = self.search(estimate, seen.legal, w, rng, evaluating)
        return replace(result, action=join(result.action, seen.legal.shape[1])) if self.config.sampled else result

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        """psi [B, D] of following z."""
        return self.estimate(seen.entities, seen.present, z, seen.legal.shape[1]).psi

    def priors(self, seen: Observation, z: np.ndarray, sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Each agent's logits [B, A], and its psi [B, D]."""
        estimate = self.estimate(seen.entities, seen.present, z, seen.legal.shape[1])
        return estimate.logits, estimate.psi

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.model.device)

    def _network(self, part: str, num_actions: int) -> Network:
        key, program = (part, num_actions), self._native[part].program
        assert program is not None
        if key not in self._current:
            layers = program.layers(num_actions, {"reward": self._scales[0], "value": self._scales[1]})
            if key in self._networks:
                self._networks[key].load(layers)
            else:
                self._networks[key] = Network(program.inputs, layers)
            self._current.add(key)
        return self._networks[key]
