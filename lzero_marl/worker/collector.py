"""Plays training episodes, on every task and task vector in turn."""

import sys
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from lzero_marl.agent.exploring import RareActionsFirst
from lzero_marl.buffer import Segment
from lzero_marl.data.episodes import Episodes, joined
from lzero_marl.envs.managers import reset_one, step_all
from lzero_marl.envs.runtime import SERIAL_COLLECTOR_REGISTRY, ISerialCollector
from lzero_marl.errors import UserError
from lzero_marl.learner.experience import played_episode
from lzero_marl.tasks.batching import observe
from lzero_marl.tasks.fitting import training_pairs
from lzero_marl.utils.actions import all_legal, random_actions
from lzero_marl.utils.seeds import episode_seed, stream
from lzero_marl.worker.base import Worker
from lzero_marl.worker.rivals import OpposedRewards

MAX_CRASHES = 4
# An outcome is a reward or a termination. They are scarce if, after the first steps, they are both rare and few.
FIRST_STEPS, STEPS_PER_OUTCOME, ENOUGH_OUTCOMES = 16_384, 1000, 256
SCARCE_EPSILON = 0.2  # the least, while they are


@dataclass
class Episode:
    number: int
    pair: int  # which (task, z)
    obs: Mapping[str, Any]
    history: list[dict[str, Any]] = field(default_factory=list)  # every transition since the reset
    transitions: list[dict[str, Any]] = field(default_factory=list)  # those not yet in the buffer


