"""The most fused multiply-adds that one core of this machine does, on numbers that never leave its registers."""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

SUMS, ROUNDS = 12, 1_000_000  # enough independent sums to hide each one's latency
SOURCE = f"""
typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));  /* the widest register */
const int lanes = sizeof(vector) / sizeof(float);
volatile vector start[{SUMS}], factor, result;
void run(void) {{
    vector sum[{SUMS}], x = factor;
    for (int i = 0; i < {SUMS}; i++) sum[i] = start[i];
    for (int round = 0; round < {ROUNDS}; round++)
        for (int i = 0; i < {SUMS}; i++) sum[i] = sum[i] * x + x;
    for (int i = 0; i < {SUMS}; i++) result = sum[i];
}}
"""


@cache
def peak_loop() -> tuple[Callable[[], None], int]:
    """A call to time, and the multiply-adds that it does."""
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "peak.so")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-x", "c", "-"]
        subprocess.run(["cc", *flags, "-o", built], input=SOURCE, text=True, check=True)
        library = ctypes.CDLL(str(built))
    return library.run, SUMS * ROUNDS * ctypes.c_int.in_dll(library, "lanes").value
