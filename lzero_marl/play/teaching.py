"""An actor in training, whose teacher says at each step what it would do (Ross et al. 2011).

Axes: V environments, N agents.
"""

import numpy as np

from lzero_marl.agent.actor import Actor, Decision, Exploring, Player
from lzero_marl.buffer import Record
from lzero_marl.learner.budget import Lesson
from lzero_marl.tasks import Seen
from lzero_marl.utils.actions import NO_ACTION


class Pupil:
    """Its decisions have the column `advice`."""

    def __init__(self, actor: Actor, teacher: Player) -> None:
        self._actor, self._teacher, self.view = actor, teacher, actor.view

    def reset(self, envs: np.ndarray) -> None:
        self._actor.reset(envs)
        self._teacher.reset(envs)

    def act(
        self, envs: np.ndarray, seen: Seen, rng: np.random.Generator, exploring: Exploring, lesson: Lesson
    ) -> Decision:
        if lesson == "over":
            return _unadvised(self._actor.act(envs, seen, rng, exploring))
        taught: Record = self._teacher.act(envs, seen, rng).columns
        shown = taught.actions if lesson == "shown" else None
        decision = self._actor.act(envs, seen, rng, exploring._replace(shown=shown))
        if isinstance(self._teacher, Actor):  # which remembers what was played, and not what it advised
            self._teacher.perception.note_actions(envs, taught, decision.columns.actions)
        return decision._replace(columns=decision.columns.plus(advice=np.where(seen.acting, taught.actions, NO_ACTION)))

    def follow(self, envs: np.ndarray, seen: Seen, actions: np.ndarray) -> Decision:
        if isinstance(self._teacher, Actor):
            self._teacher.follow(envs, seen, actions)
        return _unadvised(self._actor.follow(envs, seen, actions))


def _unadvised(decision: Decision) -> Decision:
    return decision._replace(columns=decision.columns.plus(advice=np.full(decision.columns.actions.shape, NO_ACTION)))
