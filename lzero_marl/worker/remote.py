"""Collection and reanalysis as Ray actors that feed one learner.

A job carries the weights and the counters that it needs, so Ray can replace a dead actor and run the job again. Results
are taken in the order that they were asked for, so a run repeats unless an actor dies or the run is stopped.
"""

import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.buffer import Batch, Record
from lzero_marl.buffer.excerpt import Excerpt
from lzero_marl.config import Config
from lzero_marl.envs.runtime import create_policy, create_serial_collector
from lzero_marl.errors import UserError
from lzero_marl.learner.regimes import Regime, regime_for
from lzero_marl.model import Backbone
from lzero_marl.model.checkpoint import new_model
from lzero_marl.policy import TeamPolicy, compiled
from lzero_marl.runs.cluster import Surroundings
from lzero_marl.tasks import Spec, TaskSet
from lzero_marl.tasks.environments import Environments
from lzero_marl.worker.collector import TeamCollector

RETRIES = 3  # of a job whose actor dies
Weights = dict[str, np.ndarray]


def weights_of(model: Backbone) -> Weights:
    return {name: values.cpu().numpy() for name, values in model.state_dict().items()}


class RemoteWorker:
    """A Ray actor. It builds its parts in its first job, where Ray passes an error on to the learner."""

    def __init__(self, config: Config, spec: Spec, surroundings: Surroundings, index: int) -> None:
        self._config, self._spec, self._index, self._stack = config, spec, index, ExitStack()
        surroundings.enter()
        torch.set_num_threads(1)

    def collect(self, weights: Weights, counters: Any, train_iter: int, options: Mapping[str, Any]) -> tuple[int, Any]:
        policy, collector = self._collector
        self._load(weights)
        policy.learner.iteration = train_iter
        policy.planner.refresh()
        collector.join(self._index, self._config.run.collectors, counters)
        before = collector.envstep
        records = collector.collect(train_iter=train_iter, policy_kwargs=options)
        return os.getpid(), (records, collector.finished, collector.envstep - before, collector.counters())

    def reanalyse(self, weights: Weights, batch: Batch, seed: int, train_iter: int, discount: float) -> Any:
        self._load(weights)
        self._planner.use_discount(discount)
        self._planner.refresh()
        lent: Any = batch.buffer
        batch = Batch(lent, batch.rows.copy(), batch.weights.copy())
        with torch.no_grad():
            targets = self._regime.objective.targets(batch, self._planner, np.random.default_rng(seed), train_iter)
        return os.getpid(), (tree_map_only(torch.Tensor, torch.Tensor.contiguous, targets), lent.rewrites)

    def _load(self, weights: Weights) -> None:
        self._model.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})

    @cached_property
    def _regime(self) -> Regime:
        return regime_for(self._config)

    @cached_property
    def _model(self) -> Backbone:
        return new_model(self._regime.algorithm.model, self._spec, self._config.policy, self._config.seed)

    @cached_property
    def _planner(self) -> Any:
        return self._regime.algorithm.planner_for(self._model, self._config.policy)

    @cached_property
    def _collector(self) -> tuple[TeamPolicy, TeamCollector]:
        cfg, tasks = compiled(self._config), TaskSet(self._config.env)
        env = self._stack.enter_context(Environments(tasks, "collect", self._config.seed))
        policy = create_policy(cfg.policy, model=self._model)
        policy.bind(self._config, tasks)
        return policy, create_serial_collector(cfg.policy.collect.collector, env=env, policy=policy.collect_mode)


