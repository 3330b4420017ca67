"""The memory of a batch of search trees, as arrays that Python can read."""

from functools import cache

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.mcts.arrays import aligned_bytes

MAX_EDGES = 50_000_000
MAX_BYTES = 2 << 30
MAX_SIMULATIONS = 1_000_000  # counts are float32, which is exact well past this


def padded(actions: int) -> int:
    return -(-actions // 4) * 4


@cache
def node_dtype(actions: int) -> np.dtype:
    """The record of `Node` in _tree.pxi, with its rows."""
    floats = [(name, "f4") for name in ("count", "value", "raw_value", "reward", "discount")]
    links = [(name, "i4") for name in ("parent", "action", "depth")]
    rows = [(name, kind, (padded(actions),)) for name, kind in [("prior", "f4"), ("q", "f4"), ("visits", "f4")]]
    return np.dtype([*floats, *links, *rows, ("child", "i4", (padded(actions),))])


def check_size(roots: int, simulations: int, actions: int) -> None:
    """Refuses a search that would exhaust memory."""
    if roots * (simulations + 1) * actions > MAX_EDGES or simulations > MAX_SIMULATIONS:
        raise UserError(
            f"A search of {roots:,} roots x {simulations:,} simulations x {actions:,} actions is past the limit of "
            f"{MAX_EDGES:,} for their product and {MAX_SIMULATIONS:,} simulations. Use fewer simulations or roots."
        )


class Tree:
    """B trees of M = simulations + 1 nodes. Node 0 is the root, and simulation i adds node i + 1.

    Pass one to `search` again and again to reuse its memory. Each search overwrites it, so threads need one each.
    """

    def __init__(self) -> None:
        self.shape = (0, 0, 0, 0)  # B, M, A, D
        self._memory = self._room = aligned_bytes(0)

    def resize(self, roots: int, simulations: int, actions: int, features: int) -> None:
        check_size(roots, simulations, actions)
        B, M, record = roots, simulations + 1, node_dtype(actions)
        if self.shape == (B, M, actions, features):
            return
        # A simulation's nodes lie side by side. Rows of odd length keep one tree's nodes out of the same cache set.
        row = B | 1
        first = M * row * record.itemsize
        second = first + M * row * 4 * padded(actions)
        total = second + M * row * 12 * features
        self._memory = _grown(self._memory, total)
        self.nodes = self._memory[:first].view(record).reshape(M, row)
        self.logits = self._memory[first:second].view(np.float32)
        self.vectors = self._memory[second:total].view(np.float32).reshape(M, row, 3, features)
        self.shape = (B, M, actions, features)

    def room(self, count: int) -> np.ndarray:
        """At least `count` bytes for the model's states."""
        self._room = _grown(self._room, count)
        return self._room

    def __getitem__(self, name: str) -> np.ndarray:
        """A view of one field.

        [B, M]: count, value, raw_value, reward, discount, parent, action. A node with a count of 0 is unused.
        [B, M, A]: prior, q, visits, child (-1 until expanded, -2 if illegal).
        [B, M, D]: phi (on the edge into the node) and psi (backed up).
        """
        B, _, A, _ = self.shape
        if name in ("phi", "psi"):
            return self.vectors[:, :B, int(name == "psi")].swapaxes(0, 1)
        view = self.nodes[name][:, :B].swapaxes(0, 1)
        return view[..., :A] if view.ndim == 3 else view


def _grown(memory: np.ndarray, count: int) -> np.ndarray:
    if count > MAX_BYTES:
        raise UserError(
            f"This search needs {count / 2**30:.1f} GiB for its nodes or states, past the limit of "
            f"{MAX_BYTES >> 30} GiB. Use fewer simulations or roots."
        )
    return memory if memory.size >= count else aligned_bytes(count)
