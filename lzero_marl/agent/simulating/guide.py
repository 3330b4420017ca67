"""What the network says of simulated states, and what both searches start from and give.

Axes: V environments, N agents, T teams, A actions, F features: the task's if the model takes rewards by name, else 1.
"""

from typing import NamedTuple

import numpy as np

from lzero_marl.agent.perception import Perception
from lzero_marl.agent.planner import MIN_ERROR, Planner
from lzero_marl.buffer import Record
from lzero_marl.tasks import Observation, Seen, Task, TimeStep, VectorEnv
from lzero_marl.utils.sandbox import Sandbox


class Appraisal(NamedTuple):
    log_prior: np.ndarray  # [V, N, A] within each part of an action; -inf where illegal
    values: np.ndarray  # [V, T, F]
    acting: np.ndarray  # [V, N]


class Position(NamedTuple):
    """The real environments at one decision."""

    env: VectorEnv
    envs: np.ndarray  # [V] their places in that
    perception: Perception  # of V environments, which has taken the present in
    appraisal: Appraisal
    deciding: np.ndarray  # [V, N] the agents whose actions are asked for. The prior stands in for the others.
    z: np.ndarray  # [V, D] that the network follows
    weights: np.ndarray  # [V, F] of the reward
    sandbox: Sandbox


class Findings(NamedTuple):
    """As in `mcts.Result`, by environment and agent, or once they are picked out, by row."""

    action: np.ndarray  # [V, N]
    policy: np.ndarray  # [V, N, A]
    prior: np.ndarray  # [V, N, A]
    visits: np.ndarray  # [V, N, A]
    action_psi: np.ndarray  # [V, N, A, F]
    psi: np.ndarray  # [V, N, F]
    later: np.ndarray  # [V, N] objects: a list of the choices of each later action of the plan


def unsearched(position: Position, actions: np.ndarray, task: Task) -> Findings:
    """With these actions, and the network's own prior and values. A search fills in its agents."""
    prior, psi = np.exp(position.appraisal.log_prior), np.zeros((*actions.shape, position.weights.shape[1]))
    for team, members in enumerate(task.teams.values()):
        psi[:, members] = position.appraisal.values[:, team, None]
    later = np.empty(actions.shape, object)
    later.fill([])
    action_psi = psi[:, :, None].repeat(prior.shape[2], 2)
    return Findings(actions.copy(), prior.copy(), prior, np.zeros(prior.shape, np.int32), action_psi, psi, later)


class Guide:
    """It also counts the simulator's steps. A time-out is worth the network's value in training, and in play 0."""

    def __init__(self, planner: Planner, task: Task, w: np.ndarray) -> None:
        self.planner, self.task, self.steps, self.is_training = planner, task, 0, False
        self.by_name, self._w = planner.model.spec.takes_rewards, w
        self._members = np.array([np.isin(np.arange(task.num_agents), team) for team in task.teams.values()])  # [T, N]

    @property
    def value_error(self) -> float:
        """The running error of a team's value, for a reward whose largest weight is 1."""
        model = self.planner.model
        return max(float(model.q_error), MIN_ERROR) * model.scales()[1] / self._members.sum(1).max()

    def appraise(self, perception: Perception, envs: np.ndarray, seen: Seen, z: np.ndarray) -> Appraisal:
        """In one batch. The agents take what they see in."""
        model, (V, N, A) = self.planner.model, seen.legal.shape
        inputs = perception.take_in(envs, view := perception.view(envs, seen))
        asked = np.ones_like(seen.in_play) if model.plans_jointly else seen.in_play
        logits, psi = np.zeros((V, N, A), np.float32), np.zeros((V, N, z.shape[1]))
        if asked.any():
            rows, counts = Observation(*(column[asked] for column in inputs)), asked.sum(1)
            logits[asked], psi[asked] = self.planner.priors(rows, z.repeat(counts, 0), counts[counts > 0].tolist())
        psi += model.value_centre()
        if model.spec.learned:
            psi = psi @ (model.reward_weights(self._w[None]).T * np.abs(self._w).max())
        counted = self._members & seen.in_play[:, None]
        values = counted @ psi / np.maximum(counted.sum(2, keepdims=True), 1)
        return Appraisal(
            _log_softmax(np.where(view.legal, logits, -np.inf), self.task.action_parts), values, view.acting
        )

    def advance(
        self,
        worlds: VectorEnv,
        places: np.ndarray,
        perception: Perception,
        envs: np.ndarray,
        acting: np.ndarray,
        actions: np.ndarray,
        z: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, Appraisal]:
        """Steps those `places` of the worlds, which are those `envs` of the perception.

        Returns each team's reward [V, T, F], whether the episode has ended [V], and the appraisal of what follows.
        """
        perception.note_actions(envs, Record(acting=acting), actions)
        step = worlds.step(places, actions)
        self.steps += len(places)
        after = self.appraise(perception, envs, step.seen, z)
        goes_on = ~step.ended | (self.is_training & step.truncated.any(1))
        return self._team_rewards(step), step.ended, after._replace(values=after.values * goes_on[:, None, None])

    def _team_rewards(self, step: TimeStep) -> np.ndarray:
        rewards = self._members @ (step.rewards * step.shares[..., None])
        return rewards if self.by_name else rewards @ np.array(self.task.weights)[:, None]


def _log_softmax(logits: np.ndarray, parts: int) -> np.ndarray:
    by_part = logits.reshape(*logits.shape[:-1], parts, -1)
    by_part = by_part - by_part.max(-1, keepdims=True)
    return (by_part - np.log(np.exp(by_part).sum(-1, keepdims=True))).reshape(logits.shape)