class WorkerPool:
    """Actors of one kind. They run on the CPU and reserve none of it, so that they can always be placed."""

    def __init__(self, ray: ModuleType, kind: str, count: int, policy: TeamPolicy, say: Callable[[str], None]) -> None:
        self._ray, self._kind, self._say, self._policy = ray, kind, say, policy
        self._pids: dict[int, int] = {}
        config = policy.settings
        config = replace(config, policy=replace(config.policy, cuda=False), run=replace(config.run, threads=1))
        remote_class = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=RETRIES, scheduling_strategy="SPREAD")(
            RemoteWorker
        )
        self._workers = [remote_class.remote(config, policy.spec, Surroundings.here(), index) for index in range(count)]

    def close(self) -> None:
        for worker in self._workers:
            self._ray.kill(worker)

    def _result(self, index: int, job: Any) -> Any:
        try:
            pid, result = self._ray.get(job)
        except self._ray.exceptions.RayActorError:
            raise UserError(f"{self._kind} {index} has died {RETRIES + 1} times in a row.") from None
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UserError):
                raise error.cause from None
            raise
        if self._pids.get(index) != pid:
            self._say(f"{self._kind} {index} {'was replaced by' if index in self._pids else 'is'} process {pid}.")
            self._pids[index] = pid
        return result


class Collectors(WorkerPool):
    """Takes the place of the collector. Jobs run ahead of the learner as far as `run.max_staleness` allows."""

    def __init__(self, ray: ModuleType, policy: TeamPolicy, say: Callable[[str], None]) -> None:
        config = policy.settings
        super().__init__(ray, "Collector", config.run.collectors, policy, say)
        self.envstep = self.staleness = self._turn = 0
        self.finished: list[dict[str, Any]] = []
        self._counters: list[Any] = [None] * config.run.collectors
        self._ahead = min(config.run.collectors, config.run.max_staleness // config.policy.learn.update_per_collect)
        self._jobs: deque[tuple[int, int, Any]] = deque()

    def collect(self, train_iter: int, policy_kwargs: Mapping[str, Any]) -> list[Record]:
        self._start_jobs(max(self._ahead, 1), train_iter, policy_kwargs)
        index, started_at, job = self._jobs.popleft()
        records, self.finished, steps, self._counters[index] = self._result(index, job)
        self.envstep, self.staleness = self.envstep + steps, train_iter - started_at
        self._start_jobs(self._ahead, train_iter, policy_kwargs)
        return records

    def state_dict(self) -> dict[str, Any]:
        """Unfinished episodes are not kept: new ones start in their place."""
        return {"envstep": self.envstep, "counters": self._counters}

    def load_state_dict(self, state: Mapping[str, Any]) -> int:
        self.envstep, self._counters = state["envstep"], list(state["counters"])
        return 0

    def _start_jobs(self, count: int, train_iter: int, options: Mapping[str, Any]) -> None:
        while len(self._jobs) < count:
            index, self._turn = self._turn, (self._turn + 1) % len(self._workers)
            weights = weights_of(self._policy.planner.model)
            job = self._workers[index].collect.remote(weights, self._counters[index], train_iter, dict(options))
            self._jobs.append((index, train_iter, job))


class Promise(NamedTuple):
    result: Callable[[], Any]


class Reanalysers(WorkerPool):
    """Takes the place of the thread that computes a round's targets. They use the learner's own target network."""

    def __init__(self, ray: ModuleType, policy: TeamPolicy, say: Callable[[str], None]) -> None:
        super().__init__(ray, "Reanalyser", policy.settings.run.reanalysers, policy, say)
        self._waiting, self._weights = 0, None

    def submit(self, _: Any, batch: Batch, target: AnyPlanner, rng: np.random.Generator, train_iter: int) -> Promise:
        if not self._waiting:  # a new round
            self._weights = self._ray.put(weights_of(target.model))
        learn = target.config.learn
        excerpt = Excerpt(batch, learn.burn_in if target.model.recurrent_size else 0, learn.td_steps)
        index, lent = train_iter % len(self._workers), Batch(excerpt, excerpt.rows, batch.weights)
        job = self._workers[index].reanalyse.remote(
            self._weights, lent, rng.integers(2**63), train_iter, target.config.discount
        )
        self._waiting += 1

        def result() -> Any:
            targets, rewrites = self._result(index, job)
            self._waiting -= 1
            for rewrite in rewrites:
                batch.buffer.rewrite(*rewrite)
            return tree_map_only(torch.Tensor, lambda values: values.to(target.model.device), targets)

        return Promise(result)
