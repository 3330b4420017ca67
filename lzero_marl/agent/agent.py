"""Load a checkpoint and act, without DI-engine."""

import os
from collections.abc import Callable, Hashable, Mapping
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.agent.acting import Acting, Actor, decide
from lzero_marl.agent.context import recalled_after, with_context
from lzero_marl.agent.explaining import check_explainable, explain
from lzero_marl.agent.loading import given_tasks, load_actor
from lzero_marl.agent.task_vectors import best_vectors, vectors_to_follow
from lzero_marl.config.files import merged
from lzero_marl.errors import UserError
from lzero_marl.tasks import Observation, Task, TaskSet
from lzero_marl.tasks.adapters.opening import described_task
from lzero_marl.tasks.batching import observe, remember
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import NO_ACTION
from lzero_marl.utils.seeds import stream


class View(NamedTuple):
    """One environment's observations, as they were given and as the task has read them."""

    given: Any
    agents: list[Hashable]
    flat: np.ndarray  # [n, O]
    legal: np.ndarray | None  # [n, A], if masks were given that `flat` does not hold


class Decided(NamedTuple):
    views: list[View]
    is_batch: bool
    result: Any  # of the search, with a row for each agent of each view
    legal: Any


class Recollection(NamedTuple):
    """What one agent keeps from step to step."""

    frames: np.ndarray | None = None  # [frames, O]
    recalled: np.ndarray | float = 0.0  # [H], with a recurrent memory
    action: int = NO_ACTION


