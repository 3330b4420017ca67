"""Load a checkpoint and act, without DI-engine."""

import os
from collections.abc import Callable, Hashable, Mapping
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.agent.acting import Acting, AnyPlanner
from lzero_marl.agent.actor import Actor, Decision
from lzero_marl.agent.explaining import check_explainable
from lzero_marl.agent.loading import given_tasks, load_planner
from lzero_marl.agent.simulating.actor import SimulatingActor
from lzero_marl.agent.simulating.lent import LentEnvironments
from lzero_marl.agent.task_vectors import vectors_to_follow
from lzero_marl.config.files import merged
from lzero_marl.errors import UserError
from lzero_marl.tasks import Seen, Task, TaskSet
from lzero_marl.tasks.adapters.opening import described_task
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils import user_code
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
    decision: Decision


class Agent:
    """A trained team, or any part of one. Unless its search is coordinated, each member plans from its own view."""

    def __init__(self, planner: AnyPlanner, task: Task, reward: Mapping[str, float] | None = None) -> None:
        vectors = vectors_to_follow(planner, task, reward_weights(planner.model.spec, task, reward))
        kind = SimulatingActor if planner.config.search.simulator_steps else Actor
        self._task, self._actor, self._rng = task, kind(planner, task, reward, vectors), np.random.default_rng()
        self._lent = LentEnvironments(task)
        self._seats: dict[int, dict[Hashable, int]] = {}  # by environment, each agent's place in the actor's arrays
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
        planner, config = load_planner(run, merged(settings or {}, {k: v for k, v in chosen.items() if v is not None}))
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
        self._actor.reset(slice(None) if env is None else np.array([env]))
        self._seats = {place: seats for place, seats in self._seats.items() if env not in (None, place)}
        self._last = None
        if seed is not None:
            self._rng = stream("acting", seed)

    def act(self, observations: Any, masks: Any = None, *, env: Any = None) -> Any:
        """Actions for what the native environment returned, as its `step` takes them.

        `masks`, laid out like the observations, say which actions are allowed, in place of what the observations imply.
        For a list of several environments' observations, and of their masks, it gives a list, from one search.
        With `policy.search.model=simulator`, it plans in copies of `env`, or of each in a list.
        """
        views, is_batch = self._views(observations, masks)
        seats = [self._seated(place, view.agents) for place, view in enumerate(views)]
        seen = self._seen(views, seats)
        if isinstance(self._actor, SimulatingActor):
            self._actor.env = self._lent.opened(env if is_batch or env is None else [env], seen)
        elif env is not None and self._actor.planner.config.search.model == "learned":
            raise UserError("To plan in env=, load the run with settings={'policy.search.model': 'simulator'}.")
        decision = self._actor.act(np.arange(len(views)), seen, self._rng)
        self._last = Decided(views, is_batch, decision)
        answers: list[Any] = [
            self._task.answer(view.given, view.agents, actions[own].tolist()) if view.agents else {}
            for view, own, actions in zip(views, seats, decision.columns.actions, strict=True)
        ]
        return answers if is_batch else answers[0]

    def explain(self) -> Any:
        """The search behind the last `act`, by agent; after a batch, a list of such.

        Each has `action`, its name; `plan`, the names along the most visited line from it; `value`; `features`, that
        value split by reward feature; and `actions`: for each legal one by name, its `prior`, `visits`, `policy` and,
        if it was tried, `value` and `features`.
        """
        check_explainable(self._actor.planner)
        if self._last is None:
            raise UserError("There is no decision to explain yet. Call act first.")
        views, is_batch, decision = self._last
        reasons = [
            {agent: self._actor.explain(decision, env, self._seats[env][agent]) for agent in view.agents}
            for env, view in enumerate(views)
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
            return View(observations, [], np.empty((0, self._task.observation_size)), None)
        agents, flat = self._task.read(observations, masks)
        return View(observations, agents, flat, None if masks is None else self._task.read_masks(masks, agents))

    def _seen(self, views: list[View], seats: list[list[int]]) -> Seen:
        """Whole teams, in which an agent that was not given is out of play."""
        size = max(self._task.num_agents, 1 + max(max(own, default=0) for own in seats))
        obs = np.zeros((len(views), size, self._task.observation_size), np.float32)
        given = np.zeros((len(views), size), bool)
        for env, (view, own) in enumerate(zip(views, seats, strict=True)):
            obs[env, own], given[env, own] = view.flat, True
        seen = self._task.look(obs)
        legal = seen.legal.copy()
        for env, (view, own) in enumerate(zip(views, seats, strict=True)):
            if view.legal is not None:
                legal[env, own] = view.legal
        return seen._replace(legal=legal, in_play=given, acting=given & seen.acting)

    def _seated(self, env: int, agents: list[Hashable]) -> list[int]:
        """Each agent's number in the task. One with a name that the task does not know takes the first free one."""
        seats = self._seats.setdefault(env, {})
        numbers = {agent: self._number_of(agent) for agent in agents if agent not in seats}
        for agent in sorted(numbers, key=lambda agent: numbers[agent] is None):
            taken, number = set(seats.values()), numbers[agent]
            seats[agent] = next(n for n in count() if n not in taken) if number is None or number in taken else number
        return [seats[agent] for agent in agents]

    def _number_of(self, agent: Hashable) -> int | None:
        number, names = self._task.agent_number(agent), self._task.agent_names
        if number is None and self._actor.planner.model.spec.kinds:
            raise UserError(f"With unshared weights, {agent!r} must be one of the agents {', '.join(names)}.")
        return number
