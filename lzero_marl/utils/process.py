"""Changing the process's own settings for the length of a block."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Afterwards every variable is as it was, also those that the block set."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def importing_jaxmarl() -> Iterator[None]:
    """The import prints, after setting both streams back to the process's own."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # on a GPU, JAX would take most of the memory from torch
    before = {name: getattr(sys, name) for name in ("stdout", "__stdout__", "stderr")}
    vars(sys).update(stdout=io.StringIO(), __stdout__=io.StringIO())
    try:
        yield
    finally:
        vars(sys).update(before)
