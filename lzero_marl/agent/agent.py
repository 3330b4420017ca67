"""Load a checkpoint and act, without DI-engine."""

import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from lzero_marl.agent.acting import Acting, Actor, decide
from lzero_marl.agent.explaining import check_explainable, explain
from lzero_marl.agent.loading import choose_task_vector, load_actor
from lzero_marl.config.files import merged
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task, TaskSet
from lzero_marl.tasks.adapters.opening import described_task
from lzero_marl.tasks.batching import observe, remember
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code
from lzero_marl.utils.seeds import stream


class Agent:
    """A trained team, or any part of one. Unless its search is coordinated, each member plans from its own view."""

    def __init__(self, planner: Actor, task: Task, reward: Mapping[str, float] | None = None) -> None:
        self._planner, self._task = planner, task
        self._w = reward_weights(planner.model.spec, task, reward)
        self._z = choose_task_vector(planner, task, self._w)
        self._rng = np.random.default_rng()
        self._memories: dict[Hashable, np.ndarray] = {}
        self._last: tuple[list[Hashable], Any, Any] | None = None  # agents, their search and their legal actions

    @classmethod
    def load(
        cls,
        run: str | os.PathLike[str],
        task: TaskName | None = None,
        reward: Mapping[str, float] | None = None,
        *,
        simulations: int | None = None,
        encoder: Callable[..., Any] | str | None = None,
        entities: Callable[..., Any] | str | None = None,
        algorithm: Acting | str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> "Agent":
        """Opens a run folder, `FOLDER@latest`, `FOLDER@ITERATION` or a checkpoint file, to play `task`.

        `reward` weighs the task's features anew, and `settings` changes config keys such as "policy.eval.temperature".
        A run that was trained with your own `encoder`, `entities` or `algorithm` must be given them again.
        """
        chosen = {
            "policy.search.num_simulations": simulations,
            "policy.model.encoder": encoder,
            "env.entities": entities,
            "policy.algorithm": algorithm,
        }
        planner, config = load_actor(run, merged(settings or {}, {k: v for k, v in chosen.items() if v is not None}))
        if task is None and len(set(config.env.tasks)) > 1:
            raise UserError(f"Say which task to play, with task=. This run trained on {', '.join(config.env.tasks)}.")
        name = config.env.tasks[0] if task is None else user_code.admit(task)
        layouts = planner.model.spec.layouts
        if name in layouts and not user_code.is_object(task):
            return cls(planner, described_task(str(name), layouts[name], config.env), reward)
        return cls(planner, TaskSet(with_tasks(config, [name]).env)[name], reward)

    def reset(self, seed: int | None = None) -> None:
        """Call at the start of each episode. A seed makes the actions that follow repeatable."""
        self._memories.clear()
        self._last = None
        if seed is not None:
            self._rng = stream("acting", seed)

    def act(self, observations: Any, masks: Any = None) -> Any:
        """Actions for what the native environment returned, as its `step` takes them.

        `masks`, laid out like the observations, say which actions are allowed, in place of what the observations imply.
        """
        if isinstance(observations, Mapping) and not observations:
            self._last = [], None, None
            return {}
        task, frames = self._task, self._planner.model.spec.frames
        agents, flat = task.read(observations, masks)
        memories = [remember(self._memories.get(agent), row, frames) for agent, row in zip(agents, flat, strict=True)]
        seen = observe(task, np.stack(memories))
        if masks is not None and (legal := task.read_masks(masks, agents)) is not None:
            seen = seen._replace(legal=legal)
        self._memories.update(zip(agents, memories, strict=True))
        z, w = (np.tile(vector, (len(flat), 1)) for vector in (self._z, self._w))
        result = decide(self._planner, seen, z, w, self._rng, evaluating=True)
        self._last = agents, result, seen.legal
        return task.answer(observations, agents, result.action.tolist())

    def explain(self) -> dict[Hashable, dict[str, Any]]:
        """The search behind the last `act`, by agent.

        Each has `action`, its name; `plan`, the names along the most visited line from it; `value`; `features`, that
        value split by reward feature; and `actions`: for each legal one by name, its `prior`, `visits`, `policy` and,
        if it was tried, `value` and `features`.
        """
        check_explainable(self._planner)
        if self._last is None:
            raise UserError("There is no decision to explain yet. Call act first.")
        agents, result, legal = self._last
        return {agent: explain(self._planner, self._task, result, legal, self._w, i) for i, agent in enumerate(agents)}
