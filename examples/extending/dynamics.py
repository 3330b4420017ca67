"""Another dynamics network, a GRU, with a config key of its own. The search calls it in torch."""

from dataclasses import dataclass

import torch

import lzero_marl
from lzero_marl.extend import ALGORITHMS, TeamModel


@dataclass
class Options:
    dropout: float = 0.1  # `policy.options.dropout`


class GruDynamics(torch.nn.Module):
    def __init__(self, features, sizes, dropout):
        super().__init__()
        self.cell = torch.nn.GRUCell(sizes.action_size, sizes.latent_size)
        self.norm = torch.nn.LayerNorm(sizes.latent_size)
        self.dropout = torch.nn.Dropout(dropout)
        self.reward = torch.nn.Linear(sizes.latent_size, features)  # by this name, so that its units can be rescaled

    def forward(self, latent, memory, action):
        """The next latent, the next memory (MuZero has none), and the reward features."""
        latent = self.norm(self.cell(action, latent))
        return latent, memory, self.reward(self.dropout(latent))


def gru_model(spec, config):
    model = TeamModel(spec, config)
    model.dynamics = GruDynamics(spec.num_features, config.model, config.options["dropout"])
    return model


ALGORITHM = ALGORITHMS["ma_muzero"].variant("gru", model=gru_model, options=Options)

if __name__ == "__main__":
    run = lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/dynamics", max_env_step=16_000)
    agent = lzero_marl.Agent.load(run, algorithm=ALGORITHM)  # a checkpoint holds no code
