"""Metrics files, curves and replays."""
