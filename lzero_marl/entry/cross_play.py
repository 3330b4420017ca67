"""How the seeds of a method play in one team, though they never trained together."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from lzero_marl.agent.loading import given_tasks, load_config_of
from lzero_marl.entry.evaluation import eval_policy
from lzero_marl.errors import UserError
from lzero_marl.report.findings import CrossPlay
from lzero_marl.report.gathering import Method
from lzero_marl.report.reading import Run
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.fitting import with_tasks

EPISODES = 100  # for each pair of seeds, all from the same starting states


def cross_play_tables(methods: Sequence[Method], given: Sequence[Any], spellings: dict[str, str]) -> list[CrossPlay]:
    """On the `given` tasks, or else on all that several seeds of a method trained on."""
    tables = [table for method in methods for table in _tables_of(method, given, spellings)]
    if not tables:
        raise UserError("Cross-play needs two or more seeds of a method, trained on one task with a team of several.")
    return tables


def _tables_of(method: Method, given: Sequence[Any], spellings: dict[str, str]) -> Iterator[CrossPlay]:
    for (role, label), cell in method.cells().items():
        runs = sorted((run for run in cell if not run.player), key=lambda run: int(run.seed))
        if role != "trained" or len(runs) < 2:
            continue
        config = load_config_of(runs[0].folder, {})
        names = given_tasks(runs[0].folder, config, given) if given else config.env.tasks
        for name in (name for name in names if spellings.get(name, name) == label):
            task = TaskSet(with_tasks(config, [name]).env)[name]
            if task.num_agents > 1 and len(task.teams) == 1 and not config.env.partners:
                partnered = task.agent_names[task.num_agents // 2 :]
                returns = [_return(first, second, name, partnered) for first, second in product(runs, repeat=2)]
                seeds = [run.seed for run in runs]
                yield CrossPlay(method, label, seeds, partnered, np.reshape(returns, (len(runs), -1)))


def _return(first: Run, second: Run, task: str, partnered: list[str]) -> float:
    partners = dict.fromkeys(partnered, second.folder)
    (scores,) = eval_policy(first.folder, tasks=[task], episodes=EPISODES, partners=partners)["tasks"].values()
    return scores["return_mean"]
