"""Offline training on four fifths of ODIS's StarCraft II 3m medium file, and how well it predicts the rest's actions.

Only steps with a choice count. One seed. It needs no game. Writes results/starcraft_actions.json.
"""

import argparse
from pathlib import Path

import numpy as np
from keeping import keep

from lzero_marl import train
from lzero_marl.agent.loading import load_planner
from lzero_marl.buffer import Record
from lzero_marl.data.folders import parts_under
from lzero_marl.data.reading import load_episodes
from lzero_marl.data.writing import write_part
from lzero_marl.learner.experience import perceived
from lzero_marl.model import Backbone
from lzero_marl.tasks import find_task

TASK = find_task("sc2:3m")


def decisions(episodes: Record, model: Backbone) -> Record:
    """A row for each agent at each step where it had a choice."""
    seen = perceived(episodes, model, TASK)
    has_choice = (seen.steps > 0)[:, None] & (seen.legal.sum(2) > 1)
    return seen.only(["entities", "present", "legal", "actions"]).take(has_choice)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--odis", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/starcraft_actions"))
    args = parser.parse_args()
    episodes = load_episodes(parts_under(args.odis / "3m" / "medium"), TASK, None)
    order = np.random.default_rng(0).permutation(len(episodes.starts))
    held_out, learned = (episodes.pick(part) for part in np.split(order, [len(order) // 5]))
    write_part(args.out / "data" / TASK.folder / "medium" / "split" / "part_0.h5", TASK, learned, {})
    settings = {"env": {"tasks": [TASK.name], "n_evaluator_episode": 0}, "run.threads": 1}
    settings |= {"data": {"root": str(args.out / "data"), "quality": "medium"}}
    planner, _ = load_planner(train("smac_ez", out=args.out / "run", stages="offline", settings=settings), {})
    seen = decisions(held_out, planner.model)
    counts = np.bincount(decisions(learned, planner.model).actions, minlength=TASK.num_actions)
    z = np.ones((len(seen.actions), 1), np.float32)
    scores = {"prior": planner.estimate(seen.entities, seen.present, z, TASK.num_actions).logits, "commonest": counts}
    right = {name: np.mean(np.where(seen.legal, x, -np.inf).argmax(1) == seen.actions) for name, x in scores.items()}
    keep("starcraft_actions", TASK.name, right | {"decisions": len(seen.actions)})


if __name__ == "__main__":
    main()
