"""The replay, registered with DI-engine."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lzero_marl.buffer import Batch, Record, Replay
from lzero_marl.config import BufferConfig
from lzero_marl.config.checking import build
from lzero_marl.envs.runtime import BUFFER_REGISTRY, IBuffer
from lzero_marl.model import checkpoint
from lzero_marl.utils.seeds import stream


@BUFFER_REGISTRY.register("lzero_marl_team")
class TeamBuffer(Replay, IBuffer):
    """The policy adds the `length`, the `agents` and the `sampler` to its config, once it knows the tasks."""

    def __init__(
        self, cfg: Mapping[str, Any], tb_logger: Any = None, exp_name: str = "", seed: int | None = None
    ) -> None:
        config = build(BufferConfig, {spec.name: cfg[spec.name] for spec in fields(BufferConfig) if spec.name in cfg})
        rng = stream("buffer", torch.initial_seed() if seed is None else seed)
        super().__init__(config, cfg["length"], cfg["agents"], rng, cfg["sampler"])

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return {}  # the typed config holds the defaults

    def push(self, data: list[Record], cur_collector_envstep: int = -1) -> None:
        for record in data:
            self.add(record)

    def sample(self, batch_size: int, cur_learner_iter: int = -1) -> Batch | None:
        return self.draw(batch_size) if self.count() > min(batch_size - 1, self.config.capacity // 4) else None

    def update(self, info: Mapping[str, Any]) -> None:
        self.set_errors(np.array(info["replay_buffer_idx"]), info["priority"])

    def save_data(self, file_name: str) -> None:
        checkpoint.save(Path(file_name), self.state_dict())

    def load_data(self, file_name: str) -> None:
        self.load_state_dict(torch.load(file_name, weights_only=True))
