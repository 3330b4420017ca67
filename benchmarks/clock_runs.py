"""One run on Overcooked, by JaxMARL's IPPO or by us. `clock.py` starts each in a process of its own.

It prints a line for each point of its curve: the steps, the process's CPU seconds and the mean score of a game.
"""

import json
import os
import runpy
import sys
import time
from pathlib import Path
from typing import Any

MARK = "point: "
IPPO_STEPS, STEPS_AN_UPDATE = 5_000_000, 2048  # of its config


def report(steps: float, score: float, limit: float) -> None:
    seconds = time.process_time()
    print(f"{MARK}{json.dumps([int(steps), round(seconds, 1), round(float(score), 1)])}", flush=True)
    if seconds > limit:
        os._exit(0)  # JAX's loop cannot be left in another way


def run_ippo(checkout: str, layout: str, seed: int, limit: float) -> None:
    """Its own script and config. The score is that of its latest training games, which it logs without the shaping."""
    import wandb

    def log(metrics: dict[str, Any]) -> None:
        report(metrics["env_step"], metrics["returned_episode_returns"], limit)
        if metrics["env_step"] + STEPS_AN_UPDATE > IPPO_STEPS:
            os._exit(0)  # it would go on to draw a game

    script = Path(checkout, "baselines/IPPO/ippo_ff_overcooked.py")
    wandb.init, wandb.log = lambda **_: None, log
    sys.argv = [str(script), f"ENV_KWARGS.layout={layout}", f"SEED={seed}", "WANDB_MODE=disabled"]
    runpy.run_path(str(script), run_name="__main__")


def kitchen(layout: str) -> Any:
    import jaxmarl
    from jaxmarl.environments.overcooked import overcooked_layouts

    return jaxmarl.make("overcooked", layout=overcooked_layouts[layout])


def run_ours(policy: str, steps: int, layout: str, seed: int, limit: float) -> None:
    """The score is that of the run's own evaluations, whose time counts."""
    from functools import partial

    from lzero_marl import train

    class Reporter:
        def on_evaluation(self, event: Any) -> None:
            (scores,) = event.values.values()
            report(event.env_step, scores["return_mean"], limit)

    settings = {"policy.type": policy, "env.shaping": "shaped_reward", "run.threads": 1}
    config = {"env.tasks": [partial(kitchen, layout)]}
    train(config, out="run", seed=seed, max_env_step=steps, settings=settings, callbacks=[Reporter()])


if __name__ == "__main__":
    name, arguments = json.loads(sys.argv[1])
    {"ippo": run_ippo, "ours": run_ours}[name](*arguments)
