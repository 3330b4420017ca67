"""The task encoder. Axes: K tasks, T steps, E entities, F columns, D features, H heads."""

import torch
from torch import Tensor, nn

WIDTH, HEADS = 32, 8


class Pooling(nn.Module):
    """Attention with learned queries, which turns a set of any size into one vector."""

    def __init__(self) -> None:
        super().__init__()
        self.scores, self.values = nn.Linear(WIDTH, HEADS), nn.Linear(WIDTH, WIDTH)

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        """[K, size, ..., WIDTH], [size, ...] -> [K, ..., WIDTH]."""
        weights = self.scores(members).masked_fill(~present[..., None], -1e9).softmax(1)
        return (self.values(members).unflatten(-1, (HEADS, -1)) * weights[..., None]).sum(1).flatten(-2)


class TaskEncoder(nn.Module):
    """Reads steps with their rewards and gives w, by attention over time and then over entities.

    A reward depends on its own step alone, so the steps need no order, and can come from any number of episodes.
    """

    def __init__(self, columns: int, count: int) -> None:
        super().__init__()
        self.rows, self.outcome = nn.Linear(columns, WIDTH), nn.Linear(2 * count + 1, WIDTH)
        self.token = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.over_time, self.over_entities = Pooling(), Pooling()
        self.w = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, count))

    def forward(self, entities: Tensor, present: Tensor, phi: Tensor, rewards: Tensor) -> Tensor:
        """One agent's rows [T, E, F] and [T, E], the team's phi [T, D], and rewards [K, T] -> w [K, D]."""
        phi_size, reward_size = phi.abs().max() + 1e-8, rewards.abs().amax(1, keepdim=True) + 1e-8
        phi, rewards = (phi / phi_size).expand(len(rewards), -1, -1), (rewards / reward_size)[..., None]
        outcome = self.outcome(torch.cat([phi, rewards, phi * rewards], 2))
        tokens = self.token(self.rows(entities) + outcome[:, :, None])
        summary = self.over_entities(self.over_time(tokens, present), present.any(0))
        return self.w(summary) * reward_size / phi_size
