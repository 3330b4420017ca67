"""A planner that leaves the prior's best action only for a gain above a margin, as SPARTA does (Lerer et al. 2020)."""

from dataclasses import dataclass, replace

import numpy as np

import lzero_marl
from lzero_marl.extend import ALGORITHMS, Planner


@dataclass
class Options:
    margin: float = 0.02  # in the reward's own units


class CautiousPlanner(Planner):
    def search(self, estimate, legal, w, rng, evaluating=False):
        """Acting and reanalysis both come here. The search itself stays native."""
        result = super().search(estimate, legal, w, rng, evaluating)
        if not evaluating:  # training still explores
            return result
        roots, usual = np.arange(len(legal)), result.prior.argmax(1)
        values = np.einsum("bad,bd->ba", result.action_psi, w)
        gain = values[roots, result.action] - values[roots, usual]
        return replace(result, action=np.where(gain > self.config.options["margin"], result.action, usual))


ALGORITHM = ALGORITHMS["ma_muzero"].variant("cautious", planner=CautiousPlanner, options=Options)

if __name__ == "__main__":
    lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/planner", max_env_step=16_000)
