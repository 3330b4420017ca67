"""The training loop: DI-engine's serial pipeline, from the same parts, made resumable."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lzero_marl import checkpoint, cluster, runs
from lzero_marl.buffer import Batch
from lzero_marl.checkpoint import Checkpoint
from lzero_marl.config import Config
from lzero_marl.data import Episodes
from lzero_marl.entry.crew import Collectors, Reanalysers
from lzero_marl.entry.journal import Journal
from lzero_marl.entry.offline import fill, rows_needed
from lzero_marl.entry.parts import compiled, environments
from lzero_marl.entry.signals import deferred_stop
from lzero_marl.entry.summary import score_and_show
from lzero_marl.model import Backbone
from lzero_marl.report.curves import save_curves
from lzero_marl.report.metrics import read_metrics
from lzero_marl.runtime import (
    BaseLearner,
    BaseSerialCommander,
    create_buffer,
    create_policy,
    create_serial_collector,
    create_serial_evaluator,
    quiet,
)
from lzero_marl.tasks import evaluated
from lzero_marl.worker.hooks import learner_state


def run_training(
    config: Config, folder: Path, model: Backbone | None, resumed: Checkpoint | None, data: dict[str, Episodes]
) -> None:
    """Trains to the budget in a folder that the caller holds, then writes the curves, the replay and the table."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, config.run.threads // 2))  # the rest compute targets
        trainer = Trainer(config, folder, model, resumed, data, stack)
        with deferred_stop() as signals:
            trainer.run(signals)
            trainer.journal.close()
        rows = read_metrics(folder / "metrics.jsonl")
        save_curves(folder / "curves.png", rows, evaluated(config.env.tasks), config.from_data)
        if trainer.eval_env is not None:
            score_and_show(config, folder / "ckpt" / runs.BEST, folder, trainer.eval_env)


