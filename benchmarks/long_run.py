"""A run of a million steps, killed at random ten times: do its memory, speed and score hold? Linux only.

    python benchmarks/long_run.py

Writes results/long_run.json, with a row for each of its processes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from keeping import keep

from lzero_marl.runs.metrics import read_metrics

KILLS = 10
SETTINGS = ["run.threads=1", "run.save_seconds=5", "policy.collect.n_sample=1024", "policy.eval.eval_freq=200"]


def logged(folder: Path) -> list[dict]:
    return read_metrics(folder / "metrics.jsonl") if (folder / "metrics.jsonl").exists() else []


def one_process(folder: Path, steps: int, killed_at: float) -> float:
    """Trains on until the log passes `killed_at` steps, and returns the peak megabytes."""
    command = [sys.executable, "-m", "lzero_marl", "train", "lbf_mz", *SETTINGS, f"max_env_step={steps}"]
    process = subprocess.Popen([*command, "--out", folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.5)
        if any(row["env_step"] >= killed_at for row in logged(folder)[-1:]):
            os.kill(process.pid, 9)
    if os.waitstatus_to_exitcode(ended[1]) not in (0, -9):
        raise SystemExit(f"The run failed. See why with: {' '.join(command)} --out {folder}")
    return ended[2].ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1_000_000)
    steps = parser.parse_args().steps
    kills = (np.arange(KILLS) + np.random.default_rng(0).uniform(0.7, 1.3, KILLS)) * steps / (KILLS + 1)
    folder, first = Path(tempfile.mkdtemp(), "run"), 0
    for number, killed_at in enumerate([*kills, np.inf]):
        megabytes = one_process(folder, steps, killed_at)
        rows = [row for row in logged(folder) if row["env_step"] >= first]
        speed = (rows[-1]["env_step"] - rows[0]["env_step"]) / (rows[-1]["seconds"] - rows[0]["seconds"])
        returns, first = [row["return_mean"] for row in rows if row["kind"] == "eval"], rows[-1]["env_step"]
        measured = {"steps": first, "megabytes": megabytes, "steps_per_s": speed}
        keep("long_run", f"{number:02}", measured | {"mean_return": np.mean(returns), "least_return": min(returns)})


if __name__ == "__main__":
    main()
