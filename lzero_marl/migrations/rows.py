"""The rows that formats 1 and 2 made of the observations in the user's own environment."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.tasks import Task
from lzero_marl.tasks.adapters.rows import NUMBER_BASE, number_columns
from lzero_marl.tasks.adapters.spaces import width
from lzero_marl.tasks.adapters.task import OwnTask

FORMER_BINS, FORMER_PIXELS = 11, 256


def log_columns(task: OwnTask) -> list[int]:
    """Those of an entity row that held sign(x) * log(1 + |x|), unless the model standardised them."""
    plain = [(first, space) for first, space in task.spaces if space["kind"] != "choices" and not space["top"]]
    return [first + column for first, space in plain for column in range(width(space, task.image_pixels))]


def expanded(rows: np.ndarray, columns: Any) -> np.ndarray:
    """With the numbers that those columns were the logarithms of."""
    rows = rows.copy()
    rows[..., columns] = np.sign(rows[..., columns]) * np.expm1(np.abs(rows[..., columns]))
    return rows


def migrate_rows(obs: Any, provenance: Mapping[str, Any] | None, task: Task) -> Any:
    """The observations [R, N, O] of a dataset. Only those of format 2 say whether they were standardised."""
    if not isinstance(task, OwnTask) or not task.spaces or not provenance or obs.shape[1] != task.num_agents:
        return obs
    first, numbers = 1 + task.num_actions, np.zeros((task.num_agents, task.spaces[0][0]), np.float32)
    if task.num_agents > NUMBER_BASE:  # whose numbers were one-hot, as they still are for a model of that time
        np.put_along_axis(numbers, number_columns(task.num_agents, task.number_base), 1, 1)
        observed = task.entity_size - numbers.shape[1]
        obs = np.concatenate([obs[..., :first], obs[..., :1] * numbers, obs[..., -observed:]], 2)
    if provenance.get("env.standardise") is False and obs.shape[2] == task.observation_size:
        return expanded(obs, first + np.array(log_columns(task), int))
    return obs


def counts_each_copy(provenance: Mapping[str, Any], task: Task | None) -> bool:
    """Whether a dataset's reward is a common one, summed over the agents who were handed it, as it used to be."""
    if not isinstance(task, OwnTask) or (provenance.get("env.rewards"), task.counting) != ("sum", "shared"):
        return False
    return len(set(task.layout.get("payment", {}).get("groups", ()))) == 1


def reading_of(provenance: Mapping[str, Any], task: OwnTask) -> dict[str, Any]:
    """The keys under which the task has the rows and the actions of a dataset of ours."""
    if "env.action_bins" in provenance:
        return {name: provenance[name] for name in ("env.action_bins", "env.image_pixels")}
    layout = json.loads(json.dumps(task.layout), object_hook=_as_format_2_read) | {"origins": []}
    former = {"env.action_bins": FORMER_BINS, "env.image_pixels": FORMER_PIXELS}
    reading = {name: former[name] for name, value in task.reading.items() if value}
    differs = layout["agents"] != task.layout["agents"] or task.layout.get("origins")
    return reading | ({"env.layouts": [json.dumps(layout)]} if differs else {})


def _as_format_2_read(space: dict[str, Any]) -> dict[str, Any]:
    """Only bytes in two or three axes were a picture."""
    if space.get("kind") == "image" and (space["top"] is None or len(space["shape"]) == 4):
        return {"kind": "numbers", "shape": space["shape"], "top": None}
    return space
