"""How near the defaults come to the optimum, on small tasks that are solved exactly.

    python benchmarks/solved.py --first 100          # five of each kind, numbered from 100, and the textbook tasks
    python benchmarks/solved.py --tasks maze-3 team-0 --out runs/trial policy.discount=0.9

Nothing is set but the task and the budget. Each run's checkpoint plays episodes that training never saw, and scores the
share of the way from random play to the optimum. Several processes can share the work. A task that has a score is
skipped. With --out, the scores stay there.
"""

import argparse
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from keeping import RESULTS, keep
from solved_tasks import KINDS, TEXTBOOK, TableEnv, drawn
from tabulate import tabulate

from lzero_marl import Agent, train
from lzero_marl.config.files import parse_settings

STEPS, TEXTBOOK_STEPS, EACH_KIND, ENOUGH = 10_000, 40_000, 5, 0.9
TEST_SEED, TEST_STEPS, FEWEST_EPISODES = 10**6, 4000, 100
OUT = Path("runs/solved")


def make_env(name: str) -> TableEnv:
    return TableEnv(drawn(name))


def expected_return(agent: Agent, env: TableEnv) -> float:
    returns, steps = list[float](), 0
    while steps < TEST_STEPS or len(returns) < FEWEST_EPISODES:
        seen, _ = env.reset(TEST_SEED + len(returns))
        agent.reset(len(returns))
        while env.agents:
            seen, steps = env.step(agent.act(seen))[0], steps + 1
        returns.append(env.expected)
    return float(np.mean(returns))


def measure(name: str, seed: int, steps: int, folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    run = train(partial(make_env, name), out=folder, seed=seed, max_env_step=steps, settings=settings)
    env = make_env(name)
    score, random, best = expected_return(Agent.load(run), env), env.table.value(np.mean), env.table.value(np.max)
    return {"task": name, "score": score, "random": random, "best": best, "share": (score - random) / (best - random)}


def table(rows: Sequence[dict[str, Any]]) -> str:
    shares = {name: [] for name in (*KINDS, *TEXTBOOK)}
    for row in sorted(rows, key=lambda row: row["task"]):
        shares[row["task"] if row["task"] in TEXTBOOK else row["task"].split("-")[0]].append(row["share"])
    lines = [[name, ", ".join(f"{share:.2f}" for share in own)] for name, own in shares.items() if own]
    lines.append([f"at {ENOUGH} or more", f"{sum(row['share'] >= ENOUGH for row in rows)} of {len(rows)}"])
    return tabulate(
        lines, ["kind", "share of the way from random play to the optimum"], "github", disable_numparse=True
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("settings", metavar="KEY=VALUE", nargs="*")
    parser.add_argument("--first", type=int, default=0, help="the number of the first task of each kind")
    parser.add_argument("--tasks", nargs="+", help="these, in place of a whole draw")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help=f"default: {STEPS}, and {TEXTBOOK_STEPS} on a textbook task")
    parser.add_argument("--out", type=Path, default=OUT, help="the folder of the runs")
    args = parser.parse_args(argv)
    if (args.settings or args.steps) and args.out == OUT:
        parser.error("settings need an --out of their own")
    file = RESULTS / "solved.json" if args.out == OUT else args.out.resolve() / "solved.json"
    names = args.tasks or [*(f"{kind}-{args.first + i}" for i in range(EACH_KIND) for kind in KINDS), *TEXTBOOK]
    keys, settings = [f"{name}/seed{args.seed}" for name in names], {"run.threads": 1} | parse_settings(args.settings)
    args.out.mkdir(parents=True, exist_ok=True)

    def scored() -> dict[str, Any]:
        with FileLock(args.out / ".lock"):
            return json.loads(file.read_text()) if file.exists() else {}

    for name, key in zip(names, keys, strict=True):
        try:
            with FileLock(args.out / ".locks" / key, blocking=False):
                if key not in scored():
                    steps = args.steps or (TEXTBOOK_STEPS if name in TEXTBOOK else STEPS)
                    row = measure(name, args.seed, steps, args.out / key, settings)
                    with FileLock(args.out / ".lock"):
                        keep(file, key, row)
        except Timeout:
            print(f"{key} is running in another process.")
    print(table([row for key, row in scored().items() if key in keys]))


if __name__ == "__main__":
    main()
