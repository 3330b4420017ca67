"""Simulations per second, beside LightZero and mctx, in one run on one core. Run `make peers` first.

tree     PUCT alone. Each library is handed the same precomputed model outputs, through its own interface.
model    PUCT with the same MLP in all three: a latent of 128, two dynamics layers and one hidden prediction layer.
shipped  Our default model from the entity rows on, with Gumbel search.
gumbel   The MLP of `model` with Gumbel search, beside mctx.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
os.environ["JAX_PLATFORMS"] = "cpu"
CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def use_cores(count: int) -> None:
    """XLA keeps threads of its own whatever its flags say, so the process is pinned where that is possible."""
    if CORES:
        os.sched_setaffinity(0, sorted(CORES)[:count])


use_cores(1)

from fma_peak import peak_loop  # noqa: E402
from search_cases import Problem, lightzero_cases, mctx_cases, our_cases  # noqa: E402
from tabulate import tabulate  # noqa: E402

Timed = Callable[[], Any]


def seconds(calls: dict[str, Timed], budget: float) -> dict[str, float]:
    """Each call's median time. They take turns, so that a slow moment of the machine hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():  # compiles, and fills caches
        call()
    began = time.perf_counter()
    for turn in range(5):
        if turn >= 3 and time.perf_counter() - began > 10:  # the peers take seconds a call at 2,048 roots
            break
        for name, call in calls.items():
            start, count = time.perf_counter(), 0
            while not count or time.perf_counter() - start < budget / 5:
                call()
                count += 1
            times[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(values) for name, values in times.items()}


def two_core_gains(problem: Problem, budget: float) -> dict[str, float]:
    """What two threads gain, and what this machine allows: the gain from two separate searches side by side.

    Each is the median ratio of calls made back to back, since a shared host's cores change speed within seconds.
    """
    first, second = our_cases(problem), our_cases(problem)
    use_cores(2)
    with ThreadPoolExecutor(1) as pool:

        def apart() -> None:
            other = pool.submit(second["model"])
            first["model"]()
            other.result()

        ratios, began = [], time.perf_counter()
        while len(ratios) < 5 or time.perf_counter() - began < 16 * budget:
            one, two, both = (
                timeit.timeit(call, number=1) for call in (first["model"], first["model_2_threads"], apart)
            )
            ratios.append((one / two, 2 * one / both))
    use_cores(1)
    gain, limit = (round(statistics.median(column), 2) for column in zip(*ratios, strict=True))
    return {"two_thread_gain": gain, "two_search_gain": limit}


def measure(problem: Problem, cases: list[str], peers: dict[str, Any], budget: float) -> list[dict[str, Any]]:
    libraries = {"lzero_marl": our_cases(problem)} | {name: make(problem) for name, make in peers.items()}
    rows = []
    for case in cases:
        calls = {name: library[case] for name, library in libraries.items() if case in library}
        if case == "model":
            problem.check_same_network({name: library["step"]() for name, library in libraries.items()})
        loop, peak_multiply_adds = peak_loop()
        times = seconds(calls | {"peak": loop}, budget)
        peak = peak_multiply_adds / times.pop("peak")
        rates = {name: problem.roots * problem.simulations / t for name, t in times.items()}
        row = {"case": case, "batch": problem.roots, "actions": problem.actions, "simulations": problem.simulations}
        if case in ("model", "gumbel"):
            row["share_of_peak"] = round(problem.multiply_adds / times["lzero_marl"] / peak, 2)
        if case == "model":
            row |= two_core_gains(problem, budget)
        rows.append(row | {"sims_per_s": {name: round(rate) for name, rate in rates.items()}})
    return rows


def table(rows: list[dict[str, Any]]) -> str:
    lines = []
    for row in rows:
        rates = row["sims_per_s"]
        ours = rates["lzero_marl"]
        peers = [f"{rates[n]:,} ({ours / rates[n]:.1f}x)" if n in rates else "" for n in ("lightzero", "mctx")]
        extras = [row.get("share_of_peak"), row.get("two_thread_gain"), row.get("two_search_gain")]
        lines.append([row["case"], row["actions"], row["batch"], f"{ours:,}", *peers, *extras])
    headers = [
        "case",
        "actions",
        "roots",
        "lzero-marl",
        "LightZero",
        "mctx",
        "share of peak",
        "2 threads",
        "2 searches",
    ]
    return tabulate(lines, headers, "github", floatfmt=".2f")


def main() -> None:
    cases = ["tree", "model", "gumbel", "shipped"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true", help="print a list of rows")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--roots", type=int, nargs="+", default=[8, 64, 256, 2048])
    parser.add_argument("--actions", type=int, nargs="+", default=[6, 27])
    parser.add_argument("--simulations", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=0.5, help="timed per library and row")
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[1] / ".peers", help="LightZero's folder")
    args = parser.parse_args()

    sys.path.append(str(args.peers))
    peers = {}
    with contextlib.redirect_stdout(sys.stderr):
        for name, make in {"lightzero": lightzero_cases, "mctx": mctx_cases}.items():
            try:
                make(Problem(1, 2, 1))
                peers[name] = make
            except ImportError as error:
                print(f"{name} is left out ({error}). `make peers` installs it.")
        problems = (Problem(roots, actions, args.simulations) for actions in args.actions for roots in args.roots)
        rows = [row for problem in problems for row in measure(problem, args.cases, peers, args.seconds)]
    rows.sort(key=lambda row: cases.index(row["case"]))
    print(json.dumps(rows, indent=1) if args.json else table(rows))


if __name__ == "__main__":
    main()
