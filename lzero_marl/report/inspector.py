"""The page that steps through an episode, with each agent's reasons."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from lzero_marl.report.page import write_page
from lzero_marl.tasks import Task


class Inspected(NamedTuple):
    task: Task
    number: int  # among the task's episodes, from 0
    marks: list[str]  # such as "worst" and "best"
    rewards: list[float]  # of every step
    decisions: list[dict[str, Any]]  # of the steps shown, by agent
    frames: list[str]  # before each of those steps, and after the last; none if the task cannot be drawn
    predicted: list[float]  # the team's value at each of those steps
    realised: list[float]
    surprises: list[float]
    is_noisy: bool  # whether actions are drawn from the search's policy


def save_inspector(path: Path, run: str, episodes: Sequence[Inspected]) -> None:
    data = [
        episode._asdict()
        | {"task": episode.task.name, "pace": min(episode.task.frames_per_second, 10)}
        | {"has_parts": episode.task.action_parts > 1}
        | {"decisions": _rounded([list(step.items()) for step in episode.decisions])}
        for episode in episodes
    ]
    write_page(path, "inspector.html", run=run, episodes=data)


def _rounded(value: Any) -> Any:
    """Five digits, which halves the page."""
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value


def picture_address(frame: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(frame).quantize(64, Image.Quantize.FASTOCTREE).save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
