"""Which trained task vector z to follow under a reward w. Axes: Z vectors, D features."""

from collections.abc import Sequence

import numpy as np

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.perception import Perception
from lzero_marl.tasks import Observation, Task
from lzero_marl.utils.seeds import episode_seed

SELECTION_EPISODES = 32


def vectors_to_follow(planner: AnyPlanner, task: Task, w: np.ndarray) -> np.ndarray:
    """[Z, D]: those among which `best_vectors` chooses at each step.

    Independent teammates cannot confer, and stop cooperating if they follow different ones, so they get just one.
    """
    if planner.model.spec.follows_any_z:
        return w[None].astype(np.float32)
    trained = np.unique(np.array(planner.model.spec.task_vectors, np.float32), axis=0)
    for z in trained:
        if len(trained) == 1 or np.allclose(z / np.abs(z).max(), w / np.abs(w).max()):
            return z[None]
    decides_as_one = planner.model.plans_jointly or task.num_agents == 1
    return trained if decides_as_one else _best_at_the_start(planner, task, trained, w)[None]


def choose_task_vector(planner: AnyPlanner, task: Task, w: np.ndarray) -> np.ndarray:
    """[D]: one z for a whole episode."""
    vectors = vectors_to_follow(planner, task, w)
    return vectors[0] if len(vectors) == 1 else _best_at_the_start(planner, task, vectors, w)


def best_vectors(
    planner: AnyPlanner, seen: Observation, sizes: Sequence[int], vectors: np.ndarray, w: np.ndarray
) -> np.ndarray:
    """[teams, D]: for each team, the z with the best psi . w now (policy improvement, Barreto et al. 2017)."""
    if len(vectors) == 1:
        return vectors.repeat(len(sizes), 0)
    values = np.array([planner.values(seen, np.tile(z, (len(seen.legal), 1)), sizes) @ w for z in vectors])
    return vectors[values[:, np.cumsum(sizes) - 1].argmax(0)]


def _best_at_the_start(planner: AnyPlanner, task: Task, trained: np.ndarray, w: np.ndarray) -> np.ndarray:
    """The mean is over fixed starting states, so teammates that are loaded apart choose the same z."""
    task.check_engine()
    envs, perception = np.arange(SELECTION_EPISODES), Perception(planner.model, task)
    with task.trial() as simulator:
        starts = np.array([task.flatten(simulator.reset(episode_seed("selection", 0, i))) for i in envs.tolist()])
    inputs = perception.take_in(envs, perception.view(envs, task.look(starts)))
    seen, sizes = Observation(*map(np.concatenate, inputs)), [task.num_agents] * len(starts)
    psi = [planner.values(seen, np.tile(z, (len(seen.legal), 1)), sizes).mean(0) for z in trained]
    return trained[np.argmax(np.array(psi) @ w)]
