"""Plays the user's script. Axes: V environments, N agents, A actions, P parts of an action."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lzero_marl.agent.actor import Decision
from lzero_marl.buffer import Record
from lzero_marl.errors import UserError
from lzero_marl.tasks import Seen, VectorEnv
from lzero_marl.utils.actions import best_choices, join
from lzero_marl.utils.global_streams import GlobalStreams


class ScriptPlayer:
    """Asks it for each agent who acts. What it draws from the global generators follows from the command's seed."""

    def __init__(self, name: str, function: Callable[[Any, Any], Any], env: VectorEnv) -> None:
        self._name, self._function, self._env, self._streams = name, function, env, GlobalStreams()

    def reset(self, envs: np.ndarray) -> None:
        pass

    def view(self, envs: np.ndarray, seen: Seen) -> Record:
        return Record()

    def act(self, envs: np.ndarray, seen: Seen, rng: np.random.Generator) -> Decision:
        choices, exact = best_choices(seen.legal, self._env.task.action_parts), np.full(seen.acting.shape, None)
        views = self._env.native_views(envs)
        with self._streams.installed(int(rng.integers(2**31))):
            for place, number in np.argwhere(seen.acting).tolist():
                native = views[place]
                agent, observation = native[number] if native else (number, seen.obs[place, number].copy())
                action = self._asked(agent, observation, envs[place])
                if not (read := self._read(number, action, seen.legal[place, number])):
                    raise UserError(
                        f"{self._name} played {action!r:.80} {self._where(agent, envs[place])}, which is not a legal "
                        "action there."
                    )
                choices[place, number], exact[place, number] = read
        has_exact = any(action is not None for action in exact.flat)
        return Decision(Record(actions=join(choices, seen.legal.shape[2])), exact=exact if has_exact else None)

    def _asked(self, agent: Any, observation: Any, env: int) -> Any:
        try:
            return self._function(agent, observation)
        except Exception as error:
            raise UserError(f"{self._name} raised {type(error).__name__} {self._where(agent, env)}: {error}") from error

    def _read(self, number: int, action: Any, legal: np.ndarray) -> tuple[np.ndarray, Any] | None:
        """As `Task.read_action`, if the action is among the `legal` [A]."""
        try:
            choices, exact = self._env.task.read_action(number, action)
        except (TypeError, ValueError, LookupError):
            return None
        by_part = legal.reshape(len(choices), -1)
        is_chosen = choices[:, None] == np.arange(by_part.shape[1])
        return (choices, exact) if (is_chosen & by_part).any(1).all() else None

    def _where(self, agent: Any, env: int) -> str:
        taken, seed = self._env.steps[env], self._env.seeds[env]
        return f"for the agent {agent!r} at step {taken + 1} (t = {taken}) of the episode with the seed {seed}"
