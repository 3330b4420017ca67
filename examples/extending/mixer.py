"""Another mixer for Q-learning: the team's value is a soft minimum of its agents', so the worst placed counts most."""

import torch

import lzero_marl
from lzero_marl.extend import ALGORITHMS, ValueModel


class SoftMinimum(torch.nn.Module):
    """It rises with each agent's value, so the agents' greedy actions are the team's."""

    def __init__(self):
        super().__init__()
        self.log_sharpness = torch.nn.Parameter(torch.zeros(()))

    def forward(self, taken, best, latents, vectors, agents):
        """Each agent's value of its action, `taken` [B, N, 1], to the team's [B, 1, 1]. `agents` [B, N] are real."""
        sharpness = self.log_sharpness.exp()
        scores = (-sharpness * taken).masked_fill(~agents[..., None], -torch.inf)
        log_mean = scores.logsumexp(1, keepdim=True) - agents.sum(1).log()[:, None, None]
        return -log_mean / sharpness


def soft_minimum_model(spec, config):
    model = ValueModel(spec, config)
    model.mixer = SoftMinimum()
    return model


ALGORITHM = ALGORITHMS["ma_q"].variant("soft_minimum", model=soft_minimum_model)

if __name__ == "__main__":
    lzero_marl.train("lbf_mz", algorithm=ALGORITHM, out="runs/mixer", max_env_step=16_000)
