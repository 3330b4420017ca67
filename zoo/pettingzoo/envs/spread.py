"""mpe2's simple_spread, for any team size."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Family, Observation, Simulator, Task, Transition
from lzero_marl.utils.sandbox import Sandbox
from zoo.discs import OURS, THEIRS, Disc, draw_discs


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

    def check_engine(self) -> None:
        require_extra("pettingzoo", self.name, "mpe2")

    def simulator(self) -> Simulator:
        return SpreadSimulator(self)


class SpreadSimulator(Simulator):
    def __init__(self, task: SpreadTask) -> None:
        task.check_engine()
        from mpe2 import simple_spread_v4

        self.task = task
        self.raw = simple_spread_v4.raw_env(N=task.num_agents, max_cycles=task.time_limit)

    def reset(self, seed: int) -> np.ndarray:
        self.raw.reset(seed=seed)
        return self._observations()

    def step(self, actions: np.ndarray) -> Transition:
        for action in actions.tolist():  # the world moves at the last; a parallel wrapper would observe at each
            self.raw.step(action)
        rows, N = self._observations(), self.task.num_agents
        total, offsets = sum(self.raw.rewards.values()), rows[:, 4 : 4 + 2 * N].reshape(N, N, 2)
        distance = -N / 2 * np.hypot(offsets[..., 0], offsets[..., 1]).min(0).sum()  # half of each agent's reward
        collisions = round(total - distance)  # each costs two agents a half
        info, timed_out = {"blocked": min(-2 * collisions, N)}, all(self.raw.truncations.values())
        return Transition(rows, np.array([total - collisions, collisions]), False, timed_out, info)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        return SpreadFork(_spare(self.task.num_agents), _state_of(self.raw)).forks(seeds, sandbox)

    def adopt(self, env: Any) -> None:
        self.raw = env.unwrapped

    def _observations(self) -> np.ndarray:
        return np.array([self.raw.observe(agent) for agent in self.raw.agents])

    def training_state(self) -> np.ndarray:
        return self.raw.state()

    def render(self) -> np.ndarray:
        world = self.raw.world
        discs = [
            Disc(a.state.p_pos[0], a.state.p_pos[1], a.size, OURS, label=str(i)) for i, a in enumerate(world.agents)
        ]
        discs += [Disc(mark.state.p_pos[0], mark.state.p_pos[1], mark.size, THEIRS) for mark in world.landmarks]
        return draw_discs((-1.5, -1.5, 3), discs, f"{self.task.world}   step {self.raw.steps}")

    def close(self) -> None:
        self.raw.close()


State = tuple[np.ndarray, int]  # each agent's and landmark's place and velocity, and the steps taken


class SpreadFork(Simulator):
    """One state of an `engine` that all forks take turns at. A step draws nothing."""

    def __init__(self, engine: SpreadSimulator, state: State) -> None:
        self._engine, self._state = engine, state

    def reset(self, seed: int) -> np.ndarray:
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Transition:
        raw = self._engine.raw
        bodies, raw.steps = self._state
        for entity, (place, velocity) in zip(raw.world.entities, bodies.copy(), strict=True):
            entity.state.p_pos, entity.state.p_vel = place, velocity
        raw.truncations = dict.fromkeys(raw.agents, False)
        step = self._engine.step(actions)
        self._state = _state_of(raw)
        return step

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        return [SpreadFork(self._engine, self._state) for _ in seeds]


def _state_of(raw: Any) -> State:
    return np.array([(entity.state.p_pos, entity.state.p_vel) for entity in raw.world.entities]), raw.steps


@cache
def _spare(agents: int) -> SpreadSimulator:
    engine = SpreadSimulator(SpreadTask(f"spread-{agents}", agents))
    engine.reset(0)
    return engine


def find(name: str) -> SpreadTask | None:
    if not re.match(r"(simple_)?spread(-|$|_v\d)", name):
        return None
    match = re.fullmatch(r"(?:simple_)?spread(?:_v4)?(?:-(\d{1,3}))?", name)
    if match is None or int(match[1] or 3) < 1:
        raise UserError(f"Unknown task '{name}'. simple_spread with 1 to 999 agents looks like spread-3.")
    return SpreadTask(name, int(match[1] or 3))


FAMILY = Family(find, "spread-3")
