"""Scores a run and records a replay. Takes the arguments of `lzero-marl eval`, which calls `eval_policy`."""

import sys

from lzero_marl.cli import main

RUN = "runs/gobigger_ez_seed0"

if __name__ == "__main__":
    main(["eval", *(sys.argv[1:] or [RUN, "--episodes", "20", "--replay", f"{RUN}/eval.mp4"])])
