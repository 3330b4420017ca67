"""Runs the user's PettingZoo `ParallelEnv` as a team of fixed size, some of whom may be out of play."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.spaces import mask_in
from lzero_marl.tasks.base import Simulator, Transition

FRAME_SIDE = 400  # pixels


class OwnSimulator(Simulator):
    """`row` makes an agent's observation and mask into `size` numbers, and `answer` makes choices into actions."""

    def __init__(
        self,
        name: str,
        env: Any,
        options: EnvConfig,
        size: int,
        row: Callable[..., np.ndarray],
        answer: Callable[..., Any],
    ) -> None:
        self.name, self.env, self.options = name, env, options
        self._size, self._row, self._answer = size, row, answer
        self._numbers = {agent: number for number, agent in enumerate(self.env.possible_agents)}

    def reset(self, seed: int) -> np.ndarray:
        self._steps = 0
        observations, infos = self.env.reset(seed=seed)
        return self._rows(observations, infos, list(self.env.agents))

    def step(self, actions: np.ndarray) -> Transition:
        acting, options = list(self.env.agents), self.options
        result = self.env.step(self._answer(acting, [actions[self._numbers[agent]] for agent in acting]))
        if len(result) != 5:
            raise UserError(f"step() of {self.name} must return five values, as PettingZoo's does since 1.22.")
        observations, rewards, terminations, truncations, infos = result
        self._steps += 1
        timed_out = [agent for agent in acting if truncations.get(agent) and not terminations.get(agent)]
        playing = [agent for agent in self.env.agents if not terminations.get(agent) and agent not in timed_out]
        own = np.array([np.asarray(rewards.get(agent, 0.0), np.float64).item() for agent in self._numbers])
        shared = options.rewards == "shared"
        team = own[[self._numbers[agent] for agent in acting]].mean() if shared else own.sum()
        terminated = not playing and not timed_out
        truncated = not terminated and (not playing or self._steps >= options.time_limit)
        rows = self._rows(observations, infos, playing or [agent for agent in timed_out if agent in observations])
        info = {"own_phi": own[:, None]} if options.rewards == "own" else {}
        return Transition(rows, np.array([team]), terminated, truncated, info)

    def render(self) -> np.ndarray | None:
        frame = self.env.render() if getattr(self.env, "render_mode", None) == "rgb_array" else None
        if frame is None:
            return None
        image = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
        image.thumbnail((FRAME_SIDE, FRAME_SIDE))
        return np.asarray(image)

    def close(self) -> None:
        self.env.close()

    def _rows(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any], agents: list[Any]) -> np.ndarray:
        rows = np.zeros((len(self._numbers), self._size), np.float32)
        for agent in agents:
            if agent not in self._numbers or agent not in observations:
                problem = "has no observation" if agent in self._numbers else "is not among its possible_agents"
                raise UserError(f"The agent {agent!r} of {self.name} is in play, but {problem}.")
            rows[self._numbers[agent]] = self._row(agent, observations[agent], mask_in(infos.get(agent)))
        return rows
