"""Scores a foraging run and records a replay. Takes the arguments of `lzero-marl eval`, which calls `eval_policy`."""

import sys

from lzero_marl.cli import main

if __name__ == "__main__":
    main(["eval", *(sys.argv[1:] or ["runs/lbf_sf_mz_seed0", "--replay", "runs/lbf_sf_mz_seed0/eval.gif"])])
