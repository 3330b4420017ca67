"""A search's result in the task's own words and the reward's own units."""

from typing import Any

import numpy as np

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.sampling import Sampled
from lzero_marl.errors import UserError
from lzero_marl.mcts import Result
from lzero_marl.tasks import Task


def check_explainable(planner: AnyPlanner) -> None:
    if not planner.config.plans:
        raise UserError(f"{planner.config.type} does not search, so there is no search to inspect.")


def explain(
    planner: AnyPlanner, task: Task, result: Result, row: int, legal: np.ndarray, w: np.ndarray
) -> dict[str, Any]:
    """The decision in one row of the latest search, as `Agent.explain` describes it. `legal` is [A] and w is [D]."""
    model = planner.model
    worth = dict(
        zip(model.spec.features or ["reward"], model.reward_weights(w[None])[0] * np.abs(w).max(), strict=True)
    )
    return described(task, result, row, legal, worth, most_visited_line(result, row), model.value_centre())


def described(
    task: Task, result: Any, row: int, legal: np.ndarray, worth: dict[str, float], line: Any, centre: Any = 0.0
) -> dict[str, Any]:
    """`worth` has the weight of each feature of psi, and `line` the choices of each action of the plan."""
    names, weights = task.all_action_names, np.array(list(worth.values()))

    def valued(psi: np.ndarray) -> dict[str, Any]:
        parts = (psi + centre) * weights + 0.0
        return {"value": float(parts.sum()), "features": dict(zip(worth, parts.tolist(), strict=True))}

    actions = {
        names[a]: {name: getattr(result, name)[row, a].item() for name in ("prior", "visits", "policy")}
        | (valued(result.action_psi[row, a]) if result.visits[row, a] else {"value": None, "features": None})
        for a in np.flatnonzero(legal)
    }
    width = len(legal) // task.action_parts
    plan = [", ".join(names[part * width + choice] for part, choice in enumerate(step)) for step in line]
    return {"action": plan[0], "plan": plan, **valued(result.psi[row]), "actions": actions}


def most_visited_line(result: Result, row: int) -> list[Any]:
    """The choices of the action played, then of the most visited action at each node below it."""
    root, first = (result.root[row], result.picked[row]) if isinstance(result, Sampled) else (row, result.action[row])
    child, visits, q = (result.tree[name][root] for name in ("child", "visits", "q"))
    line, node = [first], child[0, first]
    while node > 0 and visits[node].any():
        line.append(np.lexsort((q[node], visits[node]))[-1])
        node = child[node, line[-1]]
    return [result.choices[row, action] if isinstance(result, Sampled) else [action] for action in line]
