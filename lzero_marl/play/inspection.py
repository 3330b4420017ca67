"""Playing a task for the inspector: every decision's reasons, kept for the first, the worst and the best episodes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Actor, Decision
from lzero_marl.play.episodes import MAX_FRAMES, by_team, play, reward_of
from lzero_marl.play.rollouts import Episode
from lzero_marl.report.inspector import Inspected, picture_address
from lzero_marl.tasks import Seen, VectorEnv
from lzero_marl.utils.seeds import episode_seed

FIRST_EPISODES = 3


class Inspection:
    """The worst episode is known only at the end, and may not repeat. So all are drawn as they are played."""

    def __init__(self, actor: Actor, reward: Mapping[str, float] | None) -> None:
        self._actor, self.planner, self.task, self.reset, self.view = (
            actor,
            actor.planner,
            actor.task,
            actor.reset,
            actor.view,
        )
        self._weights = reward_of(actor.task, reward)
        self._latest: dict[int, dict[str, Any]] = {}  # by environment, each agent's decision
        self._decisions = defaultdict[Episode, list[dict[str, Any]]](list)
        self._extremes: list[Episode] = []
        self._first_seeds: list[int] = []

    def play(self, env: VectorEnv, episodes: int, seed: int) -> list[Episode]:
        self._first_seeds = [episode_seed("test", seed, i) for i in range(FIRST_EPISODES)]
        return play(env, self, episodes, "test", seed, drawn=episodes, after_step=self._keep)

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        decision, names = self._actor.act(envs, seen, rng), self.task.agent_names
        for place, env in enumerate(envs.tolist()):
            self._latest[env] = {
                names[n]: self._actor.explain(decision, place, n) for n in np.flatnonzero(seen.in_play[place])
            }
        return decision

    def shown(self, played: list[Episode]) -> list[Inspected]:
        worst, best = self._extremes
        return [
            self._inspected(number, episode, _marks(episode, worst, best))
            for number, episode in enumerate(played)
            if self._is_kept(episode)
        ]

    def _keep(self, stepped: list[Episode]) -> None:
        for episode in stepped:
            if len(self._decisions[episode]) < MAX_FRAMES:
                self._decisions[episode].append(self._latest[episode.env])
            latest = episode.pictures[-2:]
            episode.pictures[-2:] = [each if isinstance(each, str) else picture_address(each) for each in latest]
            if episode.record:
                rivals = [*self._extremes, episode]
                self._extremes = [pick(rivals, key=lambda each: float(each.phi @ self._weights)) for pick in (min, max)]
                for each in (each for each in rivals if not self._is_kept(each)):
                    each.pictures.clear()
                    self._decisions.pop(each, None)

    def _is_kept(self, episode: Episode) -> bool:
        return episode.seed in self._first_seeds or episode in self._extremes

    def _inspected(self, number: int, episode: Episode, marks: list[str]) -> Inspected:
        """Values are the mean of the first team's agents, in the reward that they learn from."""
        task, config, model, decisions = self.task, self.planner.config, self.planner.model, self._decisions[episode]
        members = next(iter(task.teams.values()))
        names = {task.agent_names[n] for n in members}
        predicted: list[float] = []
        for agents in decisions:
            values = [decision["value"] for name, decision in agents.items() if name in names]
            predicted.append(float(np.mean(values)) if values else predicted[-1] if predicted else 0.0)
        earned = by_team(task, episode)[:, 0] @ self._weights
        is_whole = episode.terminated and len(earned) == len(predicted)
        realised, surprises = value_record(np.array(predicted), earned[: len(predicted)], config.discount, is_whole)
        search = config.search_for(True, model.plays_greedily)
        return Inspected(
            task=task,
            number=number,
            marks=marks,
            rewards=(episode.record.features[:-1] @ self._weights).tolist(),
            decisions=decisions,
            frames=list(map(str, episode.pictures)),
            predicted=predicted,
            realised=realised.tolist(),
            surprises=surprises.tolist(),
            is_noisy=search.temperature > 0 and not search.simulator_steps,
        )


def _marks(episode: Episode, worst: Episode, best: Episode) -> list[str]:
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
