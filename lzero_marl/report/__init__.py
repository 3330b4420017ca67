"""Metrics files, curves, replays, reports and the inspector."""
