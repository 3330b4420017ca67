"""DI-engine, imported quietly. Every other module takes DI-engine's names from here."""

import contextlib
import gc
import inspect
import io
import logging
import sys
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Hides DI-engine's notices about optional packages, and undoes what it does to logging and warnings."""
    root = logging.getLogger()
    handlers, level, disabled = root.handlers[:], root.level, root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(record=True), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
        root.handlers[:] = handlers
        root.setLevel(level)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Imports make many objects and little garbage, so looking for it only slows them."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def _without(*libraries: str) -> Iterator[None]:
    """DI-engine imports these if it finds them, for parts that we never use. They would cost a run 200 MB."""
    hidden = [name for name in libraries if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


def pipeline_budget() -> dict[str, int]:
    """The limits that the running pipeline was called with. Schedules follow them, and it hands them to no part."""
    frame = inspect.currentframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("ding.entry."):
        frame = frame.f_back
    limits = {name: frame.f_locals.get(name) for name in ("max_env_step", "max_train_iter")} if frame else {}
    return {name: int(limit) for name, limit in limits.items() if limit and limit < 1e10}  # which is its default


with quiet(), _rare_collections(), _without("jax", "sklearn"):
    from ding.config import compile_config
    from ding.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep
    from ding.policy import CommandModePolicy, create_policy
    from ding.utils import (
        BUFFER_REGISTRY,
        ENV_REGISTRY,
        POLICY_REGISTRY,
        SERIAL_COLLECTOR_REGISTRY,
        SERIAL_EVALUATOR_REGISTRY,
    )
    from ding.worker import (
        BaseLearner,
        BaseSerialCommander,
        IBuffer,
        ISerialCollector,
        ISerialEvaluator,
        create_buffer,
        create_serial_collector,
        create_serial_evaluator,
    )
    from ding.worker.learner.learner_hook import LearnerHook, register_learner_hook
    from tensorboardX.event_file_writer import EventsWriter  # it imports any cloud clients, and they warn too
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar

__all__ = [
    "BUFFER_REGISTRY",
    "ENV_REGISTRY",
    "POLICY_REGISTRY",
    "SERIAL_COLLECTOR_REGISTRY",
    "SERIAL_EVALUATOR_REGISTRY",
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvTimestep",
    "BaseLearner",
    "BaseSerialCommander",
    "CommandModePolicy",
    "Event",
    "EventsWriter",
    "IBuffer",
    "ISerialCollector",
    "ISerialEvaluator",
    "LearnerHook",
    "SessionLog",
    "compile_config",
    "create_buffer",
    "create_policy",
    "create_serial_collector",
    "create_serial_evaluator",
    "pipeline_budget",
    "quiet",
    "register_learner_hook",
    "scalar",
]
