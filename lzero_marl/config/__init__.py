"""The config's keys, their checking, YAML, and DI-engine's form of them."""

from lzero_marl.config.sections import (
    STAGES,
    BufferConfig,
    Config,
    DataConfig,
    EnvConfig,
    LearnConfig,
    ModelConfig,
    NewReward,
    PolicyConfig,
    PolicyType,
    QConfig,
    Quality,
    Schedule,
    SearchConfig,
    SearchOptions,
    Stage,
)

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
