"""Refusing a run that cannot fit in memory, before it starts. The estimates are on the low side."""

import os
from collections.abc import Mapping, Sequence

from lzero_marl.config import Config
from lzero_marl.errors import UserError, check_count
from lzero_marl.mcts.tree import check_size
from lzero_marl.tasks import Task

FLOAT, EPISODE_BYTES = 4, 2000  # a played episode takes at least that, until it is scored


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check_training_size(config: Config, trained: Sequence[Task], unseen: Sequence[Task], frames: int) -> None:
    _check_search(config, [*trained, *unseen])
    episodes = {"env.n_evaluator_episode": config.env.n_evaluator_episode}
    episodes["policy.eval.final_episodes"] = config.policy.eval.final_episodes
    _check_total(
        {
            "the buffer. Lower policy.other.replay_buffer.capacity": _buffer_bytes(config, trained, frames),
            "the network and its optimiser. Lower policy.model.latent_size, hidden_size or width": _model_bytes(config),
            "a batch. Lower policy.learn.batch_teams, or the size of the team": _batch_bytes(config, trained, frames),
            **{f"an evaluation. Lower {key}": count * EPISODE_BYTES for key, count in episodes.items()},
        }
    )


def check_episodes(episodes: int) -> None:
    check_count("episodes", episodes)
    _check_total({f"{episodes:,} episodes. Lower --episodes": episodes * EPISODE_BYTES})


def _check_total(needs: Mapping[str, int]) -> None:
    if (total := sum(needs.values())) > (memory := memory_bytes()):
        raise UserError(
            f"This needs at least {total / 1e9:,.0f} GB of memory, and the machine has {memory / 1e9:.0f}. Most of it "
            f"is for {max(needs, key=needs.__getitem__)}."
        )


def _buffer_bytes(config: Config, tasks: Sequence[Task], frames: int) -> int:
    """Only the rows that the budget can fill are ever touched."""
    entities, actions = _extent(tasks, frames)
    capacity = 0 if config.from_data else config.policy.other.replay_buffer.capacity
    rows = min(capacity, config.max_env_step * min(task.num_agents for task in tasks))
    return rows * FLOAT * (entities * tasks[0].entity_size + actions + 12)


def _model_bytes(config: Config) -> int:
    """The weights, the target's, the native copies of both, the gradient, and the optimiser's four arrays."""
    model = config.policy.model
    shapes = [(model.latent_size, 2 * model.width), *[(model.latent_size, model.hidden_size)] * 3]
    shapes += [(model.width, model.width), *[(3 * model.width, model.width)] * 3 * model.layers]
    return FLOAT * 9 * sum(rows * columns for rows, columns in shapes)


def _batch_bytes(config: Config, tasks: Sequence[Task], frames: int) -> int:
    """The windows' observations, and what the encoder keeps for its gradient, attention above all."""
    policy, (entities, _) = config.policy, _extent(tasks, frames)
    agents = policy.learn.batch_teams * max(task.num_agents for task in tasks)
    kept = policy.model.layers * (entities * policy.model.heads + 8 * policy.model.width) + 2 * policy.model.width
    return FLOAT * agents * entities * (kept + (policy.learn.td_steps + 1) * tasks[0].entity_size)


def _check_search(config: Config, tasks: Sequence[Task]) -> None:
    env, learn = config.env, config.policy.learn
    acting = max(env.collector_env_num, env.evaluator_env_num) * max(task.num_agents for task in tasks)
    searched = learn.td_steps + 1 if learn.bootstrap == "search" else min(learn.reanalyse_steps, learn.td_steps + 1)
    members = max(task.num_agents for task in tasks)
    roots = max(acting, learn.batch_teams * members * searched)
    search = config.policy.search
    actions = search.drawn_actions if config.policy.sampled else max(task.num_actions for task in tasks)
    check_size(roots, search.simulations, actions)


def _extent(tasks: Sequence[Task], frames: int) -> tuple[int, int]:
    """The entities and actions that replay pads these tasks to."""
    return max(task.num_entities for task in tasks) * frames, max(task.num_actions for task in tasks)
