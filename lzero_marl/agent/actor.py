"""The one way from observations to actions: in collecting, evaluating, recording, diagnosing and `Agent`.

Axes: V environments, N agents, A actions, D features, Z task vectors.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from lzero_marl.agent.acting import AnyPlanner, checked_plan
from lzero_marl.agent.explaining import explain
from lzero_marl.agent.exploring import Explore
from lzero_marl.agent.perception import Perception
from lzero_marl.agent.task_vectors import best_vectors, vectors_to_follow
from lzero_marl.buffer import Record
from lzero_marl.tasks import Observation, Seen, Task
from lzero_marl.tasks.fitting import reward_weights
from lzero_marl.utils.actions import NO_ACTION, best_choices, join, marks, random_actions


class Exploring(NamedTuple):
    """How each environment plays in training."""

    z: np.ndarray  # [V, D] the task vector that it follows
    epsilon: np.ndarray  # [V, N] each agent's chance of a random action
    held: np.ndarray  # [V, N] the action that it then repeats, if that is legal; or NO_ACTION
    draw: Explore = random_actions
    shown: np.ndarray | None = None  # [V, N] actions to play in place of the search's, as a teacher would


class Decision(NamedTuple):
    columns: Record  # [V, N, ...]: `actions`, and what else a record keeps of choosing them
    search: Any = None  # the planner's result, with a row for each agent that was searched
    searched: Any = None  # [V, N] which those are
    exact: np.ndarray | None = None  # [V, N] objects, as in `Simulator.insist`

    def row(self, place: int, agent: int) -> int:
        """An agent's in `search`, by its environment's place in this decision."""
        return int(self.searched[:place].sum() + self.searched[place, :agent].sum())


class Player(Protocol):
    """Whatever chooses the actions of one task's agents."""

    def reset(self, envs: np.ndarray) -> None:
        """Those environments start an episode."""

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        """What a record keeps of observations that are not acted on, such as final ones."""

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision: ...


class Actor:
    """A planner on one task, with its agents' frames and recurrent states, and their choice of z.

    Unless it is exploring it plays for `reward`, by default the task's own, or for the weights `w` on the model's
    features. It follows the best of the `vectors`, by default of those that were trained.
    """

    followed: np.ndarray  # [V, D] the z of each environment in its latest decision in play

    def __init__(
        self,
        planner: AnyPlanner,
        task: Task,
        reward: Mapping[str, float] | None = None,
        vectors: np.ndarray | None = None,
        w: np.ndarray | None = None,
    ) -> None:
        self.planner, self.task, self._given_vectors = planner, task, vectors
        self.w = reward_weights(planner.model.spec, task, reward) if w is None else w
        self.perception = Perception(planner.model, task)
        self.reset, self.view = self.perception.reset, self.perception.view

    @property
    def simulator_steps(self) -> int:
        """That it has taken to plan."""
        return 0

    @cached_property
    def vectors(self) -> np.ndarray:
        """[Z, D]."""
        given = self._given_vectors
        return vectors_to_follow(self.planner, self.task, self.w) if given is None else given

    def act(
        self, envs: np.ndarray, seen: Seen, rng: np.random.Generator, exploring: Exploring | None = None
    ) -> Decision:
        """One search serves all the agents in play. The others get an action that is legal."""
        view, parts = self.view(envs, seen), self.task.action_parts
        inputs = self.perception.take_in(envs, view)
        actions = join(best_choices(view.legal, parts), view.legal.shape[2])
        policy, result = marks(actions, view.legal.shape[2], parts), None
        searched = np.ones_like(seen.in_play) if self.planner.model.plans_jointly else seen.in_play
        if searched.any():
            rows = Observation(*(column[searched] for column in inputs))
            result, actions[searched] = self._choose(rows, searched, rng, exploring)
            policy[searched] = result.policy
        self.perception.note_actions(envs, view, actions)
        return Decision(view.plus(actions=actions, policy=policy), result, searched)

    def follow(self, envs: np.ndarray, seen: Seen, actions: np.ndarray) -> Decision:
        """Goes along with actions [V, N] that were chosen already."""
        view = self.view(envs, seen)
        self.perception.take_in(envs, view)
        self.perception.note_actions(envs, view, actions)
        return Decision(view.plus(actions=actions, policy=np.zeros(view.legal.shape, np.float32)))

    def explain(self, decision: Decision, place: int, agent: int) -> dict[str, Any]:
        """The reasons of one agent in the latest decision, whose environment had that `place` in it."""
        row, legal = decision.row(place, agent), decision.columns.legal[place, agent]
        return explain(self.planner, self.task, decision.search, row, legal, self.w)

    def _choose(
        self, rows: Observation, searched: np.ndarray, rng: np.random.Generator, exploring: Exploring | None
    ) -> tuple[Any, np.ndarray]:
        """The search and the actions, for the rows of the agents that are `searched` [V, N]."""
        counts = searched.sum(1)
        sizes = counts[counts > 0].tolist()
        if exploring is None:
            self.followed = np.tile(self.vectors[0], (len(counts), 1))
            self.followed[counts > 0] = best_vectors(self.planner, rows, sizes, self.vectors, self.w)
            z = self.followed.repeat(counts, 0)
            result = checked_plan(self.planner, rows, z, np.tile(self.w, (len(z), 1)), rng, True, sizes)
            return result, result.action
        z = exploring.z.repeat(counts, 0)
        result = checked_plan(self.planner, rows, z, z, rng, False, sizes)
        return result, self._explored(result.action, rows.legal, searched, rng, exploring)

    def _explored(
        self,
        chosen: np.ndarray,
        legal: np.ndarray,
        searched: np.ndarray,
        rng: np.random.Generator,
        exploring: Exploring,
    ) -> np.ndarray:
        """What those agents play in training, where the search has `chosen` these."""
        parts = self.task.action_parts
        chosen = chosen if exploring.shown is None else exploring.shown[searched]
        if not exploring.epsilon.any():
            return chosen
        explores, held = rng.random(len(chosen)) < exploring.epsilon[searched], exploring.held[searched]
        may_hold = (held != NO_ACTION) & (marks(held.clip(0), legal.shape[1], parts) <= legal).all(1)
        return np.where(explores, np.where(may_hold, held, exploring.draw(legal, rng, parts)), chosen)
