"""Where the time of training goes, on one thread, and how near an update comes to the core's peak.

    python benchmarks/phases.py

It times the first 40,000 steps of the main job, and of the Overcooked run of `clock.py`. Writes results/phases.json.
"""

import argparse
import tempfile
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from clock_runs import kitchen
from fma_peak import peak_loop
from keeping import keep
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
PHASES = {  # the method that each is the time of, less that of any other inside it
    "stepping the environments": (VectorEnv, "step"),
    "acting, and storing the steps": (Trainer, "_collect"),
    "targets": (Learner, "_targets"),
    "the forward pass": (Learner, "update"),
    "the backward pass": (Descent, "backward"),
    "the optimiser": (Descent, "step"),
    "evaluations": (Trainer, "_evaluate"),
    "the rest": (Trainer, "run"),
}
OF_AN_UPDATE = "the forward pass", "the backward pass", "the optimiser"


class Meter:
    """Charges how far `read()` rises to the innermost phase that is running. All of an evaluation is its own."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.totals, self.calls = dict.fromkeys(PHASES, 0.0), Counter[str]()
        self._read, self._last, self._running = read, 0.0, list[str]()

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as stack:
            for phase, (owner, name) in PHASES.items():
                stack.enter_context(patch.object(owner, name, self._metered(phase, getattr(owner, name))))
            yield

    def of_an_update(self) -> float:
        return sum(self.totals[phase] for phase in OF_AN_UPDATE) / self.calls["the optimiser"]

    def _metered(self, phase: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def metered(*arguments: Any) -> Any:
            self._charge()
            self._running.append("evaluations" if "evaluations" in self._running else phase)
            self.calls[phase] += 1
            result = method(*arguments)
            self._charge()
            self._running.pop()
            return result

        return metered

    def _charge(self) -> None:
        now = self._read()
        if self._running:
            self.totals[self._running[-1]] += now - self._last
        self._last = now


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

    meter, settings = Meter(read), settings | {"run.threads": 1, "policy.eval.final_episodes": 0}
    with tempfile.TemporaryDirectory() as folder, meter.installed():
        train(job, out=folder, settings=settings, callbacks=[Stopper()])
    return meter


def multiply_adds(job: Any) -> float:
    """In the matrix products of one update. Torch counts them, so here it also runs what is otherwise native."""
    with ProductCounter() as counter:
        settings = {"policy.search.fused": False, "env.n_evaluator_episode": 0}
        return metered_run(job, COUNTED_STEPS, lambda: counter.multiply_adds, settings).of_an_update()


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    loop, in_a_loop = peak_loop()
    for name, job in JOBS.items():
        clock = metered_run(job, STEPS, time.process_time, {})
        peak = in_a_loop / min(timeit.repeat(loop, number=1, repeat=50))
        row = {"seconds": clock.totals, "update_seconds": clock.of_an_update()}
        keep("phases", name, row | {"share_of_peak": multiply_adds(job) / clock.of_an_update() / peak})


if __name__ == "__main__":
    main()
