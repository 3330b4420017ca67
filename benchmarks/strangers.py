"""The cross-play matrices that `report --cross-play` shows, for runs of the suite and of `clock.py`.

    python benchmarks/strangers.py foraging-8x8 runs/suite/foraging-8x8/planner
    python benchmarks/strangers.py cramped_room runs/clock/cramped_room/planner

Writes results/strangers.json.
"""

import argparse
from functools import partial
from pathlib import Path

from clock import LAYOUTS
from clock_runs import kitchen
from keeping import keep
from suite_tasks import TASKS

from lzero_marl.entry.cross_play import cross_play_tables
from lzero_marl.report.gathering import gather


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=[*TASKS, *LAYOUTS])
    parser.add_argument("runs", type=Path, help="the folder of one method's seeds")
    args = parser.parse_args()
    task = partial(kitchen, args.task) if args.task in LAYOUTS else TASKS[args.task].task
    gathered = gather([args.runs], [], {})
    (table,) = cross_play_tables(gathered.methods, [task], gathered.spellings)
    keep("strangers", args.task, {"seeds": table.seeds, "returns": table.returns.tolist()})


if __name__ == "__main__":
    main()
