"""What was understood of a task, in words, so that the user can see a wrong guess."""

import math
from collections.abc import Callable, Sequence

from lzero_marl.tasks.adapters.action_spaces import simple_spaces
from lzero_marl.tasks.adapters.spaces import Layout, shrunk_shape
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import Task

LIBRARIES = {
    "parallel": "PettingZoo's ParallelEnv",
    "turns": "PettingZoo's AECEnv, in which a step is one agent's move",
    "single": "Gymnasium",
    "tuple": "Gymnasium, with a tuple of agents",
    "ding": "DI-engine",
    "ding_team": "DI-engine, with a row for each agent",
    "jaxmarl": "JaxMARL",
    "jaxmarl_in_order": "JaxMARL, with its agents in order",
}
SOURCES_OF_MASKS = {
    "": "none found, so every action is legal",
    "observation": "from action_mask in the observation",
    "info": "from action_mask in the info",
}
MOST_NAMED = 6  # of a list


def understanding(task: Task) -> dict[str, str]:
    """A sentence for each topic."""
    if not isinstance(task, OwnTask):
        return {
            "agents": _agents(task),
            "observations": f"{task.num_entities} rows of {task.entity_size} numbers",
            "actions": _listed(task.all_action_names),
            "rewards": f"the team's, with the features {_listed(task.features)}",
        }
    layout, pixels = task.layout, task.image_pixels
    rows = f"{task.num_entities} rows of {task.entity_size} numbers, from env.entities"
    return {
        "library": LIBRARIES[layout["api"]],
        "agents": _agents(task),
        "observations": rows if layout["entities"] else _each(task, lambda own: _seen(own["observation"], pixels)),
        "actions": _each(task, lambda own: _listed([_played(space) for space in simple_spaces(own["action"])])),
        "masks": SOURCES_OF_MASKS.get(layout["masks"], f"from {layout['masks']}()"),
        "rewards": _rewards(task),
        "seed": "a seed repeats" if layout["repeats"] else "a seed does not repeat, so neither will a run",
        "copies": f"only one is played, since {task.sole}" if task.sole else "independent",
    }


def as_lines(topics: dict[str, str]) -> str:
    width = max(map(len, topics)) + 1
    return "\n".join(f"  {topic + ':':<{width}} {text}" for topic, text in topics.items())


def _agents(task: Task) -> str:
    names = task.agent_names
    if len(names) == 1:
        return "1"
    if len(task.teams) == 1:
        return f"{len(names)} in one team ({_listed(names)})"
    teams = [f"{team} ({_listed([names[n] for n in members])})" for team, members in task.teams.items()]
    return f"{len(names)} in {len(teams)} rival teams: {_listed(names if len(teams) == len(names) else teams)}"


def _each(task: OwnTask, describe: Callable[[Layout], str]) -> str:
    """Agents who are alike are described once."""
    alike: dict[str, list[str]] = {}
    for name, own in task.agents.items():
        alike.setdefault(describe(own), []).append(name)
    if len(alike) == 1:
        return next(iter(alike))
    return _listed([f"{text} for {_listed(names)}" for text, names in alike.items()], "; ")


def _seen(layout: Layout, pixels: int) -> str:
    if layout["kind"] == "parts":
        return "{" + _listed([f"{key}: {_seen(part, pixels)}" for key, part in layout["parts"]]) + "}"
    if layout["kind"] == "choices":
        return _choices(layout["sizes"])
    shape = layout["shape"]
    if layout["kind"] == "image":
        return f"a picture of {_by(shape)}, read at {_by(shrunk_shape(shape, pixels))}"
    if len(shape) > 1:
        return f"a table of {_by(shape)} numbers, and no picture"
    return "1 number" if math.prod(shape) == 1 else f"{shape[0]} numbers"


def _played(space: Layout) -> str:
    sizes = space["sizes"]
    if space["kind"] == "choices":
        return _choices(sizes)
    axes = "an axis" if len(sizes) == 1 else f"{len(sizes)} axes"
    if space["kind"] == "whole_numbers":
        last = max(first + size - 1 for first, size in zip(space["start"], sizes, strict=True))
        return f"{axes} with every whole number from {min(space['start'])} to {last}"
    return f"{axes} from {min(space['low']):g} to {max(space['high']):g}, in {sizes[0]} values"


def _choices(sizes: list[int]) -> str:
    return (
        f"a choice of {sizes[0]}" if len(sizes) == 1 else f"{len(sizes)} choices, of {_listed(list(map(str, sizes)))}"
    )


def _rewards(task: OwnTask) -> str:
    if task.num_agents == len(task.teams):
        counted = "its own" if task.num_agents == 1 else "each agent learns its own"
    elif task.common_reward:
        counted = "a team has one common reward, which counts once"
    elif task.opposed:
        counted = f"those of {' and '.join(task.opposed)} look opposed, so training needs env.teams or env.rewards"
    else:
        counted = "a team learns the sum of its agents' rewards"
    return counted + (f", with the features {_listed(task.features)}" if len(task.features) > 1 else "")


def _by(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _listed(items: Sequence[str], between: str = ", ") -> str:
    more = len(items) - MOST_NAMED
    return between.join(items[:MOST_NAMED]) + f" and {more} more" if more > 1 else between.join(items)
