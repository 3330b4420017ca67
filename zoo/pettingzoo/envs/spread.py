"""mpe2's simple_spread, for any team size."""

import re

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks import Family, Observation, Task
from zoo.pettingzoo.envs.simulator import SpreadSimulator


class SpreadTask(Task):
    """A native observation is the agent's velocity and place, the offsets of the landmarks and of the others, and
    messages, which are always zero.

    An entity row is: is self, is ally, is landmark; the offset and distance from the agent; for an ally, the distance
    to its nearest landmark, and for a landmark, that of its nearest ally and whether the agent is nearer; and for the
    agent, its velocity and place. The reward features are `distance` and `collisions`, both summed over the team.
    """

    family = "spread"
    pays_often = True  # for every distance
    draws_globally = False
    action_names = ("stay", "left", "right", "down", "up")
    features, weights = ("distance", "collisions"), (1.0, 1.0)
    entity_size = 12
    time_limit = 25
    frames_per_second = 10

    def __init__(self, name: str, agents: int) -> None:
        self.name, self.num_agents, self.num_entities, self.observation_size = name, agents, 2 * agents, 6 * agents
        self._kinds = np.eye(3, dtype=np.float32)[[0, 2, 1]].repeat([1, agents, agents - 1], 0)

    @property
    def world(self) -> str:
        return f"spread-{self.num_agents}"

    def observe(self, observations: np.ndarray) -> Observation:
        B, N = len(observations), self.num_agents
        offsets = observations[:, 4 : 4 * N + 2].reshape(B, -1, 2)
        rows = np.zeros((B, 2 * N, self.entity_size), np.float32)
        rows[..., :3] = self._kinds
        rows[:, 1:, 3:5] = offsets
        rows[:, 1:, 5] = np.hypot(offsets[..., 0], offsets[..., 1])
        if N > 1:
            gaps = np.linalg.norm(offsets[:, :N, None] - offsets[:, None, N:], axis=3)  # [B, landmarks, allies]
            rows[:, 1:, 6] = np.concatenate([gaps.min(2), gaps.min(1)], 1)
            rows[:, 1 : N + 1, 7] = rows[:, 1 : N + 1, 5] < rows[:, 1 : N + 1, 6]
        rows[:, 0, 8:] = observations[:, :4]
        return Observation(rows, np.ones((B, 2 * N), bool), np.ones((B, 5), bool))

    def simulator(self) -> SpreadSimulator:
        return SpreadSimulator(self.world, self.num_agents, self.time_limit)


def find(name: str) -> SpreadTask | None:
    if not re.match(r"(simple_)?spread(-|$|_v\d)", name):
        return None
    match = re.fullmatch(r"(?:simple_)?spread(?:_v4)?(?:-(\d{1,3}))?", name)
    if match is None or int(match[1] or 3) < 1:
        raise UserError(f"Unknown task '{name}'. simple_spread with 1 to 999 agents looks like spread-3.")
    return SpreadTask(name, int(match[1] or 3))


FAMILY = Family(find, "spread-3")
