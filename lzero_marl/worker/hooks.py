"""The learner's hook that saves checkpoints."""

from pathlib import Path
from typing import Any

from lzero_marl import checkpoint
from lzero_marl.runs import LATEST, periodic
from lzero_marl.runtime import BaseLearner, LearnerHook, register_learner_hook


def learner_state(learner: BaseLearner) -> dict[str, Any]:
    """What every checkpoint holds, with DI-engine's names for the counters."""
    iteration = learner.policy.get_attribute("policy").updater.iteration
    return learner.policy.state_dict() | {"last_iter": iteration, "last_step": learner.collector_envstep}


class SaveHook(LearnerHook):
    """Stands in for DI-engine's own, which is not atomic. After an update it writes the periodic checkpoints."""

    def __call__(self, engine: BaseLearner) -> None:
        name = engine.ckpt_name or LATEST
        if self.position == "after_iter":
            every, done = engine.policy.get_attribute("policy").settings.run.checkpoint_iters, engine.train_iter + 1
            if every is None or done % every:
                return
            name = periodic(done)
        checkpoint.save(Path(engine.exp_name, "ckpt", name), learner_state(engine))


register_learner_hook("lzero_marl_save", SaveHook)
