"""Which agents of a task are played by `env.partners`, and which are left to learn. Axes: N agents."""

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.base import Task


def partners_of(task: Task, options: EnvConfig) -> dict[int, list[str]]:
    """By an agent's number, the players of whom one takes its place."""
    found = {}
    for agent, players in options.partners.items():
        if (number := task.agent_number(agent)) is None:
            raise UserError(
                f"{task.name} has no agent '{agent}' for a partner to play. {suggest(agent, task.agent_names)}"
            )
        if number in found or not players:
            raise UserError(f"The agent '{agent}' needs one partner, or one list of them.")
        found[number] = [players] if isinstance(players, str) else players
    return found


def learners(task: Task, options: EnvConfig) -> np.ndarray:
    """[N] flags."""
    return ~np.isin(np.arange(task.num_agents), list(partners_of(task, options)))


def learning_teams(task: Task, options: EnvConfig) -> dict[str, list[int]]:
    """The agents who learn, by their team. Rivals who are all partners are just part of the environment."""
    learns = learners(task, options)
    teams = {team: [number for number in members if learns[number]] for team, members in task.teams.items()}
    if not learns.any():
        raise UserError(f"Every agent of {task.name} is played by a partner, so none is left.")
    return {team: members for team, members in teams.items() if members}
