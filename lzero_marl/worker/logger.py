"""What a run writes as it goes: `metrics.jsonl`, TensorBoard events, W&B's log if asked, and the progress bar."""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from tqdm import tqdm

from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.model.checkpoint import plain
from lzero_marl.play.episodes import numbers_of
from lzero_marl.runs.metrics import MetricsFile
from lzero_marl.worker.events import Events


class Logger:
    def __init__(self, folder: Path, config: Config, state: Mapping[str, Any] | None) -> None:
        state = state or {
            "size": 0,
            "seconds": 0.0,
            "step": 0,
            "sums": {},
            "updates": 0,
            "logged": {},
            "wandb_id": None,
        }
        self._config, self._step = config, state["step"]  # TensorBoard's axis: team steps, or from data, updates
        self._sums: dict[str, float] = dict(state["sums"])
        self._updates = state["updates"]
        self._logged: dict[str, list[float]] = dict(state["logged"])  # by callbacks, since their last row
        self._started = time.monotonic() - state["seconds"]
        self._file = MetricsFile(folder / "metrics.jsonl", state["size"])
        self.writer = Events(folder / "tensorboard", self._step + 1 if self._step else 0)
        self._bar: tqdm | None = None
        self._wandb_id, self._unsent = state["wandb_id"], list[dict[str, Any]]()
        self._wandb: Any = _start_wandb(folder, config, self._wandb_id) if config.run.wandb else None
        self._wandb_id = self._wandb.id if self._wandb else self._wandb_id

    @property
    def seconds(self) -> float:
        """Time spent training and evaluating, over all the run's starts."""
        return time.monotonic() - self._started

    def say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def progress(self, env_step: int, train_iter: int, score: float | None) -> None:
        """Moves the bar by whichever budget is nearer its end."""
        config, self._step = self._config, train_iter if self._config.from_data else env_step
        budgets = (
            (env_step, config.max_env_step),
            (train_iter, config.max_train_iter),
            (self.seconds, config.max_seconds),
        )
        done = min(max(used / limit for used, limit in budgets if limit), 1.0)
        if self._bar is None:
            layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"
            pause = 0.2 if sys.stderr.isatty() else 15  # a log file gets a few lines a minute
            self._bar = tqdm(total=1000, initial=int(1000 * done), bar_format=layout, mininterval=pause, maxinterval=60)
        steps = "" if config.from_data else f"{env_step:,} steps, "
        shown = "" if score is None else f", return {score:.3g}"
        self._bar.set_description_str(f"{steps}{train_iter:,} updates{shown}", refresh=False)
        self._bar.update(int(1000 * done) - self._bar.n)

    def update(self, logs: Mapping[str, float]) -> None:
        """An update's numbers, for the next row of their means."""
        for name, value in logs.items():
            self._sums[name] = self._sums.get(name, 0.0) + value
        self._updates += 1

    def note(self, name: str, value: float) -> None:
        """A callback's value, for the next row of them."""
        self._logged.setdefault(name, []).append(value)

    def flush(self, env_step: int, train_iter: int) -> None:
        if self._updates:
            self._curves(
                "train", env_step, train_iter, {name: total / self._updates for name, total in self._sums.items()}
            )
            self._sums, self._updates = {}, 0
        self.flush_notes(env_step, train_iter)

    def flush_notes(self, env_step: int, train_iter: int) -> None:
        if self._logged:
            self._curves(
                "callback", env_step, train_iter, {name: fmean(values) for name, values in self._logged.items()}
            )
            self._logged = {}

    def evaluation(
        self, tasks: Mapping[str, Mapping[str, Any]], env_step: int, train_iter: int, member: int | None = None
    ) -> None:
        """The run's, or else one member's."""
        kind, who = ("eval", {}) if member is None else ("member", {"member": member})
        for task, scores in tasks.items():
            row = {**who, "task": task, **numbers_of(scores), "episodes": len(scores["returns"])}
            self._row(kind, env_step, train_iter, row)
            for name, value in numbers_of(scores).items():
                step = train_iter if self._config.from_data else env_step
                self.writer.add_scalar(f"{_prefix(kind, row)}/{name}", value, step)

    def state_dict(self) -> dict[str, Any]:
        self.writer.flush()
        where = {"size": self._file.size, "seconds": self.seconds, "step": self._step}
        return where | {
            "sums": self._sums,
            "updates": self._updates,
            "logged": self._logged,
            "wandb_id": self._wandb_id,
        }

    def saved(self) -> None:
        """W&B cannot take a row back, so it gets only those that a resume will not play again."""
        unsent, self._unsent = self._unsent, []
        for row in unsent:
            self._wandb.log(row)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._wandb:
            self._wandb.finish()
            self._wandb = None
        self.writer.close()

    def _curves(self, kind: str, env_step: int, train_iter: int, means: Mapping[str, float]) -> None:
        self._row(kind, env_step, train_iter, means)
        for name, value in means.items():
            self.writer.add_scalar(f"{kind}/{name}", value, train_iter if self._config.from_data else env_step)

    def _row(self, kind: str, env_step: int, train_iter: int, values: Mapping[str, Any]) -> None:
        when = {"env_step": env_step, "train_iter": train_iter, "seconds": round(self.seconds, 3)}
        self._file.write({"kind": kind, **when, **values})
        if self._wandb:
            prefix = _prefix(kind, values)
            self._unsent.append(when | {f"{prefix}/{name}": value for name, value in values.items() if name != "task"})


def _prefix(kind: str, row: Mapping[str, Any]) -> str:
    """Of its curves' names."""
    return "/".join([kind, *(str(row[name]) for name in ("member", "task") if name in row)])


def _start_wandb(folder: Path, config: Config, run_id: str | None) -> Any:
    """DI-engine installs wandb. Its crash reports are turned off, so that `offline` contacts nothing."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    if wandb.run is not None:  # `init` would return it, whatever its project and mode
        print("A W&B run of yours is active, so run.wandb is ignored. Call wandb.finish() first.", file=sys.stderr)
        return None
    run = config.run
    about: dict[str, Any] = {
        "name": "/".join(folder.resolve().parts[-2:]),
        "notes": run.note,
        "tags": run.tags,
        "config": plain(asdict(config)),
    }
    try:
        started = wandb.init(
            project=run.wandb_project,
            dir=str(folder),
            mode=run.wandb,
            id=run_id,
            resume="allow" if run.wandb == "online" else None,
            settings=wandb.Settings(silent=True, console="off"),
            **about,
        )
    except (wandb.Error, ValueError) as error:
        raise UserError(f"W&B did not start: {error}") from None
    started.define_metric("*", step_metric="train_iter" if config.from_data else "env_step")
    return started
