"""What the suite compares: its tasks with their budgets, and its methods."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from zoo.baselines import INDEPENDENT_Q, QMIX


class Entry(NamedTuple):
    task: str
    steps: int
    best: float = -math.inf  # the best possible or known score; a better mean in the suite takes its place
    measure: str = "return_mean"
    model_free: dict[str, Any] = {}  # noqa: RUF012  # what the model-free baselines need here, beyond their config


OPTIMISTIC = {"policy.algorithm": f"{Path(__file__).with_name('optimistic.py')}:Q"}


def _foraging(task: str, steps: int, **more: Any) -> Entry:
    """With no behaviour loss to hold on to a rare reward, they must explore for longer, and keep its steps in use."""
    replay = {"recency_exponent": 0.0, "importance_exponent": 0.0}
    settings = {"policy.collect.epsilon_decay_steps": steps // 2, "policy.other.replay_buffer": replay}
    return Entry(task, steps, 1.0, model_free=settings | more)


TASKS = {
    "foraging-8x8": _foraging("Foraging-8x8-2p-2f-coop-v3", 16_000, **OPTIMISTIC),
    "foraging-15x15": _foraging("Foraging-15x15-3p-5f-v3", 96_000),
    "spread-3": Entry("spread-3", 32_000, -25.5),  # QMIX after 128,000 steps
    "spread-5": Entry("spread-5", 48_000, -61.0),  # the planner with other settings, as is spread-4's
    "3m": Entry("smax:3m", 48_000, 1.0, "win_rate"),
    "2s3z": Entry("smax:2s3z", 48_000, 1.0, "win_rate"),
    "speaker-listener": Entry("mpe2.simple_speaker_listener_v4:parallel_env", 20_000),
    "spread-4": Entry("spread-4", 48_000, -41.1),
    "3s5z": Entry("smax:3s5z", 48_000, 1.0, "win_rate"),
}
METHODS: dict[str, dict[str, Any]] = {  # what each changes of the defaults
    "planner": {},
    "no_search": {"policy.search.num_simulations": 0},
    "independent_q": INDEPENDENT_Q,
    "qmix": QMIX,
}
