"""JaxMARL's own IPPO beside us on Overcooked, by the step and by the CPU second. Linux only.

    git clone https://github.com/FLAIROx/JaxMARL ../JaxMARL && pip install distrax hydra-core
    python benchmarks/clock.py ../JaxMARL
    python benchmarks/clock.py ../JaxMARL --layouts cramped_room --methods planner --seeds 0

Each run is a process on one core, whose seconds count from its start, with imports and compiling. A soup is worth 20,
and the shaped reward fades over half of a run. The curves go to results/clock.json.
"""

import argparse
import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Any

from clock_runs import MARK
from keeping import keep

LAYOUTS = ("cramped_room", "asymm_advantages", "coord_ring", "forced_coord", "counter_circuit")
OURS = {"planner": ("ma_muzero", 400_000), "mappo": ("ma_ppo", 1_000_000)}  # each one's policy, and its budget
POINT_UPDATES = 10  # IPPO logs its latest 16 games at each update, and a point is the mean of so many logs


def curve_of(job: tuple[str, list[Any]], core: int, folder: Path) -> list[list[float]]:
    """Steps, CPU seconds and score."""
    command = [sys.executable, Path(__file__).resolve().with_name("clock_runs.py"), json.dumps(job)]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    if folder.exists():
        raise SystemExit(f"{folder} holds an earlier run, which would resume. Delete it, or choose another --out.")
    folder.mkdir(parents=True)
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | threads | {"JAX_PLATFORMS": "cpu", "MPLBACKEND": "agg"},
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, [core]),
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return [json.loads(line.removeprefix(MARK)) for line in done.stdout.splitlines() if line.startswith(MARK)]


def averaged(curve: list[list[float]]) -> list[list[float]]:
    """Each stretch of logs as one point, at its middle."""
    stretches = [curve[first : first + POINT_UPDATES] for first in range(0, len(curve), POINT_UPDATES)]
    return [[*own[len(own) // 2][:2], sum(point[2] for point in own) / len(own)] for own in stretches]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path, help="of JaxMARL")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=LAYOUTS)
    parser.add_argument("--methods", nargs="+", choices=["ippo", *OURS], default=["ippo", *OURS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=1e9, help="ends a run at its first point after so many")
    parser.add_argument("--core", type=int, default=min(os.sched_getaffinity(0)))
    parser.add_argument("--out", type=Path, default=Path("runs/clock"), help="the folder of the runs")
    args = parser.parse_args()
    if not (args.checkout / "baselines/IPPO").is_dir():
        parser.error(f"{args.checkout} is not a checkout of JaxMARL")
    for seed, layout, method in product(args.seeds, args.layouts, args.methods):
        name, which = f"{layout}/{method}/seed{seed}", [layout, seed, args.seconds]
        if method == "ippo":
            curve = averaged(curve_of(("ippo", [str(args.checkout.resolve()), *which]), args.core, args.out / name))
        else:
            curve = curve_of(("ours", [*OURS[method], *which]), args.core, args.out / name)
        keep("clock", name, {"layout": layout, "method": method, "curve": curve})


if __name__ == "__main__":
    main()
