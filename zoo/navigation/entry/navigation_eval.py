"""Scores a navigation run and records a replay. Takes the arguments of `lzero-marl eval`, which calls `eval_policy`."""

import sys

from lzero_marl.cli import main

if __name__ == "__main__":
    main(
        [
            "eval",
            *(
                sys.argv[1:]
                or ["runs/navigation_sf_offline_seed0", "--replay", "runs/navigation_sf_offline_seed0/eval.gif"]
            ),
        ]
    )
