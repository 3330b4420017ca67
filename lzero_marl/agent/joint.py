"""Coordinated search. Axes: B teams, N places in a team, M real agents, A actions of one agent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lzero_marl.agent.planner import Estimate, Planner
from lzero_marl.agent.sampling import Sampled
from lzero_marl.mcts import Result
from lzero_marl.tasks import Observation
from lzero_marl.utils.actions import join

BY_ACTION = ("policy", "prior", "visits", "q", "action_psi")
BY_TEAM = ("value", "psi", "picked", "root")


class JointPlanner(Planner):
    """A team is one root, whose action has a part for each agent. One tree searches a drawn set of joint actions."""

    def describe(self) -> str:
        return f"coordinated, {super().describe()}"

    @torch.no_grad()
    def estimate(self, entities: np.ndarray, present: np.ndarray, z: np.ndarray, num_actions: int) -> Estimate:
        """From what `as_teams` gives."""
        if not self.native_encoder:
            return super().estimate(entities, present, z, num_actions)
        agents = present[:, :, 0]
        rows = entities[agents], present[agents], z.repeat(agents.sum(1), 0)
        own = super().estimate(*rows, num_actions // agents.shape[1])
        latent, table = self.model.joint(*map(self._tensor, (own.latent, own.actions, agents)))
        return self._predicted(latent, table, z, self.model.parts(entities.shape))

    def plan(
        self,
        seen: Observation,
        z: np.ndarray,
        w: np.ndarray,
        rng: np.random.Generator,
        evaluating: bool = False,
        sizes: Sequence[int] | None = None,
    ) -> Result:
        """Each agent's share of its team's decision: its policy, visits and Q are marginals. `tree` is by team."""
        teams, team_of, estimate = self._teams(seen, z, sizes)
        agents = teams.present[:, :, 0]
        result = self.search(estimate, teams.legal, w[agents.sum(1).cumsum() - 1], rng, evaluating)

        def by_agent(values: np.ndarray) -> np.ndarray:
            return values.reshape(*agents.shape, -1, *values.shape[2:])[agents]

        shares: dict[str, Any] = {name: by_agent(getattr(result, name)) for name in BY_ACTION}
        shares |= {name: getattr(result, name)[team_of] for name in BY_TEAM}
        assert isinstance(result, Sampled)
        choices = by_agent(result.choices.swapaxes(1, 2)).swapaxes(1, 2)
        return replace(result, action=join(by_agent(result.action), seen.legal.shape[1]), choices=choices, **shares)

    def values(self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None = None) -> np.ndarray:
        _, team_of, estimate = self._teams(seen, z, sizes)
        return estimate.psi[team_of]

    def priors(self, seen: Observation, z: np.ndarray, sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        teams, team_of, estimate = self._teams(seen, z, sizes)
        agents = teams.present[:, :, 0]
        return estimate.logits.reshape(*agents.shape, -1)[agents], estimate.psi[team_of]

    def _teams(
        self, seen: Observation, z: np.ndarray, sizes: Sequence[int] | None
    ) -> tuple[Observation, np.ndarray, Estimate]:
        sizes = sizes or [len(z)]
        teams, team_of = as_teams(seen, sizes, self.model.spec.action_parts), np.arange(len(sizes)).repeat(sizes)
        return teams, team_of, self.estimate(*teams[:2], z[np.cumsum(sizes) - 1], teams.legal.shape[1])


def as_teams(seen: Observation, sizes: Sequence[int], parts: int) -> Observation:
    """Consecutive agents as teams of these sizes: entities [B, N, E, F], present [B, N, E] and legal [B, N * A].

    A place that no agent fills sees nothing, and has one choice in each part.
    """
    real = np.arange(max(sizes)) < np.array(sizes)[:, None]
    entities, present, legal = (np.zeros((*real.shape, *part.shape[1:]), part.dtype) for part in seen)
    legal[..., :: legal.shape[2] // parts] = True
    entities[real], present[real], legal[real] = seen
    return Observation(entities, present, legal.reshape(len(real), -1))