@SERIAL_COLLECTOR_REGISTRY.register("lzero_marl_team")
class TeamCollector(Worker, ISerialCollector):
    """Steps every environment in lockstep, so that one search serves all their agents."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pairs = training_pairs(self._policy.spec, self._policy.tasks.trained)
        self.finished: list[dict[str, Any]] = []  # the episodes that ended in the latest collection
        self._kept: list[Episodes] = []
        self._pair_steps = [0] * len(self._pairs)
        self._episodes: dict[int, Episode] = {}
        self._envstep = self._started = self._index = self._outcomes = 0
        self._count = 1
        self._crashes = Counter[int]()  # by environment, since it last finished an episode
        self._rare_first = RareActionsFirst()
        self._opposed = {task: OpposedRewards(task) for task, _ in self._pairs if not self._policy.settings.env.teams}

    @property
    def envstep(self) -> int:
        return self._envstep

    @envstep.setter
    def envstep(self, value: int) -> None:
        self._envstep = value

    def collect(
        self, n_sample: int | None = None, train_iter: int = 0, policy_kwargs: Mapping[str, Any] | None = None
    ) -> list[Segment]:
        """Plays at least `n_sample` team steps, and returns the segments that they completed."""
        settings, segments, self.finished = self._policy.settings, [], []
        config = settings.policy.collect
        stretch, epsilon = 1, (policy_kwargs or {}).get("eps", 0.0)
        if config.scarce_factor > 1 and self._rewards_are_scarce():
            stretch, epsilon = config.scarce_factor, max(epsilon, SCARCE_EPSILON)
        goal = self._envstep + stretch * (n_sample or config.n_sample)
        while self._envstep < goal:
            self._start_episodes()
            episodes = dict(sorted(self._episodes.items()))
            output = self._mode.forward(
                {i: episode.obs for i, episode in episodes.items()},
                z=np.array([self._pairs[episode.pair][1] for episode in episodes.values()]),
                eps=np.array([1.0 if e.number < config.warmup_episodes else epsilon for e in episodes.values()]),
                explore=self._rare_first if config.rare_actions_first else random_actions,
            )
            for i, timestep in step_all(self._env, {i: output[i]["action"] for i in episodes}).items():
                if timestep.info.get("dropped"):
                    self._drop(i)
                    continue
                episode = episodes[i]
                self._record(episode, output[i], timestep)
                self._pair_steps[episode.pair] += 1
                if "agent_rewards" in timestep.info and self._opposed:
                    self._opposed[self._pairs[episode.pair][0]].add(timestep.info["agent_rewards"])
                if timestep.done or len(episode.transitions) == config.segment_steps:
                    segments += self._hand_over(episode, one_in=stretch)
                if timestep.done:
                    del self._episodes[i]
                    self._crashes[i] = 0
                    self._finish(episode, timestep.info)
            self._envstep += len(episodes)
        for warning in filter(None, (watch.warning() for watch in self._opposed.values())):
            tqdm.write(warning, file=sys.stderr)
        return segments

    def counters(self) -> dict[str, Any]:
        return {
            "envstep": self._envstep,
            "started": self._started,
            "outcomes": self._outcomes,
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
            i: {
                "number": episode.number,
                "pair": episode.pair,
                "actions": np.array([step["action"] for step in episode.history]),
                "policies": np.array([step["policy"] for step in episode.transitions]),
                "checksum": _checksum(episode),
            }
            | self._memories(i)
            for i, episode in self._episodes.items()
        }
        return {"episodes": episodes, "kept": joined(self._kept) if self._kept else [], **self.counters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> int:
        """Returns how many unfinished episodes did not play out the same again. New ones take their place."""
        self._set_counters(state)
        self._kept = [Episodes.from_stored(state["kept"])] if state["kept"] else []
        self._episodes.clear()
        for i, saved in state["episodes"].items():
            if not self._replay(i, saved):
                del self._episodes[i]
        return len(state["episodes"]) - len(self._episodes)

    def _memories(self, i: int) -> dict[str, np.ndarray]:
        """A recurrent model's: now, and before the steps that are not in the buffer. Older weights made them."""
        if not self._policy.planner.model.recurrent_size:
            return {}
        episode = self._episodes[i]
        now = self._policy.collecting.before(self._policy.planner.model, i, episode.obs)
        return {"recalled": np.array([episode.transitions[0]["recalled"] if episode.transitions else now, now])}

    def _rewards_are_scarce(self) -> bool:
        return self._outcomes < ENOUGH_OUTCOMES and self._envstep >= max(
            FIRST_STEPS, STEPS_PER_OUTCOME * self._outcomes
        )

    def _hand_over(self, episode: Episode, one_in: int) -> list[Segment]:
        """Its new steps for the buffer. If they hold no reward and no termination, only one episode in so many does."""
        segments = self._mode.get_train_sample(episode.transitions, z=self._pairs[episode.pair][1])
        episode.transitions = []
        outcomes = sum(int(segment.rewarded.sum() + segment.terminated[-1]) for segment in segments)
        self._outcomes += outcomes
        return segments if outcomes or episode.number // self._count % one_in == 0 else []

    def _drop(self, i: int) -> None:
        task = self._pairs[self._episodes.pop(i).pair][0]
        self._crashes[i] += 1
        if self._crashes[i] >= MAX_CRASHES:
            raise UserError(f"The engine of {task.name} has crashed in {MAX_CRASHES} episodes in a row.")

    def _finish(self, episode: Episode, info: Mapping[str, Any]) -> None:
        task = self._pairs[episode.pair][0]
        summary = {"task": task.name, "return": info["eval_episode_return"], "steps": len(episode.history)}
        self.finished.append(summary | {flag: bool(info[flag]) for flag in ("won", "cut") if flag in info})
        if self._policy.settings.run.keep_episodes and task in self._policy.tasks.judged:
            self._kept.append(played_episode(task, episode.history)[0])

    def _set_counters(self, state: Mapping[str, Any]) -> None:
        self._envstep, self._started, self._pair_steps = state["envstep"], state["started"], list(state["pair_steps"])
        self._rare_first = RareActionsFirst(state.get("times_legal", ()))  # the first release kept none
        self._outcomes = state.get("outcomes", ENOUGH_OUTCOMES)

    def _replay(self, i: int, saved: Mapping[str, Any]) -> bool:
        episode = self._start(i, saved["number"], saved["pair"])
        actions, policies = np.asarray(saved["actions"]), np.asarray(saved["policies"])
        delivered = len(actions) - len(policies)
        task = self._pairs[episode.pair][0]
        for t, action in enumerate(actions):
            if not all_legal(action, observe(task, episode.obs["agent_state"]).legal, task.action_parts):
                return False
            timestep = step_all(self._env, {i: action})[i]
            if timestep.done:
                return False
            self._record(
                episode, {"action": action, "policy": policies[t - delivered] if t >= delivered else None}, timestep
            )
        del episode.transitions[:delivered]
        if "recalled" in saved:
            first, self._policy.collecting.recalled[i] = np.asarray(saved["recalled"])
            for step in episode.transitions[:1]:
                step["recalled"] = first
        return _checksum(episode) == saved["checksum"]

    def _record(self, episode: Episode, output: Mapping[str, Any], timestep: Any) -> None:
        episode.transitions.append(self._mode.process_transition(episode.obs, output, timestep))
        episode.history.append(episode.transitions[-1])
        episode.obs = timestep.obs

    def _start_episodes(self) -> None:
        """Gives each idle environment the pair with the fewest steps, since episodes differ in length."""
        for i in range(self._env.env_num):
            if i not in self._episodes:
                load = np.array(self._pair_steps, np.float64)
                for episode in self._episodes.values():  # an episode under way has steps still to come
                    load[episode.pair] += max(self._envstep / (self._started + 1), 1)
                self._start(i, self._started * self._count + self._index, int(load.argmin()))
                self._started += 1

    def _start(self, i: int, number: int, pair: int) -> Episode:
        seed = episode_seed("training", self._policy.settings.seed, number)
        reset_one(self._env, i, {"task": self._pairs[pair][0].name, "seed": seed, "frames": self._policy.spec.frames})
        self._episodes[i] = Episode(number, pair, self._env.ready_obs[i])
        return self._episodes[i]


def _checksum(episode: Episode) -> int:
    states = [step["obs"]["agent_state"] for step in episode.transitions] + [episode.obs["agent_state"]]
    return zlib.crc32(np.stack(states).tobytes())
