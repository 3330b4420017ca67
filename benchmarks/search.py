"""Simulations per second, beside LightZero and mctx, in one run on one core. Run `make peers` first.

tree     PUCT alone. Each library is handed the same precomputed model outputs, through its own interface.
model    PUCT with the same MLP in all three: a latent of 128, two dynamics layers and one hidden prediction layer.
shipped  Our default model from the entity rows on, with Gumbel search.
gumbel   The MLP of `model` with Gumbel search, beside mctx.

Each library has a process to itself, since running mctx between LightZero's calls can slow those by a third.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import lru_cache, partial
from multiprocessing import get_context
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

import numpy as np  # noqa: E402
from fma_peak import peak_loop  # noqa: E402
from search_cases import Cases, Problem, lightzero_cases, mctx_cases, our_cases  # noqa: E402
from tabulate import tabulate  # noqa: E402

LIBRARIES = {"lzero_marl": our_cases, "lightzero": lightzero_cases, "mctx": mctx_cases}
TURN_SECONDS = 0.05  # short, since a shared host changes speed within seconds
Size = tuple[int, int, int]  # roots, actions, simulations
Processes = dict[str, ProcessPoolExecutor]


def start_process(peers: Path) -> None:
    sys.path.append(str(peers))
    sys.stdout = sys.stderr


@lru_cache(maxsize=1)
def cases_of(library: str, size: Size) -> Cases:
    return LIBRARIES[library](Problem(*size))


def case_names(library: str) -> list[str]:
    return list(cases_of(library, (1, 2, 1)))


def one_step(library: str, size: Size) -> list[np.ndarray]:
    return [np.asarray(output) for output in cases_of(library, size)["step"]()]


def seconds_a_call(call: Callable[[], Any]) -> float:
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < TURN_SECONDS:
        call()
        count += 1
    return (time.perf_counter() - start) / count


def one_turn(library: str, size: Size, case: str) -> float:
    return seconds_a_call(cases_of(library, size)[case])


def take_turns(processes: Processes, size: Size, case: str, budget: float) -> dict[str, np.ndarray]:
    """Each library's seconds a call in each turn, and under "peak" those of the loop of multiply-adds."""
    timers = {name: partial(run_in, process, one_turn, name, size, case) for name, process in processes.items()}
    timers["peak"] = partial(seconds_a_call, peak_loop()[0])
    for timer in timers.values():  # compiles, and fills caches
        timer()
    turns, began = [], time.perf_counter()
    while len(turns) < 3 or time.perf_counter() - began < budget * len(timers):
        turns.append([timer() for timer in timers.values()])
    return dict(zip(timers, np.transpose(turns), strict=True))


def run_in(process: ProcessPoolExecutor, function: Callable[..., Any], *arguments: Any) -> Any:
    return process.submit(function, *arguments).result()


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
        while len(ratios) < 5 or time.perf_counter() - began < 4 * budget:
            one, two, both = (
                timeit.timeit(call, number=1) for call in (first["model"], first["model_2_threads"], apart)
            )
            ratios.append((one / two, 2 * one / both))
    use_cores(1)
    gain, limit = (round(statistics.median(column), 2) for column in zip(*ratios, strict=True))
    return {"two_thread_gain": gain, "two_search_gain": limit}


def measure(processes: Processes, size: Size, case: str, budget: float) -> dict[str, Any]:
    """A row. Its ratios are of calls in the same turn: the median, and the quartiles."""
    problem = Problem(*size)
    if case == "model":
        problem.check_same_network({name: run_in(process, one_step, name, size) for name, process in processes.items()})
    times = take_turns(processes, size, case, budget)
    peak, ours = peak_loop()[1] / times.pop("peak"), times["lzero_marl"]
    row = {"case": case, "batch": problem.roots, "actions": problem.actions, "simulations": problem.simulations}
    if case in ("model", "gumbel"):
        row["share_of_peak"] = round(np.median(problem.multiply_adds / ours / peak), 2)
    if case == "model":
        row |= two_core_gains(problem, budget)
    row["sims_per_s"] = {name: round(problem.roots * problem.simulations / np.median(t)) for name, t in times.items()}
    del times["lzero_marl"]
    row["ratio_quartiles"] = {
        name: np.percentile(t / ours, [25, 50, 75]).round(2).tolist() for name, t in times.items()
    }
    return row


def table(rows: list[dict[str, Any]]) -> str:
    lines = []
    for row in rows:
        rates, ratios = row["sims_per_s"], row["ratio_quartiles"]
        ours = rates["lzero_marl"]
        peers = [f"{rates[n]:,} ({ratios[n][1]:.1f}x)" if n in rates else "" for n in ("lightzero", "mctx")]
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
    parser.add_argument("--seconds", type=float, default=1.5, help="timed per library and row")
    parser.add_argument("--peers", type=Path, default=Path(__file__).parents[1] / ".peers", help="LightZero's folder")
    args = parser.parse_args()

    processes, offered = {}, {}
    for name in LIBRARIES:
        process = ProcessPoolExecutor(1, get_context("spawn"), start_process, (args.peers,))
        try:
            offered[name], processes[name] = run_in(process, case_names, name), process
        except ImportError as error:
            print(f"{name} is left out ({error}). `make peers` installs it.", file=sys.stderr)
    rows = []
    for actions, roots, case in itertools.product(args.actions, args.roots, args.cases):
        taking_part = {name: process for name, process in processes.items() if case in offered[name]}
        rows.append(measure(taking_part, (roots, actions, args.simulations), case, args.seconds))
    rows.sort(key=lambda row: cases.index(row["case"]))
    print(json.dumps(rows, indent=1) if args.json else table(rows))


if __name__ == "__main__":
    main()
