"""The training loop: DI-engine's serial pipeline, from the same parts, made resumable."""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lzero_marl import runs
from lzero_marl.buffer import Batch
from lzero_marl.config import Config
from lzero_marl.data import Episodes
from lzero_marl.data.episodes import digest
from lzero_marl.envs.managers import compiled, environments, torch_threads
from lzero_marl.envs.runtime import (
    BaseLearner,
    BaseSerialCommander,
    create_buffer,
    create_policy,
    create_serial_collector,
    create_serial_evaluator,
    quiet,
)
from lzero_marl.errors import UserError
from lzero_marl.learner.callbacks import Callbacks, Event
from lzero_marl.learner.offline import fill, rows_needed
from lzero_marl.learner.rehearsal import Rehearsal
from lzero_marl.model import Backbone, checkpoint
from lzero_marl.model.checkpoint import Checkpoint
from lzero_marl.report.curves import save_curves
from lzero_marl.runs import cluster
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.tasks import TaskSet
from lzero_marl.utils.signals import deferred_stop
from lzero_marl.worker.hooks import learner_state
from lzero_marl.worker.logger import Logger
from lzero_marl.worker.remote import Collectors, Reanalysers
from lzero_marl.worker.summary import score_and_show


class Start(NamedTuple):
    """What a run starts from."""

    model: Backbone | None  # None for new weights
    resumed: Checkpoint | None
    data: dict[str, Episodes]  # by task
    rehearsed: TaskSet | None = None  # in fine-tuning, the tasks that the data is of


def run_training(config: Config, tasks: TaskSet, folder: Path, start: Start, callbacks: Callbacks) -> None:
    """Trains to the budget in a folder that the caller holds, then writes the curves, the replay and the table."""
    with ExitStack() as stack:
        stack.enter_context(torch_threads(config))
        trainer = Trainer(config, tasks, folder, start, callbacks, stack)
        with deferred_stop() as signals:
            trainer.run(signals)
            trainer.logger.close()
        rows, trained = read_metrics(folder / "metrics.jsonl"), [task.name for task in tasks.evaluated(tasks.trained)]
        save_curves(folder / "curves.png", rows, trained, config.from_data)
        if trainer.eval_env is not None:
            score_and_show(config, tasks, folder / "ckpt" / runs.BEST, folder, trainer.eval_env)


