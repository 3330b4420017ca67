"""The whole pipeline on your own environment: python examples/tutorial/pipeline.py [FOLDER]"""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from beach import Beach, entities

from lzero_marl import train
from lzero_marl.entry import collect, eval_policy

STEPS, EPISODES, UPDATES = 24_000, 500, 1500
SETTINGS = {"env.entities": entities, "env.features": ["cans", "shells"]}
LEAVE_THE_SHELLS = {"cans": 1, "shells": -1}


def show(label: str, run: Path, task: Any, **options: Any) -> None:
    (scores,) = eval_policy(run, tasks=[task], **options)["tasks"].values()
    print(f"{label}: {scores['return_mean']:.2f}")


def main(folder: Path) -> None:
    run = train(Beach, out=folder / "online", max_env_step=STEPS, settings=SETTINGS)
    show("Two robots, of at most 6", run, Beach)

    # With no further training: another reward, and a larger team.
    show("Cans less shells, of at most 3", run, Beach, reward=LEAVE_THE_SHELLS, replay=folder / "cans.gif")
    show("The same with three robots", run, partial(Beach, 3), reward=LEAVE_THE_SHELLS)

    # A new model, from recorded episodes alone.
    collect(run, Beach, "expert", EPISODES, out=folder / "data")
    data = {"data.root": str(folder / "data"), "offline": {"max_train_iter": UPDATES, "lr_decay_iters": UPDATES}}
    offline = train(Beach, out=folder / "offline", stages=["offline"], settings=SETTINGS | data)
    show("Two robots that learned from the data", offline, Beach)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/tutorial"))
