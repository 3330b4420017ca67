"""The score of a run against the simulator steps that it takes for each decision, on the same episodes.

    python benchmarks/thinking.py smax:5m_vs_6m runs/battle_seed0 runs/battle_seed1 runs/battle_seed2

A budget of 0 is the prior. Writes results/thinking.json.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from keeping import keep

from lzero_marl.entry import eval_policy
from lzero_marl.runs import saved_config

SEED = 2024  # of the starting states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--name", help="of the task, in the results")
    parser.add_argument("--budgets", nargs="+", type=int, default=[16, 64, 256, 1024])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--opponent", help="a player, for a game with rivals")
    args = parser.parse_args()
    for run in args.runs:
        config, prior, name = saved_config(run), None, args.name or args.task
        assert config is not None, f"{run} holds no run"
        for budget in (0, *args.budgets):
            start = time.process_time()
            played = eval_policy(
                run,
                tasks=[args.task],
                episodes=args.episodes,
                seed=SEED + config.seed,
                simulations=budget,
                opponent=args.opponent,
                settings={"policy.search.model": "simulator", "run.threads": 1},
            )
            (scores,) = played["tasks"].values()
            prior = np.array(scores["returns"]) if prior is None else prior
            gains = scores["returns"] - prior
            row = {"task": name, "seed": config.seed, "budget": budget, "episodes": args.episodes}
            row |= {key: scores[key] for key in ("return_mean", "win_rate", "loss_rate") if key in scores}
            row |= {"gain": gains.mean(), "error": gains.std(ddof=1) / len(gains) ** 0.5}
            keep("thinking", f"{name}/seed{config.seed}/{budget:04}", row | {"seconds": time.process_time() - start})


if __name__ == "__main__":
    main()