class Trainer:
    """Online it has a collector; from data it has none, and with evaluation off no environment at all."""

    def __init__(
        self, config: Config, tasks: TaskSet, folder: Path, start: Start, callbacks: Callbacks, stack: ExitStack
    ) -> None:
        self.config, self.folder, self.callbacks, cfg = config, folder, callbacks, compiled(config)
        model, resumed, data, rehearsed = start
        self._data_digest = digest(data)
        # Environments first: their processes are forked, which is safest before any thread starts.
        collects_here = not (config.from_data or config.run.collectors)
        collect_env = stack.enter_context(environments(config, tasks, "collect")) if collects_here else None
        evaluates = config.env.n_evaluator_episode > 0
        self.eval_env = stack.enter_context(environments(config, tasks, "eval")) if evaluates else None
        self.policy = create_policy(cfg.policy, model=model)
        self.policy.bind(config, tasks)
        training = resumed.state.pop("training") if resumed else None  # popped, so that the buffer's copy is freed
        if training and training.get("data", self._data_digest) != self._data_digest:
            raise UserError(f"The data is not what {folder} started with. Restore it, or choose another --out.")
        self.buffer = self._new_buffer(cfg.policy.other.replay_buffer, {} if rehearsed else data)
        if rehearsed:
            learner = self.policy.learner
            learner.rehearsal = Rehearsal(data, rehearsed, learner.target.model, self.policy.regime)
        if training:
            self.buffer.load_state_dict(training["buffer"])

        runs.write_config(folder, config)
        self.logger = Logger(folder, config, training and training["journal"])
        stack.callback(self.logger.close)
        self.collector: Any = None
        self.helper: Any = stack.enter_context(ThreadPoolExecutor(1)) if config.run.threads > 1 else None
        self._start_remote_workers(stack)
        self._start_workers(cfg.policy, collect_env)
        stack.callback(self._close_learner)
        self.pending: list[Batch] = []  # drawn for this round, and not yet learned from
        self.logger.say(f"{self.policy.regime.algorithm.name} in {folder}. Search: {self.policy.planner.describe()}.")
        if resumed and training:
            self._restore(resumed.state, training)
        else:
            self.save()
        if self.evaluator:
            self._recall_best()

    @property
    def envstep(self) -> int:
        return self.collector.envstep if self.collector else 0

    def run(self, signals: list[int]) -> None:
        evaluator, self._signals = self.evaluator, signals
        while not signals:
            finished, done = self._out_of_budget(), self.learner.train_iter
            if evaluator and (evaluator.should_eval(done) or (finished and evaluator.last_iter != done)):
                self._evaluate()
            self.logger.progress(self.envstep, done, evaluator and evaluator.score)
            if finished or self.callbacks.stopped or (evaluator and evaluator.reached_goal()):
                self.logger.flush(self.envstep, done)
                break
            if time.monotonic() - self._saved_at >= self.config.run.save_seconds:
                self.save()
            if not self.pending:
                self._collect()
            self._learn()
        self.save()
        if not (self.learner.train_iter or signals or self.callbacks.stopped):
            self.logger.say(f"The run has ended after {self.envstep:,} steps with no update, so nothing was learned.")

    def save(self) -> None:
        self.learner.collector_envstep, evaluator = self.envstep, self.evaluator
        training = {
            "buffer": self.buffer.state_dict(rows=not self.config.from_data),
            "collector": self.collector and self.collector.state_dict(),
            "evaluator": evaluator and {name: getattr(evaluator, name) for name in ("last_iter", "score", "skill")},
            "pending": [(batch.rows, batch.weights) for batch in self.pending],
            "journal": self.logger.state_dict(),
            "data": self._data_digest,
        }
        checkpoint.save(self.folder / "ckpt" / runs.LATEST, learner_state(self.learner) | {"training": training})
        if not evaluator:  # nothing judges, so the best is the latest
            self.learner.save_checkpoint(runs.BEST)
        self._saved_at = time.monotonic()
        self.logger.saved()

    @contextmanager
    def _saved_if_it_fails(self) -> Iterator[None]:
        """Around playing, which leaves the weights and the buffer sound whatever an environment does."""
        try:
            yield
        except Exception:
            if self._signals:  # it ended the environments too, and only the last save resumes exactly
                raise
            with suppress(Exception):  # the first error says more
                self.save()
                self.logger.say(f"Saved at {self.envstep:,} steps. The same command resumes the run.")
            raise

    def _recall_best(self) -> None:
        """It may be newer than the latest checkpoint, if the run was killed. If it is lost, the search starts anew."""
        try:
            self.evaluator.best_score = checkpoint.load(self.folder / "ckpt" / runs.BEST).state.get("score")
        except UserError as error:
            if self.evaluator.last_iter is not None:
                self.logger.say(f"{error} The best from here on takes its place.")
            self.evaluator.last_iter = None

    def _new_buffer(self, cfg: Any, data: dict[str, Episodes]) -> Any:
        cfg.capacity = max(rows_needed(data), 2) if data else cfg.capacity
        policy = self.policy
        cfg.sampler = policy.regime.algorithm.sampler_for(self.config.policy)
        buffer = create_buffer(cfg, seed=self.config.seed)
        if data:
            fill(buffer, data, policy.planner.model, policy.regime, policy.tasks)
        return buffer

    def _start_remote_workers(self, stack: ExitStack) -> None:
        run = self.config.run
        collecting = run.collectors and not self.config.from_data
        reanalysing = run.reanalysers and self.policy.regime.plans
        if collecting or reanalysing:
            ray = stack.enter_context(cluster.connected(run.address))
        if collecting:
            self.collector = stack.enter_context(closing(Collectors(ray, self.policy, self.logger.say)))
        if reanalysing:
            self.helper = stack.enter_context(closing(Reanalysers(ray, self.policy, self.logger.say)))

    def _start_workers(self, cfg: Any, collect_env: Any) -> None:
        policy = self.policy
        shared = {"tb_logger": self.logger.writer, "exp_name": os.path.relpath(self.folder.resolve())}
        del cfg.learn.learner.hook["log_show_after_iter"]  # the logger logs, in a line and not a table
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
        self.logger.say(f"Resuming at {self.envstep:,} steps and {self.learner.train_iter:,} updates.")
        if lost:
            self.logger.say(f"{lost} unfinished episodes did not replay the same, so new ones start in their place.")

    def _updates_left(self) -> int:
        return max((self.config.max_train_iter or 2**62) - self.learner.train_iter, 0)

    def _out_of_budget(self) -> bool:
        config = self.config
        spent = self.envstep >= config.max_env_step or self.logger.seconds >= (config.max_seconds or float("inf"))
        return self.callbacks.stopped or not self._updates_left() or (spent and not self.pending)

    def _evaluate(self) -> None:
        self.learner.collector_envstep = self.envstep
        step = self.learner.train_iter if self.config.from_data else self.envstep
        to_save: list[str] = []
        with self._saved_if_it_fails():
            _, info = self.evaluator.eval(to_save.append, self.learner.train_iter, step)
        for name in to_save:
            scores = {"score": self.evaluator.score, "skill": self.evaluator.skill}
            checkpoint.save(self.folder / "ckpt" / name, learner_state(self.learner) | scores)
        self.logger.evaluation(info["tasks"], self.envstep, self.learner.train_iter)
        self._notify("evaluation", info["tasks"])
        self.logger.flush_notes(self.envstep, self.learner.train_iter)

    def _collect(self) -> None:
        """Collects, then draws all of the round's batches, so that their targets can be computed ahead."""
        learn, train_iter = self.config.policy.learn, self.learner.train_iter
        if self.collector:
            with self._saved_if_it_fails():
                segments = self.collector.collect(train_iter=train_iter, policy_kwargs=self.commander.step())
            self.buffer.push(segments, cur_collector_envstep=self.envstep)
            for episode in self.collector.finished:
                self._notify("episode", episode)
        draw = self.buffer.sample if self.collector else self.buffer.draw  # a dataset will not grow, however small
        batches = (draw(self.config.policy.batch_count) for _ in range(learn.update_per_collect))
        self.pending = [batch for batch in batches if batch is not None]

    def _learn(self) -> None:
        batches, self.pending = self.pending[: self._updates_left()], self.pending[self._updates_left() :]
        if batches and self.helper:
            self.policy.learner.prefetch(batches, self.helper)
        for batch in batches:
            (logs,) = self.learner.train(batch, self.envstep)
            self.buffer.update(self.learner.priority_info)
            if isinstance(self.collector, Collectors):
                logs = logs | {"staleness": self.collector.staleness}
            self._notify("update", dict(logs))
            self.logger.update(logs, self.envstep, self.learner.train_iter)

    def _notify(self, kind: str, values: Mapping[str, Any]) -> None:
        if self.callbacks.wants(kind):
            model = self.policy.planner.model  # in eval mode
            event = Event(kind, values, self.envstep, self.learner.train_iter, model, self.config, self.folder)
            self.callbacks.notify(event)
            for name, value in event.logged:
                self.logger.note(name, value)

    def _close_learner(self) -> None:
        """DI-engine's logger is global, and would keep this run's empty log file open."""
        self.learner.close()
        for handler in self.learner.logger.handlers[:]:
            self.learner.logger.removeHandler(handler)
            handler.close()
