"""The training loop: DI-engine's serial pipeline, from the same parts, made resumable."""

import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from lzero_marl import runs
from lzero_marl.buffer import Record
from lzero_marl.config import Config
from lzero_marl.config.files import merged
from lzero_marl.envs.runtime import create_buffer
from lzero_marl.errors import UserError
from lzero_marl.learner.callbacks import Callbacks, Event
from lzero_marl.learner.offline import digest, fill, room_for
from lzero_marl.learner.rehearsal import Rehearsal
from lzero_marl.model import Backbone, checkpoint
from lzero_marl.model.checkpoint import Checkpoint, torch_threads
from lzero_marl.play.summary import planner_under, score_and_show
from lzero_marl.policy import TeamPolicy, compiled
from lzero_marl.report.curves import save_curves
from lzero_marl.runs import cluster
from lzero_marl.runs.identities import forget_digests
from lzero_marl.runs.metrics import read_metrics
from lzero_marl.runs.scores import forget_scores
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.adapters.describing import as_lines, understanding
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.environments import Environments
from lzero_marl.utils.signals import deferred_stop
from lzero_marl.worker.hooks import learner_state
from lzero_marl.worker.logger import Logger
from lzero_marl.worker.member import Member, population
from lzero_marl.worker.remote import Collectors, Reanalysers


class Start(NamedTuple):
    """What a run starts from."""

    model: Backbone | None  # None for new weights
    resumed: Checkpoint | None
    data: dict[str, Record]  # by task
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
        save_curves(folder / "curves.png", rows, trained, config.from_data, config.env.metrics)
        if trainer.eval_envs is not None:
            if trainer.train_iter and not checkpoint.load(folder / "ckpt" / runs.BEST).state["last_iter"]:
                trainer.logger.say(
                    "Warning: the best checkpoint is the first, from before any update. No later evaluation matched "
                    f"it. {folder}@latest is the trained one."
                )
            score_and_show(config, tasks, folder / "ckpt" / runs.BEST, folder, trainer.eval_envs)


