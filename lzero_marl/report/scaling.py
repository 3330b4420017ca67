"""Each task's scale, from a measured random team at 0 to a stated best at 1."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import NamedTuple

import numpy as np

from lzero_marl.errors import UserError, suggest
from lzero_marl.report.gathering import Method


class Scale(NamedTuple):
    random: float | None  # None if no run has measured it
    best: float | None  # None if it is not given and there is one run, which would be its own measure
    is_given: bool  # else the best is the highest score of any run

    @property
    def is_usable(self) -> bool:
        return self.random is not None and self.best is not None and self.best > self.random


class Scales(dict[str, Scale]):
    """By task."""

    @classmethod
    def of(cls, methods: Sequence[Method], best: Mapping[str, float]) -> "Scales":
        runs, scales = [run for method in methods for run in method.runs], cls()
        for task in sorted({task for run in runs for task in run.tasks}):
            own = [run for run in runs if task in run.tasks]
            # By seed, since the runs of one seed measure it on the same episodes.
            measured = {run.seed: run.held_out.tasks[task].random["return_mean"] for run in own if run.held_out}
            random = float(np.mean(list(measured.values()))) if measured else None
            highest = max(run.score(task) for run in own) if len(own) > 1 else None
            scales[task] = Scale(random, best.get(task, highest), task in best)
        for task, value in best.items():
            if task not in scales:
                raise UserError(f"A best score is given for {task}, which no run has. {suggest(task, scales)}")
            least = -np.inf if scales[task].random is None else scales[task].random
            if not isinstance(value, Real) or not least < value < np.inf:
                raise UserError(
                    f"The best score on {task} must be a finite number above the random team's, not {value}."
                )
        return scales

    @property
    def are_usable(self) -> bool:
        return any(scale.is_usable for scale in self.values())

    @property
    def unit(self) -> str:
        return "scaled score" if self.are_usable else "return"

    def scaled(self, scores: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For aggregating: those of the tasks that have a scale. If no task has one, all, as they are."""
        if not self.are_usable:
            return dict(scores)
        ends = {task: (self[task].random or 0.0, self[task].best or 0.0) for task in scores if self[task].is_usable}
        return {task: (scores[task] - low) / (high - low) for task, (low, high) in ends.items()}