class Trainer:
    """Online it has a collector; from data it has none, and with evaluation off no environment at all."""

    def __init__(
        self,
        config: Config,
        folder: Path,
        model: Backbone | None,
        resumed: Checkpoint | None,
        data: dict[str, Episodes],
        stack: ExitStack,
    ) -> None:
        self.config, self.folder, cfg = config, folder, compiled(config)
        best = checkpoint.load(path).state if (path := folder / "ckpt" / runs.BEST).exists() else {}
        # Environments first: their processes are forked, which is safest before any thread starts.
        collect_env = (
            None if config.from_data or config.run.collectors else stack.enter_context(environments(cfg, "collect"))
        )
        self.eval_env = stack.enter_context(environments(cfg, "eval")) if config.env.n_evaluator_episode else None
        self.policy = create_policy(cfg.policy, model=model)
        self.policy.bind(config)
        self.buffer = self._new_buffer(cfg.policy.other.replay_buffer, data)
        training = resumed.state.pop("training") if resumed else None  # popped, so that the buffer's copy is freed
        if training:
            self.buffer.load_state_dict(training["buffer"])

        runs.write_config(folder, config)
        self.journal = Journal(folder, config, training and training["journal"])
        stack.callback(self.journal.close)
        self.collector: Any = None
        self.helper: Any = stack.enter_context(ThreadPoolExecutor(1)) if config.run.threads > 1 else None
        self._hire_actors(stack)
        self._hire_workers(cfg.policy, collect_env)
        stack.callback(self._close_learner)
        self.pending: list[Batch] = []  # drawn for this round, and not yet learned from
        self.journal.say(f"{config.policy.type} in {folder}. Search: {self.policy.planner.describe()}.")
        if resumed and training:
            self._restore(resumed.state, training)
        else:
            self.save()
        if self.evaluator:  # the best checkpoint may be newer than the latest, if the run was killed
            self.evaluator.best_score = best.get("score")

    @property
    def envstep(self) -> int:
        return self.collector.envstep if self.collector else 0

    def run(self, signals: list[int]) -> None:
        evaluator = self.evaluator
        while not signals:
            finished, done = self._out_of_budget(), self.learner.train_iter
            if evaluator and (evaluator.should_eval(done) or (finished and evaluator.last_iter != done)):
                self._evaluate()
            self.journal.progress(self.envstep, done, evaluator and evaluator.score)
            if finished or (evaluator and evaluator.reached_goal()):
                self.journal.flush(self.envstep, done)
                break
            if time.monotonic() - self._saved_at >= self.config.run.save_seconds:
                self.save()
            if not self.pending:
                self._collect()
            self._learn()
        self.save()

    def save(self) -> None:
        self.learner.collector_envstep, evaluator = self.envstep, self.evaluator
        training = {
            "buffer": self.buffer.state_dict(rows=not self.config.from_data),
            "collector": self.collector and self.collector.state_dict(),
            "evaluator": evaluator and {name: getattr(evaluator, name) for name in ("last_iter", "score", "skill")},
            "pending": [(batch.rows, batch.weights) for batch in self.pending],
            "journal": self.journal.state_dict(),
        }
        checkpoint.save(self.folder / "ckpt" / runs.LATEST, learner_state(self.learner) | {"training": training})
        if not evaluator:  # nothing judges, so the best is the latest
            self.learner.save_checkpoint(runs.BEST)
        self._saved_at = time.monotonic()

    def _new_buffer(self, cfg: Any, data: dict[str, Episodes]) -> Any:
        cfg.capacity = max(rows_needed(data), 2) if data else cfg.capacity
        buffer, model = create_buffer(cfg, seed=self.config.seed), self.policy.planner.model
        if data:
            fill(buffer, data, model, self.config)
        if self.config.stage == "pretrain":
            model.features.unit.fill_(buffer.magnitudes[0] or 1.0)
        return buffer

    def _hire_actors(self, stack: ExitStack) -> None:
        run = self.config.run
        collecting = run.collectors and not self.config.from_data
        reanalysing = run.reanalysers and self.config.stage != "pretrain"
        if collecting or reanalysing:
            ray = stack.enter_context(cluster.connected(run.address))
        if collecting:
            self.collector = stack.enter_context(closing(Collectors(ray, self.policy, self.journal.say)))
        if reanalysing:
            self.helper = stack.enter_context(closing(Reanalysers(ray, self.policy, self.journal.say)))

    def _hire_workers(self, cfg: Any, collect_env: Any) -> None:
        policy = self.policy
        shared = {"tb_logger": self.journal.writer, "exp_name": os.path.relpath(self.folder.resolve())}
        del cfg.learn.learner.hook["log_show_after_iter"]  # the journal logs, in a line and not a table
        with quiet():
            self.learner = BaseLearner(cfg.learn.learner, policy.learn_mode, **shared)
        self.evaluator: Any = None
        if collect_env is not None:
            self.collector = create_serial_collector(
                cfg.collect.collector, env=collect_env, policy=policy.collect_mode, **shared
            )
        if self.eval_env is not None:
            self.evaluator = create_serial_evaluator(
                cfg.eval.evaluator, env=self.eval_env, policy=policy.eval_mode, **shared
            )
        self.commander = BaseSerialCommander(
            cfg.other.commander, self.learner, self.collector, self.evaluator, self.buffer, policy.command_mode
        )

    def _restore(self, state: dict[str, Any], training: dict[str, Any]) -> None:
        self.learner.policy.load_state_dict(state)
        self.learner.last_iter.update(state["last_iter"])
        lost = self.collector and self.collector.load_state_dict(training["collector"])
        if self.evaluator:
            vars(self.evaluator).update(training["evaluator"])
        self.pending = [Batch(self.buffer, np.asarray(rows), np.asarray(w)) for rows, w in training["pending"]]
        self._saved_at = time.monotonic()
        self.journal.say(f"Resuming at {self.envstep:,} steps and {self.learner.train_iter:,} updates.")
        if lost:
            self.journal.say(f"{lost} unfinished episodes did not replay the same, so new ones start in their place.")

    def _updates_left(self) -> int:
        return max((self.config.max_train_iter or 2**62) - self.learner.train_iter, 0)

    def _out_of_budget(self) -> bool:
        config = self.config
        spent = self.envstep >= config.max_env_step or self.journal.seconds >= (config.max_seconds or float("inf"))
        return not self._updates_left() or (spent and not self.pending)

    def _evaluate(self) -> None:
        def save_best(name: str) -> None:
            scores = {"score": self.evaluator.score, "skill": self.evaluator.skill}
            checkpoint.save(self.folder / "ckpt" / name, learner_state(self.learner) | scores)

        self.learner.collector_envstep = self.envstep
        step = self.learner.train_iter if self.config.from_data else self.envstep
        _, info = self.evaluator.eval(save_best, self.learner.train_iter, step)
        self.journal.evaluation(info["tasks"], self.envstep, self.learner.train_iter)

    def _collect(self) -> None:
        """Collects, then draws all of the round's batches, so that their targets can be computed ahead."""
        learn, train_iter = self.config.policy.learn, self.learner.train_iter
        if self.collector:
            segments = self.collector.collect(train_iter=train_iter, policy_kwargs=self.commander.step())
            self.buffer.push(segments, cur_collector_envstep=self.envstep)
        draw = self.buffer.sample if self.collector else self.buffer.draw  # a dataset will not grow, however small
        batches = (draw(learn.batch_size) for _ in range(learn.update_per_collect))
        self.pending = [batch for batch in batches if batch is not None]

    def _learn(self) -> None:
        batches, self.pending = self.pending[: self._updates_left()], self.pending[self._updates_left() :]
        if batches and self.helper:
            self.policy.updater.prefetch(batches, self.helper)
        for batch in batches:
            (logs,) = self.learner.train(batch, self.envstep)
            self.buffer.update(self.learner.priority_info)
            if isinstance(self.collector, Collectors):
                logs = logs | {"staleness": self.collector.staleness}
            self.journal.update(logs, self.envstep, self.learner.train_iter)

    def _close_learner(self) -> None:
        """DI-engine's logger is global, and would keep this run's empty log file open."""
        self.learner.close()
        for handler in self.learner.logger.handlers[:]:
            self.learner.logger.removeHandler(handler)
            handler.close()