class Trainer:
    """The members share one buffer. In a round each collects, and then each learns."""

    def __init__(
        self, config: Config, tasks: TaskSet, folder: Path, start: Start, callbacks: Callbacks, stack: ExitStack
    ) -> None:
        self.config, self.folder, self.callbacks, cfg = config, folder, callbacks, compiled(config).policy
        model, resumed, data, rehearsed = start
        self._data_digest = digest(data)
        # Environments first: their processes are forked, which is safest before any thread starts.
        collects_here = not (config.from_data or config.run.collectors)
        collect_envs = [
            stack.enter_context(Environments(tasks, "collect", config.seed)) if collects_here else None
            for _ in range(config.population.size)
        ]
        evaluates = config.env.n_evaluator_episode > 0
        self.eval_envs = stack.enter_context(Environments(tasks, "eval", config.seed)) if evaluates else None
        self.members = population(config, cfg, tasks, model)
        policy = self.members[0].policy
        training = resumed.state.pop("training") if resumed else None  # popped, so that the buffer's copy is freed
        if training and training["data"] not in (None, self._data_digest):
            raise UserError(f"The data is not what {folder} started with. Restore it, or choose another --out.")
        self.buffer = _new_buffer(cfg.other.replay_buffer, policy, {} if rehearsed else data)
        if rehearsed:
            policy.learner.rehearsal = Rehearsal(data, rehearsed, policy.learner.target.model, policy.regime)
        if training and training["buffer"]:
            self.buffer.load_state_dict(training["buffer"])

        if resumed and runs.scoring_settings(resumed.config) != runs.scoring_settings(config):
            forget_scores(folder)
        runs.write_config(folder, config)
        self.logger = Logger(folder, config, training and training["journal"])
        stack.callback(self.logger.close)
        self.helper: Any = stack.enter_context(ThreadPoolExecutor(1)) if config.run.threads > 1 else None
        self._start_remote_workers(stack)
        del cfg.learn.learner.hook["log_show_after_iter"]  # the logger logs, in a line and not a table
        exp_name = os.path.relpath(folder.resolve())
        for member, own_envs in zip(self.members, collect_envs, strict=True):
            member.start_workers(self.buffer, own_envs, self.eval_envs, self.logger.writer, exp_name)
            stack.callback(member.close)
            member.policy.count_steps(lambda: self.envstep)
            member.policy.learner.budget.seconds = lambda: self.logger.seconds
        for task in (task for task in tasks.trained if isinstance(task, OwnTask)):
            self.logger.say(f"{task.name} (`lzero-marl check` says more)\n{as_lines(understanding(task))}")
        self.logger.say(f"{policy.regime.algorithm.name} in {folder}. Search: {policy.planner.describe()}.")
        if resumed and training:
            self._restore(training.get("members") or [resumed.state | training])
        else:
            self.save()
        if evaluates:
            self._recall_best()

    @property
    def envstep(self) -> int:
        return sum(member.envstep for member in self.members)

    @property
    def simulator_steps(self) -> int:
        """Those taken to plan, beside the `envstep` that were played."""
        return sum(getattr(member.collector, "simulator_steps", 0) for member in self.members)

    @property
    def train_iter(self) -> int:
        """Of each member."""
        return self.members[-1].learner.train_iter

    @property
    def leader(self) -> Member:
        """The member that scored best in the latest evaluation."""
        scored = [member for member in self.members if member.evaluator and member.evaluator.score is not None]
        return max(scored, key=lambda member: member.evaluator.score, default=self.members[0])

    def run(self, signals: list[int]) -> None:
        self._signals = signals
        while not signals:
            finished, done, last = self._out_of_budget(), self.train_iter, self.members[-1].evaluator
            is_imitating = self.members[-1].policy.learner.budget.is_shown
            if last and ((last.should_eval(done) and not is_imitating) or (finished and last.last_iter != done)):
                self._evaluate()
            evaluator = self.leader.evaluator
            self.logger.progress(self.envstep, done, evaluator and evaluator.score)
            if finished or self.callbacks.stopped or (evaluator and evaluator.reached_goal()):
                self.logger.flush(self.envstep, done)
                break
            forget_scores(self.folder)
            if time.monotonic() - self._saved_at >= self.config.run.save_seconds:
                self.save()
            if not self.members[-1].pending:
                self._collect()
            self._learn()
        self.save()
        if self.simulator_steps:
            self.logger.say(f"Its search took {self.simulator_steps:,} simulator steps. The checkpoint plays without.")
        if not (self.train_iter or signals or self.callbacks.stopped):
            self.logger.say(f"The run has ended after {self.envstep:,} steps with no update, so nothing was learned.")

    def save(self) -> None:
        leader = self.leader
        training = leader.state_dict() | {
            "buffer": self.buffer.state_dict(whole=not self.config.from_data),
            "journal": self.logger.state_dict(),
            "data": self._data_digest,
        }
        if len(self.members) > 1:
            training["members"] = [self._state_of(member) | member.state_dict() for member in self.members]
        checkpoint.save(self.folder / "ckpt" / runs.LATEST, self._state_of(leader) | {"training": training})
        if not leader.evaluator and self._best_is_behind():  # nothing judges, so the best is the latest
            for member in self.members:
                self._save_best(member, of_all=member is leader)
        self._saved_at = time.monotonic()
        self.logger.saved()

    def _best_is_behind(self) -> bool:
        """If it is not, it stays as it is, since later stages and trials know it by a digest."""
        with suppress(UserError):
            return checkpoint.load(self.folder / "ckpt" / runs.BEST).state["last_iter"] != self.train_iter
        return True

    def _state_of(self, member: Member) -> dict[str, Any]:
        member.learner.collector_envstep = self.envstep
        return learner_state(member.learner) | ({"member": member.number} if len(self.members) > 1 else {})

    def _own_best(self, member: Member) -> str:
        return runs.of_member(member.number) if len(self.members) > 1 else runs.BEST

    def _save_best(self, member: Member, of_all: bool) -> None:
        scores = {}
        if evaluator := member.evaluator:
            scores = {"score": evaluator.score, "skill": evaluator.skill, "record": evaluator.best_score}
            scores["record_returns"] = evaluator.best_returns
        for name in dict.fromkeys([runs.BEST, self._own_best(member)] if of_all else [self._own_best(member)]):
            checkpoint.save(self.folder / "ckpt" / name, self._state_of(member) | scores)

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
                for folder in [self.folder, self.folder.parent] if self.config.stage else [self.folder]:
                    forget_digests(folder)
                self.logger.say(f"Saved at {self.envstep:,} steps. The same command resumes the run.")
            raise

    def _recall_best(self) -> None:
        """It may be newer than the latest checkpoint, if the run was killed. If it is lost, the search starts anew."""
        names = {runs.BEST, *map(self._own_best, self.members)}
        try:
            saved = {name: checkpoint.load(self.folder / "ckpt" / name) for name in names}
        except UserError as error:
            if self.members[-1].evaluator.last_iter is not None:
                self.logger.say(f"{error} The best from here on takes its place.")
            self.members[-1].evaluator.last_iter = None
        else:
            states = {name: self._judged(best) for name, best in saved.items()}
            for member in self.members:
                state = states[self._own_best(member)]
                member.evaluator.best_score = state.get("record", state.get("score"))
                member.evaluator.best_returns = state.get("record_returns", [])

    def _judged(self, best: Checkpoint) -> dict[str, Any]:
        """Its state. If it had other evaluation settings, it is judged again, and plays by today's from now on."""
        settings = runs.scoring_settings(self.config)
        if runs.scoring_settings(best.config) == settings:
            return best.state
        self.logger.say(f"The evaluation settings have changed, so {best.path.name} is judged again.")
        scores = self.members[0].evaluator.judge(planner_under(self.config, best.path))
        state = best.state | scores | {"config": merged(best.state["config"], settings)}
        checkpoint.save(best.path, state)
        return state

    def _start_remote_workers(self, stack: ExitStack) -> None:
        run, member = self.config.run, self.members[0]
        collecting = run.collectors and not self.config.from_data
        reanalysing = run.reanalysers and member.policy.regime.plans
        if collecting or reanalysing:
            ray = stack.enter_context(cluster.connected(run.address))
        if collecting:
            member.collector = stack.enter_context(closing(Collectors(ray, member.policy, self.logger.say)))
        if reanalysing:
            self.helper = stack.enter_context(closing(Reanalysers(ray, member.policy, self.logger.say)))

    def _restore(self, states: list[dict[str, Any]]) -> None:
        lost = sum(member.load_state_dict(own, self.buffer) for member, own in zip(self.members, states, strict=True))
        self._saved_at = time.monotonic()
        self.logger.say(f"Resuming at {self.envstep:,} steps and {self.train_iter:,} updates.")
        if lost:
            self.logger.say(f"{lost} unfinished episodes did not replay the same, so new ones start in their place.")

    def _updates_left(self) -> int:
        return max((self.config.max_train_iter or 2**62) - self.train_iter, 0)

    def _out_of_budget(self) -> bool:
        config = self.config
        spent = self.envstep >= config.max_env_step or self.logger.seconds >= (config.max_seconds or float("inf"))
        return self.callbacks.stopped or not self._updates_left() or (spent and not self.members[-1].pending)

    def _evaluate(self) -> None:
        results, improved, when = {}, [], (self.envstep, self.train_iter)
        for member in self.members:
            with self._saved_if_it_fails():
                _, info = member.evaluator.eval(lambda _, member=member: improved.append(member), self.train_iter)
            results[member] = info["tasks"]
        leader, holder = self.leader, max(self.members, key=lambda member: member.evaluator.best_score)
        for member in improved:
            self._save_best(member, of_all=member is leader and member.evaluator.ties(holder.evaluator))
        if len(self.members) > 1:
            for member, scores in results.items():
                self.logger.evaluation(scores, *when, member=member.number)
        planned = {"simulator_steps": self.simulator_steps} if self.simulator_steps else {}
        self.logger.evaluation({task: scored | planned for task, scored in results[leader].items()}, *when)
        self._notify("evaluation", results[leader], leader)
        self.logger.flush_notes(*when)

    def _collect(self) -> None:
        """Collects, then draws all of the round's batches, so that their targets can be computed ahead."""
        learn = self.config.policy.learn
        for member in (member for member in self.members if member.collector):
            with self._saved_if_it_fails():
                records = member.collector.collect(train_iter=self.train_iter, policy_kwargs=member.commander.step())
            self.buffer.push(records, cur_collector_envstep=self.envstep)
            for episode in member.collector.finished:
                self._notify("episode", episode, member)
        draw = self.buffer.draw if self.config.from_data else self.buffer.sample  # a dataset will not grow
        for member in self.members:
            updates = learn.update_per_collect - member.learner.train_iter % learn.update_per_collect
            batches = (draw(learn.batch_teams) for _ in range(updates))
            member.pending = [batch for batch in batches if batch is not None]

    def _learn(self) -> None:
        # A population finishes its round, since members that took turns within one would see other peers.
        left, leader = self._updates_left() if len(self.members) == 1 else 2**62, self.leader
        for member in self.members:
            batches, member.pending, member.policy.leads = (
                member.pending[:left],
                member.pending[left:],
                member is leader,
            )
            if batches and self.helper:
                member.policy.learner.prefetch(batches, self.helper)
            for batch in batches:
                (logs,) = member.learner.train(batch, self.envstep)
                self.buffer.update(member.learner.priority_info)
                if isinstance(member.collector, Collectors):
                    logs = logs | {"staleness": member.collector.staleness}
                self._notify("update", dict(logs), member)
                self.logger.update(logs)
                if member is self.members[-1] and self.train_iter % self.config.run.log_iters == 0:
                    self.logger.flush(self.envstep, self.train_iter)

    def _notify(self, kind: str, values: Mapping[str, Any], member: Member) -> None:
        if self.callbacks.wants(kind):
            model, when = member.policy.planner.model, (self.envstep, member.learner.train_iter)  # in eval mode
            event = Event(kind, values, *when, model, self.config, self.folder, member=member.number)
            self.callbacks.notify(event)
            for name, value in event.logged:
                self.logger.note(name, value)


def _new_buffer(cfg: Any, policy: TeamPolicy, data: dict[str, Record]) -> Any:
    policy.describe_replay(cfg)
    if data:
        cfg.length, cfg.agents = room_for(data)
    buffer = create_buffer(cfg, seed=policy.settings.seed)
    if data:
        fill(buffer, data, policy.planner.model, policy.regime, policy.tasks)
    return buffer
