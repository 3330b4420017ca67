"""Does search help? The score at 0, 8, 32 and, where it is cheap, 128 simulations, from the same starting states.

It plays the runs of the sweep files in results/, and writes results/planning.json. With no search, the prior plays
both greedily and by sampling, and is taken at its better.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from keeping import keep
from learning import team_plays

from lzero_marl.play.episodes import scores
from lzero_marl.tasks import find_task

CASES = {
    "lbf_sf_mz": ["Foraging-6x6-2p-3f-coop-v3", "Foraging-5x5-4p-2f-coop-v3", "Foraging-6x6-3p-3f-coop-v3"],
    "navigation_sf_mz": ["cn-4", "cn-5"],
}
SIMULATIONS, TEMPERATURE = "policy.search.num_simulations", "policy.eval.temperature"
NO_SEARCH = {"greedy": {SIMULATIONS: 0, TEMPERATURE: 0}, "sampled": {SIMULATIONS: 0, TEMPERATURE: 1}}


def measure(run: Path, task: str, seed: int) -> dict[str, Any]:
    """Each way of playing's mean, and the covariance of those means, from which any paired interval follows."""
    slow = find_task(task).family == "gobigger"
    ways = NO_SEARCH | {str(count): {SIMULATIONS: count} for count in (8, 32, 128)[: 3 - slow]}
    episodes = 20 if slow else 200
    returns = [
        scores(find_task(task), team_plays(run, task, seed, episodes, **way))["returns"] for way in ways.values()
    ]
    means = dict(zip(ways, np.mean(returns, 1).tolist(), strict=True))
    return {"task": task, "seed": seed, "means": means, "covariance": (np.cov(returns) / episodes).tolist()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--runs", type=Path, default=Path("runs/results"), help="the sweeps' --out")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    for name in args.experiments:
        for task in CASES[name]:
            for seed in args.seeds:
                row = {"experiment": name} | measure(args.runs / name / f"seed{seed}", task, seed)
                keep("planning", f"{task}/seed{seed}", row)


if __name__ == "__main__":
    main()
