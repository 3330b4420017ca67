"""Networks that help training, and that no agent uses to act. Axes: S the global state, D features."""

import torch
from torch import Tensor, nn

from lzero_marl.config import ModelConfig
from lzero_marl.model.heads import zeroed
from lzero_marl.model.recurrence import Glance
from lzero_marl.model.units import Units
from lzero_marl.tasks import Spec

NAMES = ("state_encoder", "critic", "novelty")  # in a model
NOVELTY_SIZE, MOST_NOVEL = 32, 5.0  # an error of so many times the mean one earns the whole bonus


class StateEncoder(nn.Module):
    def __init__(self, spec: Spec, config: ModelConfig) -> None:
        super().__init__()
        self.units = Units(spec.state_size, 1)
        self.layers = nn.Sequential(
            nn.Linear(spec.state_size, config.hidden_size), nn.ReLU(), nn.Linear(config.hidden_size, config.latent_size)
        )

    def forward(self, state: Tensor) -> Tensor:
        """[..., S] -> [..., latent]."""
        return self.layers(self.units(state))


class Critic(nn.Module):
    """What the global state adds to an agent's own psi, as in a centralised critic (Lowe et al. 2017)."""

    def __init__(self, spec: Spec, config: ModelConfig) -> None:
        super().__init__()
        self.hidden = nn.Linear(2 * config.latent_size, config.hidden_size)
        self.value = zeroed(config.hidden_size, spec.num_features)

    def forward(self, latent: Tensor, state: Tensor) -> Tensor:
        """The agent's latent and the encoded state, [..., latent] each -> [..., D], in units of the value scale."""
        return self.value(torch.relu(self.hidden(torch.cat([latent, state], -1))))


class Novelty(nn.Module):
    """Random network distillation (Burda et al. 2019): what has seldom been seen is badly predicted."""

    mean_error: Tensor
    share: Tensor  # of the bonus that is still paid

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.random, self.predictor = (
            nn.ModuleList([Glance(spec.entity_size, NOVELTY_SIZE), nn.Linear(2 * NOVELTY_SIZE, NOVELTY_SIZE)])
            for _ in range(2)
        )
        self.random.requires_grad_(False)
        self.register_buffer("mean_error", torch.ones(()))
        self.register_buffer("share", torch.ones(()))

    def forward(self, entities: Tensor, present: Tensor) -> Tensor:
        """Standardised rows [..., E, F] and [..., E] -> the squared error [...]."""
        wanted, predicted = (
            head(torch.relu(glance(entities, present))) for glance, head in (self.random, self.predictor)
        )
        return (predicted - wanted).square().sum(-1)

    def bonus(self, entities: Tensor, present: Tensor) -> Tensor:
        """From 0 to 1. A usual error earns nothing, so the bonus is no reason to put off the end of an episode."""
        excess = self(entities, present) / (self.mean_error + 1e-12) - 1
        return self.share * (excess / (MOST_NOVEL - 1)).clamp(0, 1)
