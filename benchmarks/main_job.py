"""The wall time and the peak memory of the main job, here and in another checkout. Linux only.

    python benchmarks/main_job.py ../earlier-release

The other one needs its search built in place. Each runs as `make run` does, imports and closing table included, so
use a quiet machine. Writes results/main_job.json.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from keeping import keep

HERE = Path(__file__).resolve().parents[1]


def measure(checkout: Path) -> dict[str, float]:
    command = [sys.executable, checkout / "zoo/lbf/config/lbf_sf_mz_config.py"]
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(checkout)})
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
    if status:
        raise SystemExit(f"The main job of {checkout} failed.")
    return {"seconds": seconds, "megabytes": usage.ru_maxrss / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path)
    other = parser.parse_args().other.resolve()
    if not (other / "lzero_marl").is_dir():
        parser.error(f"{other} is not a checkout")
    for name, checkout in {"this code": HERE, "the other checkout": other}.items():
        keep("main_job", name, measure(checkout))


if __name__ == "__main__":
    main()
