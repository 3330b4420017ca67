"""Search with unshared weights: the agents of each kind search in that kind's networks. Axes: B agents."""

import numpy as np

from lzero_marl.agent.joining import joined_columns, joined_results
from lzero_marl.agent.planner import Estimate, Planner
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

    def use_discount(self, discount: float) -> None:
        super().use_discount(discount)
        for planner in self._planners:
            planner.use_discount(discount)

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
        return each[0]._replace(kinds=kinds, **joined_columns(each, names, order))

    def search(
        self, estimate: Estimate, legal: np.ndarray, w: np.ndarray, rng: np.random.Generator, evaluating: bool = False
    ) -> Result:
        assert estimate.kinds is not None
        groups, order = self._groups(estimate.kinds)
        each = [own.search(estimate.rows(rows), legal[rows], w[rows], rng, evaluating) for own, rows in groups]
        return joined_results(each, order)

    def _groups(self, kinds: np.ndarray) -> tuple[list[tuple[Planner, np.ndarray]], np.ndarray]:
        """Each planner that has rows, with them, and the order that puts their results back in place."""
        groups = [(self._planners[kind], np.flatnonzero(kinds == kind)) for kind in np.unique(kinds)]
        return groups, np.concatenate([rows for _, rows in groups]).argsort()
