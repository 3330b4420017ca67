"""Offline training on four fifths of ODIS's StarCraft II 3m medium file, and how well it predicts the rest's actions.

Only steps with a choice count. One seed. It needs no game. Writes results/starcraft_actions.json.
"""

import argparse
from pathlib import Path

import numpy as np
from keeping import keep
from lzero_marl.tasks.batching import observe

from lzero_marl import train
from lzero_marl.agent.loading import load_planner
from lzero_marl.data import Episodes
from lzero_marl.data.folders import parts_under
from lzero_marl.data.reading import load_episodes
from lzero_marl.data.writing import write_part
from lzero_marl.tasks import Observation, find_task

TASK = find_task("sc2:3m")


def decisions(episodes: Episodes, frames: int) -> tuple[Observation, np.ndarray]:
    memories, actions = episodes.memories(frames)[episodes.steps > 0], episodes.actions[episodes.steps > 0].ravel()
    seen = observe(TASK, memories.reshape(len(actions), frames, -1))
    choice = seen.legal.sum(1) > 1
    return Observation(*(part[choice] for part in seen)), actions[choice]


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
    actor, _ = load_planner(train("smac_ez", out=args.out / "run", stages="offline", settings=settings), {})
    seen, actions = decisions(held_out, actor.model.spec.frames)
    ones, counts = (
        np.ones((len(actions), 1), np.float32),
        np.bincount(decisions(learned, 1)[1], minlength=TASK.num_actions),
    )
    scores = {"prior": actor.estimate(seen.entities, seen.present, ones, TASK.num_actions).logits, "commonest": counts}
    right = {name: np.mean(np.where(seen.legal, x, -np.inf).argmax(1) == actions) for name, x in scores.items()}
    keep("starcraft_actions", TASK.name, right | {"decisions": len(actions)})


if __name__ == "__main__":
    main()
