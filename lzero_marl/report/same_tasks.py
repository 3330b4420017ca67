"""One name for each task of a report, however its runs spelt it, and two names for two tasks that were spelt alike."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lzero_marl.errors import UserError
from lzero_marl.report.reading import Run
from lzero_marl.tasks.registry import family_task
from lzero_marl.utils import user_code


def unify_names(runs: Sequence[Run]) -> dict[str, str]:
    """Renames the runs' tasks and functions. Returns the new name of each spelling that stood for only one."""
    spelt = [(run, name) for run in runs for name in dict.fromkeys([*run.tasks, *run.evaluations, *_code_in(run)])]
    worlds = {(run, user_code.split_reward(name)[0]) for run, name in spelt}
    identities = _identities(worlds)
    keys = {(run, name): _key(identities, run, name) for run, name in spelt}
    first = {key: name for (_, name), key in reversed(keys.items())}
    repeats = Counter(first.values())
    labels = {key: f"{name} ({key[0][:8]})" if repeats[name] > 1 else name for key, name in first.items()}
    for run in runs:
        _rename(run, {name: labels[key] for (owner, name), key in keys.items() if owner is run})
    meanings = {(name, labels[key]) for (_, name), key in keys.items()}
    uses = Counter(name for name, _ in meanings)
    return {name: label for name, label in meanings if uses[name] == 1}


def _key(identities: dict[tuple[Run, str], str], run: Run, name: str) -> tuple[str, str]:
    world, reward = user_code.split_reward(name)
    return identities[run, world], user_code.plain_reward(reward)


def _identities(worlds: set[tuple[Run, str]]) -> dict[tuple[Run, str], str]:
    """The digest, where a run has one. Any other goes by its plain spelling, unless that could mean several things."""
    plain = {name: _plain_spelling(name) for name in {name for _, name in worlds}}
    digests: dict[str, set[str]] = {spelling: set() for spelling in plain.values()}
    files: dict[str, set[str]] = {spelling: set() for spelling in plain.values()}
    for run, name in worlds:
        if name in run.digests:
            digests[plain[name]].add(run.digests[name])
        if user_code.file_in(name):
            files[plain[name]].add(os.path.normpath(name))

    def by_spelling(name: str) -> str:
        if len(files[plain[name]]) > 1:
            return os.path.normpath(name)
        return min(digests[plain[name]]) if len(digests[plain[name]]) == 1 else plain[name]

    return {(run, name): run.digests.get(name) or by_spelling(name) for run, name in worlds}


def _plain_spelling(name: str) -> str:
    if name.startswith("gym:"):
        return f"gym:{name.rpartition(':')[2]}"
    with suppress(UserError):
        if task := family_task(name):
            return task.world
    return user_code.as_module(name)


def _code_in(run: Run) -> list[str]:
    values = [run.config[key] for key in user_code.IDENTIFIED_KEYS]
    return [
        name for value in values for name in (value if isinstance(value, list) else [value]) if isinstance(name, str)
    ]


def _rename(run: Run, names: dict[str, str]) -> None:
    def renamed(value: Any) -> Any:
        if isinstance(value, list):
            return [renamed(item) for item in value]
        return names.get(value, value) if isinstance(value, str) else value

    run.config |= {key: renamed(run.config[key]) for key in user_code.IDENTIFIED_KEYS}
    run.evaluations = {names[task]: rows for task, rows in run.evaluations.items()}
    if run.held_out:
        run.held_out = replace(run.held_out, tasks={names[task]: own for task, own in run.held_out.tasks.items()})
