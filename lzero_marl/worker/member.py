"""One learner with its workers. A run has one, unless it is a population's."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from lzero_marl.buffer import Batch
from lzero_marl.config import Config
from lzero_marl.envs.runtime import (
    BaseLearner,
    BaseSerialCommander,
    create_policy,
    create_serial_collector,
    create_serial_evaluator,
    quiet,
)
from lzero_marl.learner.regimes import regime_for
from lzero_marl.model import Backbone
from lzero_marl.model.checkpoint import new_model
from lzero_marl.policy import TeamPolicy
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.seeds import stream


class Member:
    """Online it has a collector; from data it has none, and with evaluation off no evaluator."""

    def __init__(self, number: int, config: Config, cfg: Any, tasks: TaskSet, model: Backbone | None) -> None:
        """Without a `model` to start from, each member draws weights of its own."""
        self.number, self._cfg = number, cfg
        if number and model is None:
            regime, seed = regime_for(config), int(stream("targets", config.seed, 4, number).integers(2**32))
            model = new_model(regime.algorithm.model, regime.spec(tasks), config.policy, seed)
        self.policy: TeamPolicy = create_policy(cfg, model=model)
        self.policy.bind(config, tasks)
        self.collector: Any = None
        self.evaluator: Any = None
        self.pending: list[Batch] = []  # drawn for this round, and not yet learned from

    @property
    def envstep(self) -> int:
        return self.collector.envstep if self.collector else 0

    def start_workers(self, buffer: Any, collect_env: Any, eval_env: Any, writer: Any, exp_name: str) -> None:
        cfg, policy, size = self._cfg, self.policy, self.policy.settings.population.size
        shared = {"tb_logger": writer, "exp_name": exp_name}
        with quiet():
            self.learner = BaseLearner(cfg.learn.learner, policy.learn_mode, **shared)
        if collect_env is not None:
            self.collector = create_serial_collector(
                cfg.collect.collector, env=collect_env, policy=policy.collect_mode, **shared
            )
        if size > 1:
            self.collector.join(self.number, size, None)
        if eval_env is not None:  # the logger writes its scores
            self.evaluator = create_serial_evaluator(cfg.eval.evaluator, env=eval_env, policy=policy.eval_mode)
        self.commander = BaseSerialCommander(
            cfg.other.commander, self.learner, self.collector, self.evaluator, buffer, policy.command_mode
        )

    def state_dict(self) -> dict[str, Any]:
        """What resuming needs beside `learner_state`."""
        evaluator = self.evaluator
        return {
            "collector": self.collector and self.collector.state_dict(),
            "evaluator": evaluator
            and {name: getattr(evaluator, name) for name in ("last_iter", "score", "skill", "lead")},
            "pending": [(batch.rows, batch.weights) for batch in self.pending],
        }

    def load_state_dict(self, state: Mapping[str, Any], buffer: Any) -> int:
        """Of both. Returns how many unfinished episodes are lost."""
        self.learner.policy.load_state_dict(state)
        self.learner.last_iter.update(state["last_iter"])
        if self.evaluator and state["evaluator"]:
            vars(self.evaluator).update(state["evaluator"])
        self.pending = [Batch(buffer, np.asarray(rows), np.asarray(weights)) for rows, weights in state["pending"]]
        return self.collector.load_state_dict(state["collector"]) if self.collector else 0

    def close(self) -> None:
        """DI-engine's logger is global, and would keep this run's empty log file open."""
        self.learner.close()
        for handler in self.learner.logger.handlers[:]:
            self.learner.logger.removeHandler(handler)
            handler.close()


def population(config: Config, cfg: Any, tasks: TaskSet, model: Backbone | None) -> list[Member]:
    models = [model, *(copy.deepcopy(model) for _ in range(1, config.population.size))]
    members = [Member(number, config, cfg, tasks, own) for number, own in enumerate(models)]
    for member in members:
        if diversity := member.policy.regime.diversity:
            diversity.peers = partial(_peers, member, members, config.population.delayed)
    return members


def _peers(member: Member, members: Sequence[Member], delayed: bool) -> list[Any]:
    """Members learn in turn, so none of these changes during this one's round."""
    if delayed:
        return [each.policy.learner.target for each in members]
    return [each.policy.planner for each in members if each is not member]
