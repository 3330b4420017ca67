"""Learning curves in steps and seconds, beside DI-engine's MAPPO and QMIX and LightZero's EfficientZero.

Run `make peers` first. Every run gets one thread. Writes results/time_to_team.json.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from keeping import keep

FORAGING, SEEDS = "Foraging-8x8-2p-2f-coop-v3", [0, 1, 2]
# By name: the function of peer_runs.py, its arguments, and the seeds. Our budgets are steps, and the peers' seconds.
RUNS: dict[str, tuple[str, list[Any], list[int]]] = {
    "foraging/ours": ("run_ours", ["lbf_mz", 16_000], SEEDS),
    "foraging/MAPPO": ("run_di_engine", ["mappo", FORAGING, 180], SEEDS),
    "foraging/QMIX": ("run_di_engine", ["qmix", FORAGING, 300], [0]),
    "spread/ours": ("run_ours", ["spread_mz", 32_000], SEEDS),
    "spread/MAPPO": ("run_di_engine", ["mappo", "spread-3", 600], [0]),
    "spread/QMIX": ("run_di_engine", ["qmix", "spread-3", 300], [0]),
    "CartPole/ours": ("run_ours", ["gym:CartPole-v0", 10_000], SEEDS),
    "CartPole/EfficientZero": ("run_lightzero", [1200], [0]),
}


def curve_of(function: str, arguments: list[Any]) -> list[list[float]]:
    command = [sys.executable, Path(__file__).resolve().with_name("peer_runs.py"), json.dumps([function, arguments])]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=os.environ | threads, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        return json.loads(Path(folder, "curve.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(RUNS), default=list(RUNS))
    for name in parser.parse_args().only:
        function, arguments, seeds = RUNS[name]
        for seed in seeds:
            keep("time_to_team", f"{name}/seed{seed}", {"curve": curve_of(function, [*arguments, seed])})


if __name__ == "__main__":
    main()
