"""The config's keys, their checking, YAML, and DI-engine's form of them."""

from lzero_marl.config.policy import (
    BufferConfig,
    LearnConfig,
    ModelConfig,
    PolicyConfig,
    PolicyType,
    QConfig,
    Schedule,
    SearchConfig,
    SearchOptions,
)
from lzero_marl.config.sections import Config, EnvConfig, NewReward
from lzero_marl.config.transfer import STAGES, DataConfig, Quality, Stage

__all__ = [
    "STAGES",
    "BufferConfig",
    "Config",
    "DataConfig",
    "EnvConfig",
    "LearnConfig",
    "ModelConfig",
    "NewReward",
    "PolicyConfig",
    "PolicyType",
    "QConfig",
    "Quality",
    "Schedule",
    "SearchConfig",
    "SearchOptions",
    "Stage",
]
