"""Fine-tuning that keeps its skills: each update also has the offline stage's loss, on a batch of its datasets."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lzero_marl.buffer import Record, Replay
from lzero_marl.config import Config, PolicyConfig
from lzero_marl.config.stages import stage_policy
from lzero_marl.learner.offline import fill, room_for
from lzero_marl.learner.regimes import Regime
from lzero_marl.model import Backbone
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.seeds import stream


class FixedReplay(Replay):
    """Nothing is rewritten, and recurrent states stay blank, since they would depend on when the run was resumed."""

    def add(self, record: Record) -> None:
        super().add(record.plus(recalled=np.zeros_like(record.recalled)) if "recalled" in record else record)

    def rewrite(self, name: str, rows: np.ndarray, values: np.ndarray) -> None:
        pass


class Rehearsal:
    """It keeps no state that changes. A batch depends only on the update's number, so a resumed run repeats it."""

    def __init__(self, datasets: dict[str, Record], tasks: TaskSet, target: Backbone, regime: Regime) -> None:
        self._regime, self._config = regime, _offline_policy(regime.config)
        self._planner = regime.algorithm.planner_for(target, self._config)
        self._buffer = FixedReplay(
            self._config.other.replay_buffer, *room_for(datasets), stream("buffer", regime.config.seed)
        )
        fill(self._buffer, datasets, target, regime, tasks)

    def refresh(self) -> None:
        """Call after the target network changes."""
        self._planner.refresh()

    def loss(self, model: Backbone, iteration: int) -> Tensor:
        objective, config = self._regime.objective, self._regime.config
        rng = self._buffer.rng = stream("targets", config.seed, 1, iteration)
        with torch.no_grad():
            targets = objective.targets(self._buffer.draw(self._config.learn.batch_teams), self._planner, rng, 0)
        return config.online.rehearsal_weight * objective.evaluate(objective.forward(model, targets, self._config))[0]


def _offline_policy(config: Config) -> PolicyConfig:
    """Every step is searched again, so that no stored policy target is read."""
    policy = stage_policy(config, "offline")
    return replace(policy, learn=replace(policy.learn, reanalyse_ratio=1.0, reanalyse_steps=policy.learn.td_steps + 1))
