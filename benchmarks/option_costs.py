"""The time of a training step with each option, over that of the plain run.

    python benchmarks/option_costs.py

The runs take turns in one process, so use a quiet machine. Writes results/option_costs.json.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from keeping import keep

from lzero_marl import train

FORAGING, ROUNDS, REPEATS = "Foraging-2s-8x8-2p-2f-coop-v3", 8, 2
CUE = Path(__file__).with_name("cue.py")
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "memory, on foraging": (FORAGING, {"policy.model.recurrent": True}),
    "memory, on SMAX 3s5z": ("smax:3s5z", {"policy.model.recurrent": True}),
    "the global state": (FORAGING, {"env.global_state": True}),
    "unshared weights": (FORAGING, {"policy.model.shared": False}),
    "novelty": (FORAGING, {"policy.learn.novelty_weight": 0.1}),
    "a population of 2": (FORAGING, {"population.size": 2}),
    "20 agents, over 2, on spread": ("spread-20", {}),
    "20 agents, over 2, on the cue task": (f"{CUE}:Crowd", {}),
}
SMALLER = {"spread-20": "spread-2", f"{CUE}:Crowd": f"{CUE}:Cue"}  # the plain run's task, where it is another


def seconds_a_step(task: str, settings: dict[str, Any]) -> float:
    """From the end of the first round of updates on, which leaves out starting and compiling."""
    ends: dict[int, float] = {}

    def note(event: Any) -> None:
        if event.kind == "update":
            ends[event.env_step] = time.perf_counter()

    quiet = {"run.threads": 1, "env": {"tasks": [task], "frames": 1, "n_evaluator_episode": 0}}
    with tempfile.TemporaryDirectory() as out:
        train("lbf_ez", out=out, max_train_iter=16 * ROUNDS, settings=quiet | settings, callbacks=[note])
    first, last = min(ends), max(ends)
    return (ends[last] - ends[first]) / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    for name in parser.parse_args().only:
        task, settings = CASES[name]
        pairs = [(seconds_a_step(task, settings), seconds_a_step(SMALLER.get(task, task), {})) for _ in range(REPEATS)]
        keep("option_costs", name, {"ratio": min(pair[0] for pair in pairs) / min(pair[1] for pair in pairs)})


if __name__ == "__main__":
    main()
