"""How tasks and rewards map onto a model's inputs."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lzero_marl.config import Config, NewReward
from lzero_marl.errors import UserError
from lzero_marl.tasks import Task
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.base import feature_weights
from lzero_marl.tasks.spec import Spec
from lzero_marl.tasks.task_set import TaskSet

Features = Callable[[Spec, Config, TaskSet, Spec | None], Spec]


def given_features(spec: Spec, config: Config, tasks: TaskSet, source: Spec | None) -> Spec:
    """The features that the source has learned, or else the environment's own."""
    if source and source.learned and config.policy.successor_features:
        known = {task.name: reward_weights(source, task, None).tolist() for task in tasks.trained}
        vectors, weights = _with_rehearsed(list(known.values()), config, source), source.task_weights | known
        spec = replace(spec, feature_kind=source.feature_kind, task_encoder=source.task_encoder)
        return replace(spec, features=source.features, learned=True, task_vectors=vectors, task_weights=weights)
    if not spec.features:
        return spec
    spec = replace(spec, task_weights=source.task_weights if source else {})
    own = [reward_weights(spec, task, None).tolist() for task in tasks.trained]
    # Data follows its own reward. So does a task whose reward is not its environment's.
    rewritten = any(task.reward_suffix or task.name in spec.task_weights for task in tasks.trained)
    if config.from_data or (config.policy.task_vectors is None and rewritten):
        by_task = {task.name: w for task, w in zip(tasks.trained, own, strict=True)}
        vectors = _with_rehearsed(own, config, source)
        return replace(spec, task_vectors=vectors, task_weights=spec.task_weights | by_task)
    return spec


def _with_rehearsed(vectors: list[list[float]], config: Config, source: Spec | None) -> list[list[float]]:
    """Rehearsal goes on training the source's z, so the old tasks must still be able to follow them."""
    if source is None or config.stage != "online" or not config.online.rehearsal_weight:
        return vectors
    return vectors + [z for z in source.task_vectors if z not in vectors and len(z) == len(vectors[0])]


def spec_for(config: Config, tasks: TaskSet, source: Spec | None = None, features: Features = given_features) -> Spec:
    """The spec of a run's model, which may start from another's. Checks every task and reward that the config names."""
    policy, trained, unseen = config.policy, tasks.trained, tasks.unseen
    _check_support(config, trained)
    first = trained[0]
    spec = Spec(
        family=first.family,
        entity_size=first.entity_size + (config.env.frames > 1),
        plain_actions=len(first.action_names),
        targeted_actions=any(task.targeted_actions for task in trained),
        frames=config.env.frames,
        features=list(first.features) if policy.successor_features else [],
        task_vectors=_task_vectors(first, policy.task_vectors) if policy.successor_features else [[1.0]],
        action_parts=first.action_parts,
        continuous=first.continuous,
        layouts=layouts_of(trained),
        pictures=first.pictures,
        greedy=all(task.num_agents == 1 for task in trained),
        kinds=[] if policy.model.shared else _kinds(trained, source),
        state_size=_state_size(trained) if config.env.global_state else 0,
    )
    spec = replace(spec, **source.reading, greedy=source.greedy) if source else spec
    spec = features(spec, config, tasks, source)
    for task in trained + unseen:
        check_fit(spec, task)
    for row in new_rewards(tasks, spec):
        reward_weights(spec, tasks[row.task], row.reward)
    return spec


def _kinds(tasks: Sequence[Task], source: Spec | None) -> list[str]:
    """A source's networks keep their places."""
    return source.kinds if source and source.kinds else list(dict.fromkeys(k for task in tasks for k in task.kinds))


def _state_size(tasks: Sequence[Task]) -> int:
    for task in tasks:
        if not task.state_size:
            raise UserError(f"env.global_state is true, but {task.name} has no global state.")
        if task.state_size != tasks[0].state_size:
            raise UserError(f"env.global_state needs states of one size, and {tasks[0].name} and {task.name} differ.")
    return tasks[0].state_size


def kind_numbers(spec: Spec, task: Task) -> np.ndarray:
    """[N]: whose networks each agent has."""
    return np.array([spec.kinds.index(kind) for kind in task.kinds], np.int32)


def layouts_of(tasks: Sequence[Task]) -> dict[str, str]:
    return {task.name: json.dumps(task.layout) for task in tasks if isinstance(task, OwnTask)}


def with_tasks(config: Config, names: Sequence[str]) -> Config:
    """A saved config for playing only these tasks, so that it needs neither the engines nor the code of the rest."""
    return replace(config, env=replace(config.env, tasks=list(names), eval_tasks=[], judged_tasks=[]))


