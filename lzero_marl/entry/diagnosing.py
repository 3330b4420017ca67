"""`diagnose`: whether a checkpoint's model is good enough to plan in."""

import os
from collections.abc import Mapping
from typing import Any

from lzero_marl.config.files import merged
from lzero_marl.errors import UserError, check_count
from lzero_marl.runs import find_checkpoint
from lzero_marl.runs.scores import cut_note
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.fitting import reward_weights, with_tasks
from lzero_marl.tasks.task_set import TaskName
from lzero_marl.utils.commands import command
from lzero_marl.utils.seeds import stream

LEAST_DEPTH = 6  # steps in the model whose errors are shown


@command
def diagnose(
    run: str | os.PathLike[str],
    *,
    task: TaskName | None = None,
    episodes: int = 32,
    positions: int = 24,
    rollouts: int = 8,
    seed: int = 0,
    simulations: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Plays `task`, by default the run's first, and holds the model's predictions against what happened.

    At `positions` of those steps, each action of one agent is followed by `rollouts` in the real environment.
    """
    for name, count, least in [("episodes", episodes, 1), ("positions", positions, 0), ("rollouts", rollouts, 1)]:
        check_count(name, count, least)
    path = find_checkpoint(run)

    from lzero_marl.agent.loading import given_tasks, load_planner
    from lzero_marl.agent.planner import Planner
    from lzero_marl.agent.task_vectors import choose_task_vector

    chosen = {"seed": seed} | ({} if simulations is None else {"policy.search.num_simulations": simulations})
    planner, config = load_planner(path, merged(settings or {}, chosen))
    if not isinstance(planner, Planner):
        raise UserError(f"{config.policy.type} has no model to diagnose. It takes a planning policy.")
    if config.policy.search.model == "simulator":
        raise UserError("diagnose looks at the learned model, so it takes no policy.search.model=simulator.")
    if config.env.partners:
        raise UserError("diagnose plays every agent with the one model, so it takes no run with env.partners.")
    config = with_tasks(config, config.env.tasks[:1] if task is None else given_tasks(path, config, [task]))
    if stand_in := TaskSet(config.env).trained[0].evaluated_as:
        config = with_tasks(config, [stand_in])
    tasks, spec = TaskSet(config.env), planner.model.spec
    (chosen_task,) = tasks.trained
    w = reward_weights(spec, chosen_task, None)
    z = choose_task_vector(planner, chosen_task, w)

    from lzero_marl.agent.actor import Actor
    from lzero_marl.play.diagnostics import blocked_share, model_errors, rankings
    from lzero_marl.play.episodes import cut_rate, evaluating, play

    with evaluating(config, tasks) as envs:
        env, actor = envs[chosen_task], Actor(planner, chosen_task, vectors=z[None])
        played = play(env, actor, episodes, "test", seed, whole=True)
        ranking = rankings(env, actor, played, positions, rollouts, stream("selection", seed))
    errors = model_errors(planner, chosen_task, played, z, w, max(2 * config.policy.learn.unroll_steps, LEAST_DEPTH))
    return {"task": chosen_task.name, **errors, "ranking": ranking, "blocked": blocked_share(played)} | cut_rate(played)


def diagnosis_text(found: Mapping[str, Any]) -> str:
    def shown(*values: float | None) -> str:
        return "".join("-".rjust(9) if value is None else f"{value:9.3g}" for value in values)

    ranking = found["ranking"]
    rows = {
        "Return: predicted, realised": shown(found["predicted_return"], found["realised_return"]),
        "  their correlation": shown(found["correlation"]),
        "Steps into the model": shown(*range(len(found["value_error"]))),
        "  value error": shown(*found["value_error"]),
        "  reward error": shown(*found["reward_error"]),
        "Actions in the right order (chance is 0.5)": f" at {ranking['positions']} positions",
        "  by the prior": shown(ranking["prior"]),
        "  by the search's Q": shown(ranking["q"]),
        "  by both, the search's policy": shown(ranking["policy"]),
        "Steps blocked by a teammate": shown(found["blocked"]),
    }
    title = ": ".join(filter(None, [found["task"], cut_note(found)]))
    return "\n".join([title, *(f"{label:<31}{values}" for label, values in rows.items())])
