"""Search with unshared weights: the agents of each kind search in that kind's networks. Axes: B agents."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from lzero_marl.agent.planner import Estimate, Planner
from lzero_marl.agent.sampling import Sampled
from lzero_marl.config import PolicyConfig
from lzero_marl.mcts import Result
from lzero_marl.model import TeamModel


class UnsharedPlanner(Planner):
    def __init__(self, model: TeamModel, config: PolicyConfig, threads: int = 1) -> None:
        self.model, self.config, self.threads = model, config, threads
        self._planners = [Planner(own, config, threads) for own in model.of_each_kind()]
        self.native_encoder, self.fused = self._planners[0].native_encoder, self._planners[0].fused

    def describe(self) -> str:
        return f"for each of {len(self._planners)} kinds of agent, {self._planners[0].describe()}"

    def refresh(self) -> None:
        if self.model.training:
            self.model.eval()
        for planner in self._planners:
            planner.refresh()

    def estimate(self, entities: np.ndarray, present: np.ndarray, z: np.ndarray, num_actions: int) -> Estimate:
        kinds = entities[:, 0, -1].astype(np.int32)
        groups, order = self._groups(kinds)
        each = [own.estimate(entities[rows, :, :-1], present[rows], z[rows], num_actions) for own, rows in groups]
        names = ("latent", "logits", "psi", "z") + (("actions",) if each[0].actions.ndim == 3 else ())
        return each[0]._replace(kinds=kinds, **_joined(each, names, order))

    def search(
        self, estimate: Estimate, legal: np.ndarray, w: np.ndarray, rng: np.random.Generator, evaluating: bool = False
    ) -> Result:
        assert estimate.kinds is not None
        groups, order = self._groups(estimate.kinds)
        each = [own.search(estimate.rows(rows), legal[rows], w[rows], rng, evaluating) for own, rows in groups]
        columns = _joined(each, [spec.name for spec in fields(each[0]) if spec.name != "tree"], order)
        columns |= {"root": np.arange(len(order))} if isinstance(each[0], Sampled) else {}
        return replace(each[0], tree=Trees([result.tree for result in each], order), **columns)  # type: ignore[arg-type]

    def _groups(self, kinds: np.ndarray) -> tuple[list[tuple[Planner, np.ndarray]], np.ndarray]:
        """Each planner that has rows, with them, and the order that puts their results back in place."""
        groups = [(self._planners[kind], np.flatnonzero(kinds == kind)) for kind in np.unique(kinds)]
        return groups, np.concatenate([rows for _, rows in groups]).argsort()


class Trees:
    """Several searches' trees, read as one."""

    def __init__(self, trees: Sequence[Any], order: np.ndarray) -> None:
        self._trees, self._order = trees, order

    def __getitem__(self, name: str) -> np.ndarray:
        return np.concatenate([tree[name] for tree in self._trees])[self._order]


def _joined(parts: Sequence[Any], names: Sequence[str], order: np.ndarray) -> dict[str, Any]:
    return {name: np.concatenate([getattr(part, name) for part in parts])[order] for name in names}
