"""Which trained task vector z to follow under a reward w. Axes: Z vectors, D features."""

from collections.abc import Sequence

import numpy as np

from lzero_marl.agent.acting import Actor
from lzero_marl.agent.context import Perception
from lzero_marl.tasks import Observation, Task
from lzero_marl.tasks.batching import remember
from lzero_marl.utils.seeds import episode_seed

SELECTION_EPISODES = 32


def vectors_to_follow(actor: Actor, task: Task, w: np.ndarray) -> np.ndarray:
    """[Z, D]: those among which `best_vectors` chooses at each step.

    Independent teammates cannot confer, and stop cooperating if they follow different ones, so they get just one.
    """
    if actor.model.spec.follows_any_z:
        return w[None].astype(np.float32)
    trained = np.unique(np.array(actor.model.spec.task_vectors, np.float32), axis=0)
    for z in trained:
        if len(trained) == 1 or np.allclose(z / np.abs(z).max(), w / np.abs(w).max()):
            return z[None]
    decides_as_one = actor.config.search.coordinated or task.num_agents == 1
    return trained if decides_as_one else _best_at_the_start(actor, task, trained, w)[None]


def choose_task_vector(actor: Actor, task: Task, w: np.ndarray) -> np.ndarray:
    """[D]: one z for a whole episode."""
    vectors = vectors_to_follow(actor, task, w)
    return vectors[0] if len(vectors) == 1 else _best_at_the_start(actor, task, vectors, w)


def best_vectors(
    actor: Actor, seen: Observation, sizes: Sequence[int], vectors: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """[teams, D]: for each team, the z with the best psi . w now (policy improvement, Barreto et al. 2017)."""
    if len(vectors) == 1:
        return vectors.repeat(len(sizes), 0)
    values = np.array([actor.values(seen, np.tile(z, (len(seen.legal), 1)), sizes) @ w for z in vectors])
    return vectors[values[:, np.cumsum(sizes) - 1].argmax(0)]


def _best_at_the_start(actor: Actor, task: Task, trained: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The mean is over fixed starting states, so teammates that are loaded apart choose the same z."""
    task.check_engine()
    with task.trial() as simulator:
        starts = [task.flatten(simulator.reset(episode_seed("selection", 0, i))) for i in range(SELECTION_EPISODES)]
    first = {i: {"agent_state": remember(None, start, actor.model.spec.frames)} for i, start in enumerate(starts)}
    seen = Perception().see(actor.model, [task] * len(starts), first)
    psi = [actor.values(seen, np.tile(z, (len(seen.legal), 1)), list(map(len, starts))).mean(0) for z in trained]
    return trained[np.argmax(np.array(psi) @ w)]
