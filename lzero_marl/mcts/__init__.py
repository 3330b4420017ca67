"""Batched tree search over any model. It needs neither torch nor DI-engine."""

from lzero_marl.config import SearchOptions
from lzero_marl.mcts.api import Fused, Result, Root, Step, search
from lzero_marl.mcts.network import Linear, Match, Network, Norm
from lzero_marl.mcts.tree import Tree

__all__ = ["Fused", "Linear", "Match", "Network", "Norm", "Result", "Root", "SearchOptions", "Step", "Tree", "search"]
