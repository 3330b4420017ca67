"""The score of a run against the simulator steps that it takes for each decision, on the same episodes.

    python benchmarks/thinking.py smax:5m_vs_6m runs/battle_seed0 runs/battle_seed1 runs/battle_seed2

It also plays with the prior alone, and with the usual search in the learned model. The time of the decisions is divided
among the simulator, with its adapter and its copying, the network, and the planner's own work. Writes
results/thinking.json.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
from keeping import keep
from metering import Meter, Method

from lzero_marl.agent.planner import Planner
from lzero_marl.agent.simulating.actor import SimulatingActor
from lzero_marl.entry import eval_policy
from lzero_marl.model.recurrence import Recurrence
from lzero_marl.runs import saved_config
from lzero_marl.tasks import VectorEnv

SEED = 2024  # of the starting states


def phases() -> dict[str, list[Method]]:
    """Of a decision. An engine's class is known only once it has played."""

    def descendants(parent: type) -> list[type]:
        return [each for child in parent.__subclasses__() for each in (child, *descendants(child))]

    copying = [(engine, "forks") for engine in descendants(VectorEnv) if "forks" in vars(engine)]
    return {
        "planner": [(SimulatingActor, "act")],
        "simulator": [(VectorEnv, "step"), *copying],
        "network": [(Planner, "estimate"), (Recurrence, "forward")],
    }


def measure(
    run: Path, seed: int, budget: int | None, args: argparse.Namespace
) -> tuple[dict[str, Any], dict[str, float]]:
    """The scores, and the CPU seconds of each phase of the decisions. With no `budget`, the learned model searches."""
    meter = Meter(phases(), time.process_time, inside="planner")
    with meter.installed():
        played = eval_policy(
            run,
            tasks=[args.task],
            episodes=args.episodes,
            seed=SEED + seed,
            simulations=budget,
            opponent=run if args.opponent == "itself" else args.opponent,
            settings={"policy.search.model": "simulator" if budget else "learned", "run.threads": 1},
        )
    (scores,) = played["tasks"].values()
    return scores, meter.totals


def paired_gain(returns: list[float], before: list[float]) -> dict[str, float]:
    gains = np.subtract(returns, before)
    return {"mean": gains.mean(), "error": gains.std(ddof=1) / len(gains) ** 0.5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--name", help="of the task, in the results")
    parser.add_argument("--budgets", nargs="+", type=int, default=[16, 64, 256, 1024])
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--opponent", help="a player, or `itself` for the same checkpoint with no simulator")
    args = parser.parse_args()
    for run in args.runs:
        config, name, returns = saved_config(run), args.name or args.task, list[list[float]]()
        assert config is not None, f"{run} holds no run"
        for budget in (0, None, *args.budgets):
            scores, seconds = measure(run, config.seed, budget, args)
            row = {"task": name, "seed": config.seed, "budget": budget, "episodes": args.episodes}
            row |= {key: scores[key] for key in ("return_mean", "win_rate", "loss_rate") if key in scores}
            if budget != 0:
                row["over_the_prior"] = paired_gain(scores["returns"], returns[0])
            if budget:
                row |= {"over_the_budget_before": paired_gain(scores["returns"], returns[-1]), "seconds": seconds}
            if budget is not None:
                returns.append(scores["returns"])
            keep("thinking", f"{name}/seed{config.seed}/{'learned' if budget is None else f'{budget:04}'}", row)


if __name__ == "__main__":
    main()
