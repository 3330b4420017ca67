"""simple_spread in NumPy, with its reward split into distance and collisions.

From a seed and actions it plays the episode that mpe2's `simple_spread_v4` does, as the tests check, in a fraction of
the time. A place or a velocity is a complex number. Axes: N agents, and as many landmarks.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from lzero_marl.tasks import Simulator, Transition
from lzero_marl.utils.sandbox import Sandbox
from zoo.discs import OURS, THEIRS, Disc, draw_discs

THRUSTS = 5 * np.array([0, -1, 1, -1j, 1j])  # by action
TIME_STEP, DAMPING = 0.1, 0.25
AGENT_RADIUS, LANDMARK_RADIUS = 0.15, 0.05
STIFFNESS, SOFTNESS = 100.0, 1e-3  # of a contact: the force for each unit of overlap, and the width of its onset


class SpreadSimulator(Simulator):
    def __init__(self, label: str, agents: int, limit: int) -> None:
        self.label, self.limit, self._agents = label, limit, agents
        self._others = np.nonzero(~np.eye(agents, dtype=bool))[1].reshape(agents, agents - 1)

    def reset(self, seed: int) -> np.ndarray:
        places, landmarks = np.random.default_rng(seed).uniform(-1, 1, (2, 2 * self._agents)).view(complex)
        self._place(places, np.zeros_like(places), landmarks, 0)
        return self._observations()

    def step(self, actions: np.ndarray) -> Transition:
        overlaps = SOFTNESS * np.logaddexp(0, (2 * AGENT_RADIUS - self._gaps) / SOFTNESS)
        forces = THRUSTS[actions] - STIFFNESS * (self._to_others * (overlaps / self._gaps)).sum(1)
        velocities = self.velocities * (1 - DAMPING) + forces * TIME_STEP
        self._place(self.places + self.velocities * TIME_STEP, velocities, self.landmarks, self.steps + 1)
        uncovered, contacts = abs(self._to_landmarks).min(0).sum(), np.count_nonzero(self._gaps < 2 * AGENT_RADIUS)
        phi = np.array([-self._agents * uncovered / 2, -contacts / 2])  # each is half of an agent's reward
        info = {"blocked": min(contacts, self._agents)}
        return Transition(self._observations(), phi, False, self.steps >= self.limit, info)

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence[Simulator]:
        return [copy.copy(self) for _ in seeds]  # a step replaces what it changes, and draws nothing

    def adopt(self, env: Any) -> None:
        """Takes the state of mpe2's own environment."""
        game = env.unwrapped
        places = np.array([complex(*agent.state.p_pos) for agent in game.world.agents])
        velocities = np.array([complex(*agent.state.p_vel) for agent in game.world.agents])
        landmarks = np.array([complex(*landmark.state.p_pos) for landmark in game.world.landmarks])
        self._place(places, velocities, landmarks, game.steps)

    def training_state(self) -> np.ndarray:
        return self._observations().ravel()

    def render(self) -> np.ndarray:
        discs = [Disc(at.real, at.imag, AGENT_RADIUS, OURS, label=str(i)) for i, at in enumerate(self.places)]
        discs += [Disc(at.real, at.imag, LANDMARK_RADIUS, THEIRS) for at in self.landmarks]
        return draw_discs((-1.5, -1.5, 3), discs, f"{self.label}   step {self.steps}")

    def _place(self, places: np.ndarray, velocities: np.ndarray, landmarks: np.ndarray, steps: int) -> None:
        self.places, self.velocities, self.landmarks, self.steps = places, velocities, landmarks, steps
        self._to_landmarks, self._to_others = landmarks - places[:, None], places[self._others] - places[:, None]
        self._gaps = abs(self._to_others)

    def _observations(self) -> np.ndarray:
        N = self._agents
        rows = np.zeros((N, 3 * N), np.complex64)
        rows[:, 0], rows[:, 1] = self.velocities, self.places
        rows[:, 2 : N + 2], rows[:, N + 2 : 2 * N + 1] = self._to_landmarks, self._to_others
        return rows.view(np.float32)
