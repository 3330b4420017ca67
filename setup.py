"""Builds the native search. The metadata is in pyproject.toml."""

import os
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

native = Extension(
    "lzero_marl.mcts._native",
    ["lzero_marl/mcts/_native.pyx"],
    include_dirs=["lzero_marl/mcts"],
    depends=sorted(glob("lzero_marl/mcts/*.h") + glob("lzero_marl/mcts/*.pxi")),
    # No -march: wider instructions are chosen at run time, so that a wheel runs anywhere.
    extra_compile_args=[
        os.environ.get("LZERO_MARL_OPTIMISE", "-O3"),
        "-ffp-contract=fast",
        "-fno-math-errno",
        "-pthread",
    ],
    extra_link_args=["-pthread"],
)

setup(ext_modules=cythonize([native], build_dir="build/cython"))
