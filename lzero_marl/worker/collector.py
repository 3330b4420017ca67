"""Plays training episodes, on every task and task vector in turn."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Actor, Exploring
from lzero_marl.agent.exploring import RareActionsFirst, held_exploration
from lzero_marl.agent.simulating.actor import actor_in
from lzero_marl.buffer import Record
from lzero_marl.buffer.record import joined
from lzero_marl.envs.runtime import SERIAL_COLLECTOR_REGISTRY, ISerialCollector
from lzero_marl.errors import UserError
from lzero_marl.learner.budget import Lesson
from lzero_marl.learner.experience import by_ending, for_replay, of_learners, played_rewards
from lzero_marl.play.episodes import as_dataset
from lzero_marl.play.rivals import OpposedRewards
from lzero_marl.play.rollouts import Episode, Rollouts
from lzero_marl.play.teaching import Pupil
from lzero_marl.tasks import Task
from lzero_marl.tasks.fitting import training_pairs
from lzero_marl.tasks.partners import learners
from lzero_marl.utils.actions import all_legal, random_actions
from lzero_marl.utils.seeds import episode_seed, stream
from lzero_marl.worker.base import Worker

MAX_CRASHES = 4


@dataclass
class Assignment:
    """What one environment is playing."""

    number: int  # of the episode
    pair: int  # which (task, z)
    undelivered: int = 0  # its latest steps, which are not in replay yet


@SERIAL_COLLECTOR_REGISTRY.register("lzero_marl_team")
class TeamCollector(Worker, ISerialCollector):
    """Steps every environment in lockstep, so that one search serves all the agents of a task."""

    purpose = "collect"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._policy.count_steps(lambda: self._envstep)
        self._pairs = training_pairs(self._policy.spec, self._policy.tasks.trained)
        self.finished: list[dict[str, Any]] = []  # the episodes that ended in the latest collection
        self._kept: list[Record] = []
        self._pair_steps = [0] * len(self._pairs)
        self._assigned: dict[int, Assignment] = {}  # by environment
        self._envstep = self._started = self._index = self.simulator_steps = 0
        self._count = 1
        self._crashes = Counter[int]()  # by environment, since it last finished an episode
        self._rare_first = RareActionsFirst()
        self._opposed = {task: OpposedRewards(task) for task, _ in self._pairs}

    @property
    def envstep(self) -> int:
        return self._envstep

    @envstep.setter
    def envstep(self, value: int) -> None:
        self._envstep = value

    def collect(
        self, n_sample: int | None = None, train_iter: int = 0, policy_kwargs: Mapping[str, Any] | None = None
    ) -> list[Record]:
        """Plays at least `n_sample` team steps, and returns the episodes and pieces of episodes that they completed."""
        config, records, self.finished = self._policy.planner.config.collect, [], []
        goal, how = self._envstep + (n_sample or config.n_sample), dict(policy_kwargs or {})
        while self._envstep < goal:
            self._start_episodes()
            for task in [task for task, rollouts in self._rollouts.items() if rollouts.live]:
                records += self._step(task, how.get("eps", 0.0), how.get("lesson"))
        if records and not train_iter:
            records += self._hand_over_unfinished()
        for watch in self._opposed.values():
            watch.check()
        return records

    def counters(self) -> dict[str, Any]:
        return {
            "envstep": self._envstep,
            "simulator_steps": self.simulator_steps,
            "started": self._started,
            "pair_steps": self._pair_steps,
            "times_legal": self._rare_first.times_legal,
        }

    def join(self, index: int, count: int, counters: Mapping[str, Any] | None) -> None:
        """Makes this one of `count` collectors, with episodes and noise of its own, that goes on from `counters`."""
        self._index, self._count = index, count
        self._set_counters(counters or self.counters())
        self._policy.rng = stream("acting", self._policy.settings.seed, index, self._envstep)

    def state_dict(self) -> dict[str, Any]:
        """An unfinished episode is kept as its actions, from which any repeatable environment can be restored."""
        episodes = {
            env: self._saved(task, episode)
            for task, rollouts in self._rollouts.items()
            for env, episode in rollouts.live.items()
        }
        return {"episodes": episodes, "kept": joined(self._kept) if self._kept else {}, **self.counters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> int:
        """Returns how many unfinished episodes did not play out the same again. New ones take their place."""
        self._set_counters(state)
        self._kept = [Record({name: np.asarray(each) for name, each in state["kept"].items()})] if state["kept"] else []
        for env, saved in state["episodes"].items():
            if env < self._envs.count and saved["pair"] < len(self._pairs) and not self._play_again(env, saved):
                self._rollouts[self._pairs[self._assigned.pop(env).pair][0]].live.pop(env, None)
        return len(state["episodes"]) - len(self._assigned)

    @cached_property
    def _actors(self) -> dict[Task, Actor]:
        """Not before they are needed, since DI-engine's pipeline may yet load a checkpoint."""
        return {task: actor_in(self._envs[task], self._policy.planner) for task in dict(self._pairs)}

    @cached_property
    def _rollouts(self) -> dict[Task, Rollouts]:
        return {task: Rollouts(self._envs[task], team, whole=True) for task, team in self._teams.items()}

    @cached_property
    def _teams(self) -> dict[Task, Any]:
        """Each actor, with any teacher and partners."""
        teams, teacher = {}, self._policy.settings.teacher
        for task, actor in self._actors.items():
            learner = Pupil(actor, self._players.open(teacher, self._envs[task])) if teacher else actor
            teams[task] = self._players.beside_partners(learner, self._envs[task])
        return teams

    def _start_episodes(self) -> None:
        """Gives each idle environment the pair with the fewest steps, since episodes differ in length."""
        to_come = max(self._envstep / (self._started + 1), 1)  # of an episode under way
        under_way = np.bincount([each.pair for each in self._assigned.values()], minlength=len(self._pairs))
        load, starting = self._pair_steps + to_come * under_way, dict[int, Assignment]()
        for env in range(self._envs.count):
            if env not in self._assigned:
                starting[env] = Assignment(
                    (self._started + len(starting)) * self._count + self._index, int(load.argmin())
                )
                load[starting[env].pair] += to_come
        self._start(starting)
        self._started += len(starting)

    def _start(self, starting: Mapping[int, Assignment]) -> None:
        for task, rollouts in self._rollouts.items():
            if own := {env: each for env, each in starting.items() if self._pairs[each.pair][0] is task}:
                seeds = [episode_seed("training", self._policy.settings.seed, each.number) for each in own.values()]
                rollouts.start(list(own), seeds)
                self._assigned |= own

    def _step(self, task: Task, epsilon: float, lesson: Lesson | None) -> list[Record]:
        rollouts, config, records = self._rollouts[task], self._policy.settings.policy.collect, []
        envs = sorted(rollouts.live)  # an order that a resumed run has too
        assigned = [self._assigned[env] for env in envs]
        chances, held = zip(*(self._exploration(rollouts.live[env], task, epsilon) for env in envs), strict=True)
        exploring = Exploring(
            z=np.array([self._pairs[each.pair][1] for each in assigned]),
            epsilon=np.array(chances, float),
            held=np.array(held),
            draw=self._rare_first if config.rare_actions_first else random_actions,
        )
        how: dict[str, Any] = {"rng": self._policy.rng, "exploring": exploring} | ({"lesson": lesson} if lesson else {})
        planned = self._actors[task].simulator_steps
        episodes, step = rollouts.step(partial(self._teams[task].act, **how), envs)
        self.simulator_steps += self._actors[task].simulator_steps - planned
        self._envstep += len(episodes)
        self._opposed[task].add(step.rewards)
        for episode, assignment in zip(episodes, assigned, strict=True):
            if episode.info.get("dropped"):
                self._drop(task, episode)
                continue
            self._pair_steps[assignment.pair] += 1
            assignment.undelivered += 1
            if episode.ended or assignment.undelivered >= config.segment_steps:
                records += self._hand_over(episode, assignment)
            if episode.ended:
                self._finish(task, episode)
        return records

    def _exploration(self, episode: Episode, task: Task, epsilon: float) -> tuple[np.ndarray, np.ndarray]:
        number = self._assigned[episode.env].number
        chance = 1.0 if number < self._policy.settings.policy.collect.warmup_episodes else epsilon
        return held_exploration(chance, number, episode.seed, episode.actions, task.num_agents)

    def _hand_over(self, episode: Episode, assignment: Assignment) -> list[Record]:
        """Its new steps for replay."""
        policy, (task, z) = self._policy, self._pairs[assignment.pair]
        model, record = policy.planner.model, self._rollouts[task].record(episode, -assignment.undelivered)
        record = played_rewards(record, model, task)
        assignment.undelivered = 0
        if not policy.settings.run.keep_episodes:
            episode.rows.clear()
        how = policy.regime.searches_alone, policy.learner.iteration
        parts = of_learners(by_ending(record, task), learners(task, policy.settings.env))
        return [for_replay(part, model, task, z, *how) for part in parts]

    def _hand_over_unfinished(self) -> list[Record]:
        """The first update fits the units of value to replay. The episodes that end first are no fair sample."""
        under_way = [episode for rollouts in self._rollouts.values() for episode in rollouts.live.values()]
        return [
            record
            for episode in sorted(under_way, key=lambda episode: episode.env)
            if self._assigned[episode.env].undelivered
            for record in self._hand_over(episode, self._assigned[episode.env])
        ]

    def _drop(self, task: Task, episode: Episode) -> None:
        del self._assigned[episode.env]
        if not episode.info.get("interrupted"):
            self._crashes[episode.env] += 1
        if self._crashes[episode.env] >= MAX_CRASHES:
            raise UserError(f"The engine of {task.name} has crashed in {MAX_CRASHES} episodes in a row.")

    def _finish(self, task: Task, episode: Episode) -> None:
        del self._assigned[episode.env], self._crashes[episode.env]
        summary = {"task": task.name, "return": float(episode.phi @ task.weights), "steps": len(episode.actions)}
        flags = {flag: bool(episode.info[flag]) for flag in ("won", "cut") if flag in episode.info}
        self.finished.append(summary | flags | episode.info.get("stats", {}))
        if self._policy.settings.run.keep_episodes and task in self._policy.tasks.judged:
            self._kept.append(as_dataset(self._rollouts[task].record(episode), task))

    def _set_counters(self, state: Mapping[str, Any]) -> None:
        self._envstep, self._started = state["envstep"], state["started"]
        self.simulator_steps = state.get("simulator_steps", 0)
        self._pair_steps, self._rare_first = list(state["pair_steps"]), RareActionsFirst(state["times_legal"])

    def _saved(self, task: Task, episode: Episode) -> dict[str, Any]:
        """With what older weights made of its undelivered steps, and of the recurrent state since."""
        assignment = self._assigned[episode.env]
        rows = episode.rows[len(episode.rows) - assignment.undelivered :]
        recalled = [columns.recalled[i] for columns, i in rows if "recalled" in columns]
        return {
            "number": assignment.number,
            "pair": assignment.pair,
            "actions": np.array(episode.actions),
            "policies": np.array([columns.policy[i] for columns, i in rows]),
            "advice": np.array([columns.advice[i] for columns, i in rows if "advice" in columns]),
            "recalled": np.array([*recalled, self._actors[task].perception.recalled(episode.env)]),
            "checksum": self._checksum(task, episode),
        }

    def _play_again(self, env: int, saved: Mapping[str, Any]) -> bool:
        """Whether the episode is now where it was."""
        self._start({env: Assignment(saved["number"], saved["pair"], len(saved["policies"]))})
        task, envs = self._pairs[saved["pair"]][0], np.array([env])
        rollouts, actor = self._rollouts[task], self._actors[task]
        episode = rollouts.live[env]
        for actions in np.asarray(saved["actions"], np.int64):
            if not all_legal(actions, actor.view(envs, rollouts.seen(envs)).legal[0], task.action_parts):
                return False
            rollouts.step(partial(self._teams[task].follow, actions=actions[None]), [env])
            if episode.ended:
                return False
        recalled, policies = np.asarray(saved["recalled"]), np.asarray(saved["policies"])
        for step, (columns, i) in enumerate(episode.rows[len(episode.rows) - len(policies) :]):
            columns.policy[i] = policies[step]
            if "advice" in columns:
                columns.advice[i] = np.asarray(saved["advice"][step])
            if "recalled" in columns:
                columns.recalled[i] = recalled[step]
        if recalled.size:
            actor.perception.recalled(env)[:] = recalled[-1]
        return saved["checksum"] in (None, self._checksum(task, episode))

    def _checksum(self, task: Task, episode: Episode) -> int:
        rows = episode.rows[len(episode.rows) - self._assigned[episode.env].undelivered :]
        latest = self._rollouts[task].seen(np.array([episode.env])).obs[0]
        return zlib.crc32(np.array([*(columns.obs[i] for columns, i in rows), latest]).tobytes())