def _check_support(config: Config, tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.action_parts > 1 and not config.policy.draws_actions:
            raise UserError(
                f"The actions of {task.name} are continuous or have several parts, which {config.policy.type} does "
                "not support. Set policy.type=ma_sampled_efficientzero, or sf_sampled_efficientzero."
            )
        if config.policy.search.coordinated and (len(task.teams) > 1 or config.env.rewards == "own"):
            raise UserError(f"policy.search.coordinated is for one team, and the agents of {task.name} may be rivals.")
        if set(config.stages) - {"online", "zero_shot"}:
            check_one_team(task)
        env = config.env
        if not isinstance(task, OwnTask) and (
            env.entities or env.features or env.teams or env.rewards not in (None, "sum")
        ):
            raise UserError(
                f"env.entities, env.features, env.teams and env.rewards are for your own environment, and {task.name} "
                "has its own."
            )


def check_one_team(task: Task) -> None:
    if isinstance(task, OwnTask) and len(task.teams) > 1:
        raise UserError(f"A dataset holds one team's reward, and {task.name} has rivals: {', '.join(task.teams)}.")


def new_rewards(tasks: TaskSet, spec: Spec) -> list[NewReward]:
    """Those of `env.eval_rewards` that apply, so that choosing other tasks or a scalar policy needs no other change."""
    played = {task.world for task in tasks.trained + tasks.unseen}
    return [row for row in tasks.env.eval_rewards if tasks[row.task].world in played and spec.takes_rewards]


def features_to_learn(spec: Spec, config: Config, tasks: TaskSet, source: Spec | None) -> Spec:
    """Each different reward starts with its w high on one feature of its own, and low on the rest.

    Since phi is kept small, an event then uses that one feature. From equal w, rewards that never occur in the same
    data would share a feature, and no later w could tell them apart.
    """
    options, known = config.policy.features, source.task_weights if source and source.learned else {}
    rewards = list(dict.fromkeys(tuple(task.weights) for task in tasks.trained))
    weights = {}
    for task in tasks.trained:
        own = rewards.index(tuple(task.weights)) % options.count
        start = [options.w_high if i == own else options.w_low for i in range(options.count)]
        weights[task.name] = known.get(task.name, [*start, 0.0])
    names = [f"phi{i}" for i in range(options.count)] + ["residual"]
    spec = replace(spec, feature_kind=options.kind, task_encoder=options.task_encoder)
    return replace(spec, features=names, learned=True, task_vectors=list(weights.values()), task_weights=weights)


def training_pairs(spec: Spec, tasks: Sequence[Task]) -> list[tuple[Task, np.ndarray]]:
    """Which z is played on which task: a task with a w of its own follows that, and the others each trained z."""
    shared = [(task, z) for z in spec.task_vectors for task in tasks if task.name not in spec.task_weights]
    own = [(task, spec.task_weights[task.name]) for task in tasks if task.name in spec.task_weights]
    return [(task, np.array(z, np.float32)) for task, z in shared + own]


def _task_vectors(task: Task, given: list[dict[str, float]] | None) -> list[list[float]]:
    if given is None:
        named = len(task.features) - int(task.has_rest)
        alone = np.eye(len(task.features))[:named].tolist() if len(task.features) > 1 else []
        return [list(task.weights)] * max(len(alone), 1) + alone
    vectors = [feature_weights(task, reward).tolist() for reward in given]
    if not vectors or np.min(vectors) < 0:
        raise UserError("policy.task_vectors needs at least one vector, and no negative weight.")
    return vectors


def check_same_inputs(saved: Spec, wanted: Spec, owner: str) -> None:
    for name in ("family", "features", "feature_kind", "task_encoder", "frames", "continuous"):
        if getattr(saved, name) != getattr(wanted, name):
            raise UserError(
                f"{owner} has the {name} {getattr(saved, name)!r}, but this run needs {getattr(wanted, name)!r}."
            )


def check_fit(spec: Spec, task: Task) -> None:
    inputs = (task.family, task.entity_size + (spec.frames > 1), len(task.action_names), task.action_parts)
    wanted = (spec.family, spec.entity_size, spec.plain_actions, spec.action_parts)
    if inputs != wanted or (task.targeted_actions and not spec.targeted_actions):
        raise UserError(
            f"A model for these {spec.family} tasks cannot play {task.name}: its entities or actions differ."
        )
    if spec.kinds and (unknown := [kind for kind in task.kinds if kind not in spec.kinds]):
        raise UserError(
            f"With policy.model.shared=false there are weights only for the agents {', '.join(spec.kinds)}, and "
            f"{task.name} also has {unknown[0]}."
        )
    if spec.takes_rewards and list(task.features) != spec.features:
        raise UserError(
            f"{task.name} has the reward features ({', '.join(task.features)}), but this successor-feature model "
            f"predicts ({', '.join(spec.features)}). A scalar policy such as ma_muzero can mix such tasks."
        )


def reward_weights(spec: Spec, task: Task, reward: Mapping[str, float] | None) -> np.ndarray:
    """w [D] on the model's features, for a reward or else the task's own."""
    check_fit(spec, task)
    if reward is not None and not spec.takes_rewards:
        raise UserError(
            f"This model's features are learned, so they have no names. Fit a reward with `lzero-marl adapt --task "
            f"{task.world}@NAME=W`."
            if spec.learned
            else "This model predicts one scalar reward. A new reward needs an sf_ policy."
        )
    if reward is not None:
        return feature_weights(task, reward).astype(np.float32)
    if task.name in spec.task_weights:
        return np.array(spec.task_weights[task.name], np.float32)
    return np.array(task.weights if spec.takes_rewards else np.mean(spec.task_vectors, 0), np.float32)
