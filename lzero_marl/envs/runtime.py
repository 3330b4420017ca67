"""DI-engine, imported quietly. Every other module takes DI-engine's names from here."""

import contextlib
import gc
import io
import logging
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


with quiet(), _rare_collections():
    from ding.config import compile_config
    from ding.envs import BaseEnv, BaseEnvManager, BaseEnvTimestep, create_env_manager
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
    "create_env_manager",
    "create_policy",
    "create_serial_collector",
    "create_serial_evaluator",
    "quiet",
    "register_learner_hook",
    "scalar",
]
