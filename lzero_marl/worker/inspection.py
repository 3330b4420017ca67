"""Playing a task for the inspector: every decision's reasons, kept for the first, the worst and the best episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.agent.acting import Actor
from lzero_marl.agent.explaining import explain
from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.report.inspector import Inspected, picture_address
from lzero_marl.tasks import Task
from lzero_marl.tasks.fitting import reward_weights
from lzero_marl.utils.seeds import episode_seed
from lzero_marl.worker.play import MAX_FRAMES, Played, planning_team, play, reward_of

FIRST_EPISODES = 3


class Inspection:
    """The worst episode is known only at the end, and may not repeat. So all are drawn as they are played."""

    def __init__(self, actor: Actor, task: Task, reward: Mapping[str, float] | None) -> None:
        self._actor, self._task, self._reward = actor, task, reward
        self._w, self._weights = reward_weights(actor.model.spec, task, reward), reward_of(task, reward)
        self._latest: dict[int, dict[str, Any]] = {}  # by environment, each agent's decision
        self._extremes: list[Played] = []
        self._first_seeds: list[int] = []

    def play(self, env: BaseEnvManager, episodes: int, seed: int) -> list[Played]:
        self._first_seeds = [episode_seed("test", seed, i) for i in range(FIRST_EPISODES)]
        team, frames = planning_team(self._actor, self._task, self._reward, self._watch), self._actor.model.spec.frames
        return play(env, team, self._task, frames, episodes, "test", seed, drawn=episodes, after_step=self._keep)

    def shown(self, played: list[Played]) -> list[Inspected]:
        worst, best = self._extremes
        return [
            self._inspected(number, episode, _marks(episode, worst, best))
            for number, episode in enumerate(played)
            if self._is_kept(episode)
        ]

    def _watch(self, legal: np.ndarray, observations: Mapping[int, Any], result: Any) -> None:
        task = self._task
        for team, (place, obs) in enumerate(observations.items()):
            playing = np.flatnonzero(task.alive(obs["agent_state"][:, 0])).tolist()
            self._latest[place] = {
                task.agent_names[n]: explain(self._actor, task, result, legal, self._w, team * task.num_agents + n)
                for n in playing
            }

    def _keep(self, place: int, episode: Played) -> None:
        if len(episode.transitions) <= MAX_FRAMES:
            episode.transitions[-1]["decisions"] = self._latest[place]
        pictures: list[Any] = episode.pictures
        pictures[-2:] = [each if isinstance(each, str) else picture_address(each) for each in pictures[-2:]]
        if episode.info:
            rivals = [*self._extremes, episode]
            self._extremes = [pick(rivals, key=lambda each: float(each.phi @ self._weights)) for pick in (min, max)]
            for each in rivals:
                if not self._is_kept(each):
                    each.pictures.clear()
                    for step in each.transitions:
                        step.pop("decisions", None)

    def _is_kept(self, episode: Played) -> bool:
        return episode.seed in self._first_seeds or any(episode is each for each in self._extremes)

    def _inspected(self, number: int, episode: Played, marks: list[str]) -> Inspected:
        """Values are the mean of the first team's agents, in the reward that they learn from."""
        task, actor, steps = self._task, self._actor, episode.transitions
        members, decisions = next(iter(task.teams.values())), [step["decisions"] for step in steps[:MAX_FRAMES]]
        names = {task.agent_names[n] for n in members}
        predicted: list[float] = []
        for agents in decisions:
            values = [decision["value"] for name, decision in agents.items() if name in names]
            predicted.append(float(np.mean(values)) if values else predicted[-1] if predicted else 0.0)
        learned = [step["own_phi"][members].mean(0) if "own_phi" in step else step["phi"] for step in steps]
        is_whole = episode.info["terminated"] and len(steps) == len(predicted)
        earned = (np.array(learned) @ self._weights)[: len(predicted)]
        realised, surprises = value_record(np.array(predicted), earned, actor.config.discount, is_whole)
        search = actor.config.search_for(True, actor.model.sees_continuous(), actor.model.spec.alone)
        return Inspected(
            task=task,
            number=number,
            marks=marks,
            rewards=[float(step["phi"] @ self._weights) for step in steps],
            decisions=decisions,
            frames=list(map(str, episode.pictures)),
            predicted=predicted,
            realised=realised.tolist(),
            surprises=surprises.tolist(),
            is_noisy=search.temperature > 0,
        )


def _marks(episode: Played, worst: Played, best: Played) -> list[str]:
    facts = {
        "worst": episode is worst,
        "best": episode is best,
        "one cut short by env.time_limit": "cut" in episode.info,
    }
    return [mark for mark, holds in facts.items() if holds]


def value_record(
    predicted: np.ndarray, rewards: np.ndarray, discount: float, ends: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The discounted return from each step [T], and each step's TD error. Unless the episode `ends` there, its last
    prediction stands in for the unknown rest."""
    realised = np.array(rewards, float)
    realised[-1] = rewards[-1] if ends else predicted[-1]
    surprises = np.append(rewards[:-1] + discount * predicted[1:], realised[-1]) - predicted
    for t in reversed(range(len(realised) - 1)):
        realised[t] += discount * realised[t + 1]
    return realised, surprises
