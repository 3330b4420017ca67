"""Offline training on AgileRL's Pendulum and CartPole files, beside cloning and conservative Q-learning.

    python benchmarks/single_agent_data.py FOLDER [--names pendulum cartpole] [--methods mz bc cql] [--seeds 0 1 2]

No environment is stepped in training, so the last checkpoint plays. Writes results/single_agent_data.json.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

from any_environment import at_random, played
from keeping import keep

from lzero_marl import train
from lzero_marl.entry import data_info

EPISODES = 100
FILES = {
    "pendulum": ("gym:Pendulum-v1", "pendulum_v1.1.0.h5"),
    "cartpole": ("gym:CartPole-v1", "cartpole_random_v1.1.0.h5"),
}
METHODS: dict[str, dict[str, Any]] = {
    "mz": {},
    "bc": {"policy.type": "ma_bc"},
    "cql": {"policy.type": "ma_q", "policy.q.cql_weight": 0.1},
}
OFFLINE = {"stages": ["offline"], "run.threads": 1, "env.n_evaluator_episode": 0, "policy.eval.final_episodes": 0}


def measure(task: str, file: Path, method: str, seed: int, folder: Path) -> dict[str, Any]:
    run = train(task, out=folder, seed=seed, settings=OFFLINE | METHODS[method] | {"data.paths": {task: str(file)}})
    team, random = (each(run, task, seed, EPISODES)["return_mean"] for each in (played, at_random))
    return {"task": task, "method": method, "team": team, "random": random, "data": data_info(file)["return_mean"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the files are")
    parser.add_argument("--names", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/single_agent_data"))
    args = parser.parse_args()
    for name, method, seed in product(args.names, args.methods, args.seeds):
        (task, file), trial = FILES[name], f"{name}/{method}/seed{seed}"
        keep("single_agent_data", trial, measure(task, args.folder / file, method, seed, args.out / trial))


if __name__ == "__main__":
    main()