class Agent:
    """A trained team, or any part of one. Unless its search is coordinated, each member plans from its own view."""

    def __init__(self, planner: Actor, task: Task, reward: Mapping[str, float] | None = None) -> None:
        self._planner, self._task = planner, task
        self._w = reward_weights(planner.model.spec, task, reward)
        self._vectors = vectors_to_follow(planner, task, self._w)
        self._rng = np.random.default_rng()
        self._memories: dict[tuple[int, Hashable], Recollection] = {}  # by environment and agent
        self._last: Decided | None = None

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
        if task is not None and name not in layouts:
            (name,) = given_tasks(run, config, [name])
        if name in layouts and not user_code.is_object(task):
            return cls(planner, described_task(name, layouts[name], config.env), reward)
        return cls(planner, TaskSet(with_tasks(config, [name]).env)[name], reward)

    def reset(self, seed: int | None = None, *, env: int | None = None) -> None:
        """Call at the start of each episode. A seed makes the actions that follow repeatable.

        With `env`, only the environment at that place in a batch starts anew.
        """
        self._memories = {key: memory for key, memory in self._memories.items() if env not in (None, key[0])}
        self._last = None
        if seed is not None:
            self._rng = stream("acting", seed)

    def act(self, observations: Any, masks: Any = None) -> Any:
        """Actions for what the native environment returned, as its `step` takes them.

        `masks`, laid out like the observations, say which actions are allowed, in place of what the observations imply.
        For a list of several environments' observations, and of their masks, it gives a list, from one search.
        """
        views, is_batch = self._views(observations, masks)
        if not any(view.agents for view in views):
            self._last = Decided(views, is_batch, None, None)
            return [{} for _ in views] if is_batch else {}
        (seen, memories), sizes = self._seen(views), [len(view.agents) for view in views if view.agents]
        z = best_vectors(self._planner, seen, sizes, self._vectors, self._w).repeat(sizes, 0)
        result = decide(self._planner, seen, z, np.tile(self._w, (len(z), 1)), self._rng, evaluating=True, sizes=sizes)
        for (key, memory), action in zip(memories.items(), result.action.tolist(), strict=True):
            self._memories[key] = memory._replace(action=action)
        self._last, actions = Decided(views, is_batch, result, seen.legal), iter(result.action.tolist())
        answers: list[Any] = [
            self._task.answer(view.given, view.agents, list(islice(actions, len(view.agents)))) if view.agents else {}
            for view in views
        ]
        return answers if is_batch else answers[0]

    def explain(self) -> Any:
        """The search behind the last `act`, by agent; after a batch, a list of such.

        Each has `action`, its name; `plan`, the names along the most visited line from it; `value`; `features`, that
        value split by reward feature; and `actions`: for each legal one by name, its `prior`, `visits`, `policy` and,
        if it was tried, `value` and `features`.
        """
        check_explainable(self._planner)
        if self._last is None:
            raise UserError("There is no decision to explain yet. Call act first.")
        (views, is_batch, result, legal), rows = self._last, count()
        reasons = [
            {agent: explain(self._planner, self._task, result, legal, self._w, next(rows)) for agent in view.agents}
            for view in views
        ]
        return reasons if is_batch else reasons[0]

    def _views(self, observations: Any, masks: Any) -> tuple[list[View], bool]:
        """A list is a batch if it is not one environment's and its first item is. A tuple, as from `reset`, is not."""
        try:
            return [self._view(observations, masks)], False
        except UserError:
            is_list = isinstance(observations, list) or getattr(observations, "ndim", 0) > 0
            if not is_list or not len(observations) or not self._is_readable(observations[0], masks):
                raise
        each = [None] * len(observations) if masks is None else masks
        if isinstance(each, Mapping) or len(each) != len(observations):
            raise UserError(f"For {len(observations)} environments, masks must be a list with an item for each.")
        return [self._view(*pair) for pair in zip(observations, each, strict=True)], True

    def _is_readable(self, observations: Any, masks: Any) -> bool:
        try:
            self._view(observations, masks[0] if isinstance(masks, list | tuple | np.ndarray) and len(masks) else None)
        except UserError:
            return isinstance(observations, Mapping)  # whose own error says more
        return True

    def _view(self, observations: Any, masks: Any) -> View:
        if isinstance(observations, Mapping) and not observations:
            return View(observations, [], np.empty(0), None)
        agents, flat = self._task.read(observations, masks)
        return View(observations, agents, flat, None if masks is None else self._task.read_masks(masks, agents))

    def _seen(self, views: list[View]) -> tuple[Observation, dict[tuple[int, Hashable], Recollection]]:
        """What the model takes, and each agent's memories with these views added."""
        model, flat = self._planner.model, np.concatenate([view.flat for view in views if view.agents])
        keys = [(env, agent) for env, view in enumerate(views) for agent in view.agents]
        before = [self._memories.get(key, Recollection()) for key in keys]
        frames = [remember(own.frames, row, model.spec.frames) for own, row in zip(before, flat, strict=True)]
        seen, first = observe(self._task, np.stack(frames)), 0
        legal = seen.legal.copy()
        for view in views:
            if view.legal is not None:
                legal[first : first + len(view.agents)] = view.legal
            first += len(view.agents)
        recalled = np.zeros((len(keys), model.recurrent_size), np.float32)
        if model.recurrent_size:
            for row, own in zip(recalled, before, strict=True):
                row[:] = own.recalled
            previous = np.array([own.action for own in before])
            recalled = recalled_after(model, recalled, seen, previous, self._task.alive(flat))
        kinds = np.array([self._kind_of(agent) for _, agent in keys]) if model.spec.kinds else None
        entities = with_context(seen.entities, recalled if model.recurrent_size else None, kinds)
        return Observation(entities, seen.present, legal), dict(
            zip(keys, map(Recollection, frames, recalled), strict=True)
        )

    def _kind_of(self, agent: Hashable) -> int:
        """A zoo task numbers its agents, and its environment's own names end in those numbers."""
        names = self._task.agent_names
        name = str(agent) if str(agent) in names else str(agent).rpartition("_")[2]
        if name not in names:
            raise UserError(f"With unshared weights, {agent!r} must be one of the agents {', '.join(names)}.")
        return self._planner.model.spec.kinds.index(self._task.kinds[names.index(name)])
