"""The learner's hook that saves checkpoints."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lzero_marl.envs.runtime import BaseLearner, LearnerHook, register_learner_hook
from lzero_marl.model import checkpoint
from lzero_marl.runs import LATEST, periodic
from lzero_marl.utils import user_code


def learner_state(learner: BaseLearner) -> dict[str, Any]:
    """What every checkpoint holds, with DI-engine's names for the counters."""
    iteration = learner.policy.get_attribute("policy").learner.iteration
    return learner.policy.state_dict() | {"last_iter": iteration, "last_step": learner.collector_envstep}


class SaveHook(LearnerHook):
    """Stands in for DI-engine's own, which is not atomic. After an update it writes the periodic checkpoints."""

    def __call__(self, engine: BaseLearner) -> None:
        name, settings = engine.ckpt_name or LATEST, engine.policy.get_attribute("policy").settings
        if self.position == "after_iter":
            every, done = settings.run.checkpoint_iters, engine.train_iter + 1
            if every is None or done % every or not engine.policy.get_attribute("policy").leads:
                return
            name = periodic(done)
        checkpoint.save(Path(engine.exp_name, "ckpt", name), learner_state(engine))
        user_code.remember(Path(engine.exp_name), asdict(settings))


register_learner_hook("lzero_marl_save", SaveHook)
