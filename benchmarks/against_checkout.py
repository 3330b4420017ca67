"""Does this checkout end short seeded runs with the same weights as another, and is it as fast?

    python benchmarks/against_checkout.py ../other-checkout

The other one needs its search built in place. The two take turns, each run in a process of its own, so use a quiet
machine. Seconds are those of the training loop, and the least of the repeats.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).resolve().parents[1]
QUIET = {"run.threads": 1, "env.n_evaluator_episode": 0}
STAGES = {"data.quality": "random", "data.episodes": 100, "pretrain.max_train_iter": 400, "offline.max_train_iter": 400}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "lbf_sf_mz": ("lbf_sf_mz", {"max_env_step": 8000}),
    "spread_ez": ("spread_ez", {"max_env_step": 6000}),
    "qmix": ("spread_ez", {"max_env_step": 6000, "policy.type": "ma_q"}),
    "offline": ("lbf_sf_transfer", STAGES | {"stages": ["collect", "pretrain", "offline"]}),
}


def run(checkout: Path, config: str, settings: dict[str, Any]) -> tuple[dict[str, torch.Tensor], float]:
    """The last weights, and the seconds."""
    code = f"import lzero_marl; lzero_marl.train({config!r}, out='run', settings={QUIET | settings})"
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-c", code], cwd=folder, env=env, check=True, capture_output=True)
        rows = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
        by_stage = {row.get("stage"): row["seconds"] for row in rows}
        return torch.load(Path(folder, "run/ckpt/ckpt_latest.pth.tar"))["model"], sum(by_stage.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if not (args.other / "lzero_marl").is_dir():
        parser.error(f"{args.other} is not a checkout")
    for name, job in RUNS.items():
        pairs = [[run(checkout, *job) for checkout in (HERE, args.other.resolve())] for _ in range(args.repeats)]
        (ours, _), (theirs, _) = pairs[0]
        same = ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)
        here, there = (min(seconds for _, seconds in side) for side in zip(*pairs, strict=True))
        print(f"{name}: {'the same' if same else 'other'} weights; {here:.1f} s here, {there:.1f} s there", flush=True)


if __name__ == "__main__":
    main()
