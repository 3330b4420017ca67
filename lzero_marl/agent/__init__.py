"""`Agent`, and what chooses actions: independent, coordinated and sampled search, or a greedy policy."""

from lzero_marl.agent.agent import Agent

__all__ = ["Agent"]
