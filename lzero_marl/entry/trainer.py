"""The training loop: DI-engine's serial pipeline, from the same parts, made resumable."""

import os
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lzero_marl import checkpoint, runs
from lzero_marl.buffer import Batch
from lzero_marl.checkpoint import Checkpoint
from lzero_marl.config import Config
from lzero_marl.entry.journal import Journal
from lzero_marl.entry.parts import compiled, environments
from lzero_marl.entry.signals import deferred_stop
from lzero_marl.entry.summary import summarise
from lzero_marl.model import TeamModel
from lzero_marl.runtime import (
    BaseLearner,
    BaseSerialCommander,
    create_buffer,
    create_policy,
    create_serial_collector,
    create_serial_evaluator,
    quiet,
)
from lzero_marl.worker.hooks import learner_state


def run_training(config: Config, folder: Path, model: TeamModel | None, resumed: Checkpoint | None) -> None:
    """Trains to the budget in a folder that the caller holds, then writes the curves, the replay and the table."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(max(1, config.run.threads // 2))  # the rest compute targets
        trainer = Trainer(config, folder, model, resumed, stack)
        with deferred_stop() as signals, closing(trainer.journal):
            trainer.run(signals)
        summarise(config, folder, trainer.eval_env)


class Trainer:
    def __init__(
        self, config: Config, folder: Path, model: TeamModel | None, resumed: Checkpoint | None, stack: ExitStack
    ) -> None:
        self.config, self.folder, cfg = config, folder, compiled(config)
        best = checkpoint.load(path) if (path := folder / "ckpt" / runs.BEST).exists() else None
        # Environments first: their processes are forked, which is safest before any thread starts.
        collect_env = stack.enter_context(environments(cfg, "collect"))
        self.eval_env = stack.enter_context(environments(cfg, "eval"))
        self.policy = create_policy(cfg.policy, model=model)
        self.policy.bind(config)

        runs.write_config(folder, config)
        self.journal = Journal(folder, config, resumed.state["training"]["journal"] if resumed else None)
        shared = {"tb_logger": self.journal.writer, "exp_name": os.path.relpath(folder.resolve())}
        del cfg.policy.learn.learner.hook["log_show_after_iter"]  # the journal logs, in a line and not a table
        with quiet():
            self.learner = BaseLearner(cfg.policy.learn.learner, self.policy.learn_mode, **shared)
        stack.callback(self._close_learner)
        self.collector = create_serial_collector(
            cfg.policy.collect.collector, env=collect_env, policy=self.policy.collect_mode, **shared
        )
        self.evaluator = create_serial_evaluator(
            cfg.policy.eval.evaluator, env=self.eval_env, policy=self.policy.eval_mode, **shared
        )
        self.buffer = create_buffer(cfg.policy.other.replay_buffer, seed=config.seed)
        self.commander = BaseSerialCommander(
            cfg.policy.other.commander,
            self.learner,
            self.collector,
            self.evaluator,
            self.buffer,
            self.policy.command_mode,
        )
        self.helper: Executor | None = stack.enter_context(ThreadPoolExecutor(1)) if config.run.threads > 1 else None
        self.pending: list[Batch] = []  # drawn for this round, and not yet learned from
        self.journal.say(f"{config.policy.type} in {folder}. Search: {self.policy.planner.describe()}.")
        if resumed:
            self._restore(resumed.state)
        else:
            self.save()
        if best:  # it may be newer than the latest checkpoint, if the run was killed
            self.evaluator.best_score = best.state.get("score")

    def run(self, signals: list[int]) -> None:
        while not signals:
            self.journal.progress(self.collector.envstep, self.learner.train_iter, self.evaluator.score)
            finished = self._out_of_budget()
            due = self.evaluator.should_eval(self.learner.train_iter)
            if due or (finished and self.evaluator.last_iter != self.learner.train_iter):
                self._evaluate()
            if finished or self.evaluator.reached_goal():
                self.journal.flush(self.collector.envstep, self.learner.train_iter)
                self.journal.progress(self.collector.envstep, self.learner.train_iter, self.evaluator.score)
                break
            if time.monotonic() - self._saved_at >= self.config.run.save_seconds:
                self.save()
            if not self.pending:
                self._collect()
            self._learn()
        self.save()

    def save(self) -> None:
        self.learner.collector_envstep = self.collector.envstep
        training = {
            "buffer": self.buffer.state_dict(),
            "collector": self.collector.state_dict(),
            "evaluator": {"last_iter": self.evaluator.last_iter, "score": self.evaluator.score},
            "pending": [(batch.rows, batch.weights) for batch in self.pending],
            "journal": self.journal.state_dict(),
        }
        checkpoint.save(self.folder / "ckpt" / runs.LATEST, learner_state(self.learner) | {"training": training})
        self._saved_at = time.monotonic()

    def _restore(self, state: dict[str, Any]) -> None:
        training = state.pop("training")  # popped, to free the buffer's copy
        self.learner.policy.load_state_dict(state)
        self.learner.last_iter.update(state["last_iter"])
        self.buffer.load_state_dict(training["buffer"])
        lost = self.collector.load_state_dict(training["collector"])
        self.evaluator.last_iter, self.evaluator.score = (training["evaluator"][key] for key in ("last_iter", "score"))
        self.pending = [Batch(self.buffer, np.asarray(rows), np.asarray(w)) for rows, w in training["pending"]]
        self._saved_at = time.monotonic()
        self.journal.say(f"Resuming at {self.collector.envstep:,} steps and {self.learner.train_iter:,} updates.")
        if lost:
            self.journal.say(f"{lost} unfinished episodes did not replay the same, so new ones start in their place.")

    def _updates_left(self) -> int:
        return max((self.config.max_train_iter or 2**62) - self.learner.train_iter, 0)

    def _out_of_budget(self) -> bool:
        return not self._updates_left() or (self.collector.envstep >= self.config.max_env_step and not self.pending)

    def _evaluate(self) -> None:
        def save_best(name: str) -> None:
            checkpoint.save(self.folder / "ckpt" / name, learner_state(self.learner) | {"score": self.evaluator.score})

        self.learner.collector_envstep = self.collector.envstep
        _, info = self.evaluator.eval(save_best, self.learner.train_iter, self.collector.envstep)
        self.journal.evaluation(info["tasks"], self.collector.envstep, self.learner.train_iter)

    def _collect(self) -> None:
        """Collects, then draws all of the round's batches, so that their targets can be computed ahead."""
        learn, train_iter = self.config.policy.learn, self.learner.train_iter
        segments = self.collector.collect(train_iter=train_iter, policy_kwargs=self.commander.step())
        self.buffer.push(segments, cur_collector_envstep=self.collector.envstep)
        batches = (self.buffer.sample(learn.batch_size, train_iter) for _ in range(learn.update_per_collect))
        self.pending = [batch for batch in batches if batch is not None]

    def _learn(self) -> None:
        batches, self.pending = self.pending[: self._updates_left()], self.pending[self._updates_left() :]
        if batches and self.helper:
            self.policy.updater.prefetch(batches, self.helper)
        for batch in batches:
            (logs,) = self.learner.train(batch, self.collector.envstep)
            self.buffer.update(self.learner.priority_info)
            self.journal.update(logs, self.collector.envstep, self.learner.train_iter)

    def _close_learner(self) -> None:
        """DI-engine's logger is global, and would keep this run's empty log file open."""
        self.learner.close()
        for handler in self.learner.logger.handlers[:]:
            self.learner.logger.removeHandler(handler)
            handler.close()
