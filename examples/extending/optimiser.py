"""Another optimiser, with a slower encoder, and a schedule that warms up."""

from dataclasses import dataclass

import torch

import lzero_marl
from lzero_marl.extend import ALGORITHMS


@dataclass
class Options:
    encoder_share: float = 0.5  # of the learning rate
    warmup_iters: int = 100


def nadam(parameters, config):
    """`parameters` are those that this stage trains, by name."""
    encoder = [values for name, values in parameters.items() if name.startswith("encoder.")]
    others = [values for name, values in parameters.items() if not name.startswith("encoder.")]
    rate = config.learn.learning_rate
    groups = [{"params": others}, {"params": encoder, "lr": rate * config.options["encoder_share"]}]
    return torch.optim.NAdam(groups, rate)


def warm_up(optimiser, config):
    """It is stepped after each update. The first group's rate is logged as `cur_lr`."""
    return torch.optim.lr_scheduler.LinearLR(optimiser, 0.1, 1.0, config.options["warmup_iters"])


ALGORITHM = ALGORITHMS["ma_muzero"].variant("nadam", optimiser=nadam, schedule=warm_up, options=Options)

if __name__ == "__main__":
    lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/optimiser", max_env_step=16_000)
