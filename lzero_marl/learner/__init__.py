"""Algorithms, and the update that trains their models. Nothing here imports DI-engine."""
