"""Where the time of training goes, on one thread, and how near an update comes to the core's peak.

    python benchmarks/phases.py

It times the first 40,000 steps of the main job, and of the Overcooked run of `clock.py`. Writes results/phases.json.
"""

import argparse
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from clock_runs import kitchen
from fma_peak import peak_loop
from keeping import keep
from metering import Meter, Method
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from lzero_marl import train
from lzero_marl.learner.optimiser import Descent
from lzero_marl.learner.update import Learner
from lzero_marl.tasks import VectorEnv
from lzero_marl.worker.trainer import Trainer

STEPS, COUNTED_STEPS = 40_000, 4000
JOBS: dict[str, Any] = {
    "the main job": "lbf_sf_mz",
    "Overcooked": {
        "env": {"tasks": [partial(kitchen, "cramped_room")], "shaping": "shaped_reward"},
        "policy.type": "ma_muzero",
        "max_env_step": 400_000,
    },
}
PHASES: dict[str, list[Method]] = {  # the method that each is the time of, less that of any other inside it
    "stepping the environments": [(VectorEnv, "step")],
    "acting, and storing the steps": [(Trainer, "_collect")],
    "targets": [(Learner, "_targets")],
    "the forward pass": [(Learner, "update")],
    "the backward pass": [(Descent, "backward")],
    "the optimiser": [(Descent, "step")],
    "evaluations": [(Trainer, "_evaluate")],
    "the rest": [(Trainer, "run")],
}
OF_AN_UPDATE = "the forward pass", "the backward pass", "the optimiser"


def of_an_update(meter: Meter) -> float:
    return sum(meter.totals[phase] for phase in OF_AN_UPDATE) / meter.calls["the optimiser"]


class ProductCounter(TorchDispatchMode):
    """Torch's own `FlopCounterMode` cannot follow `autograd.grad`."""

    multiply_adds = 0

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = function(*arguments, **named or {})
        if formula := flop_registry.get(function.overloadpacket):
            self.multiply_adds += formula(*arguments, **named or {}, out_val=result) // 2
        return result


def metered_run(job: Any, steps: int, read: Callable[[], float], settings: dict[str, Any]) -> Meter:
    """It stops early, so that its rounds are those of the job's whole budget."""

    class Stopper:
        def on_update(self, event: Any) -> None:
            if event.env_step >= steps:
                event.stop()

    meter = Meter(PHASES, read, whole="evaluations")
    settings = settings | {"run.threads": 1, "policy.eval.final_episodes": 0}
    with tempfile.TemporaryDirectory() as folder, meter.installed():
        train(job, out=folder, settings=settings, callbacks=[Stopper()])
    return meter


def multiply_adds(job: Any) -> float:
    """In the matrix products of one update. Torch counts them, so here it also runs what is otherwise native."""
    with ProductCounter() as counter:
        settings = {"policy.search.fused": False, "env.n_evaluator_episode": 0}
        return of_an_update(metered_run(job, COUNTED_STEPS, lambda: counter.multiply_adds, settings))


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    loop, in_a_loop = peak_loop()
    for name, job in JOBS.items():
        clock = metered_run(job, STEPS, time.process_time, {})
        peak = in_a_loop / min(timeit.repeat(loop, number=1, repeat=50))
        row = {"seconds": clock.totals, "update_seconds": of_an_update(clock)}
        keep("phases", name, row | {"share_of_peak": multiply_adds(job) / of_an_update(clock) / peak})


if __name__ == "__main__":
    main()
