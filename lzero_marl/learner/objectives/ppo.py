"""MAPPO (Yu et al. 2022): its sampler, advantages and losses. Axes: S steps, N agents, M drawn agents, A actions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lzero_marl.agent.export import array
from lzero_marl.agent.perception import past_of, with_context
from lzero_marl.agent.stochastic import StochasticPolicy
from lzero_marl.buffer import Batch, Record, Replay
from lzero_marl.config import PolicyConfig
from lzero_marl.learner.objectives.base import Loss, Objective, Values
from lzero_marl.learner.objectives.context import READ_AGAIN, recalled_anew
from lzero_marl.learner.objectives.novelty import rewards_with_novelty
from lzero_marl.learner.objectives.teams import tensor
from lzero_marl.model.actor_critic import ActorCritic
from lzero_marl.model.recurrence import Past
from lzero_marl.targets.returns import advantages_of
from lzero_marl.tasks import Observation
from lzero_marl.utils.actions import marks


def from_the_latest_round(buffer: Replay, count: int, config: PolicyConfig) -> tuple[np.ndarray, np.ndarray]:
    rows = buffer.latest_round().ravel()
    rows = rows[buffer.can_start(rows)]
    return buffer.rng.choice(rows, count, replace=count > len(rows)), np.ones(count, np.float32)


class Estimates(NamedTuple):
    """Of the latest round, by the weights that it began with."""

    first_row: int
    advantages: np.ndarray  # [S * N], standardised
    returns: np.ndarray  # [S * N], in units of the value scale


class PPOTargets(NamedTuple):
    agents: Tensor  # [B, N] true for the real ones
    entities: Tensor  # [M, E, F]
    present: Tensor  # [M, E]
    legal: Tensor  # [M, A]
    taken: Tensor  # [M, A], with a 1 at each choice
    old_log_probability: Tensor  # [M] of those, when they were played
    chooses: Tensor  # [M] 1 where there was more than one action
    advantages: Tensor  # [M]
    returns: Tensor  # [M]
    past: Past | None
    state: Tensor | None  # [M, S], if training uses the global state


def estimates(buffer: Replay, target: StochasticPolicy) -> Estimates:
    """One pass over the round. The recurrent state is the one that it was played with."""
    model, rows = target.model, buffer.latest_round()
    steps, recalled = buffer.window(rows.ravel(), 0), None
    if model.recurrent_size:
        recalled = array(model.recurrence(past_of(model, steps)))
    entities = with_context(steps.entities, recalled, steps.get("kinds"))
    is_real = (steps.team[:, 0] > 0) & steps.active[:, 0]
    _, latents = target.log_policy(
        Observation(entities[is_real, 0], steps.present[is_real, 0], steps.legal[is_real, 0])
    )
    state = tensor(steps.training_state[is_real, 0], model.device) if "training_state" in steps else None
    values = np.zeros(rows.size, np.float32)
    for team in np.unique(steps.team[is_real]):
        members = is_real & (steps.team[:, 0] == team)
        agents, own = members.reshape(rows.shape), tensor(members[is_real], model.device)
        agents = tensor(agents[agents.any(1)], model.device)
        values[members] = array(model.values(latents[own], agents, None if state is None else state[own]))

    scale, config = model.scales()[1], target.config
    rewarded = buffer.window(rows.ravel(), 1) if config.learn.novelty_weight else steps
    rewards = rewards_with_novelty(rewarded, target)[:, 0, 0] / scale
    values[(steps.steps == 0) & steps.terminated] = -model.value_centre()[0] / scale
    reward_t, value_t, acted_t = (column.reshape(rows.shape) for column in (rewards, values, steps.steps > 0))
    advantages = advantages_of(reward_t, value_t, acted_t, config.discount, config.ppo.gae_lambda).ravel()
    counted = advantages[is_real & (steps.steps > 0)]
    return Estimates(int(rows[0, 0]), (advantages - counted.mean()) / (counted.std() + 1e-8), advantages + values)


def ppo_targets(batch: Batch, target: StochasticPolicy, rng: np.random.Generator, train_iter: int) -> PPOTargets:
    buffer, model, parts = batch.buffer, target.model, target.model.spec.action_parts
    if "estimates" not in target.memo:
        target.memo["estimates"] = estimates(buffer, target)
    first_row, advantages, returns = target.memo["estimates"]
    teams, agents = buffer.teammates(batch.rows)
    steps, past, recalled = buffer.window(teams[agents], 0), None, None
    if model.recurrent_size:
        history = buffer.history(teams[agents], target.config.learn.burn_in, 0, READ_AGAIN)
        past, recalled = past_of(model, history.plus(acting=history.real & history.acting)), steps.recalled
    places = (teams[agents] - first_row) % (buffer.length * buffer.agents)
    taken = marks(steps.actions[:, 0], steps.legal.shape[2], parts)
    columns = Record(
        agents=agents,
        entities=with_context(steps.entities, recalled, steps.get("kinds"))[:, 0],
        present=steps.present[:, 0],
        legal=steps.legal[:, 0],
        taken=taken,
        old_log_probability=(taken * np.log(steps.policy[:, 0] + np.float32(1e-20))).sum(1),
        chooses=(steps.legal[:, 0].sum(1) > parts).astype(np.float32),
        advantages=advantages[places],
        returns=returns[places],
    )
    state = tensor(steps.training_state[:, 0], model.device) if "training_state" in steps else None
    return PPOTargets(
        **{name: tensor(column, model.device) for name, column in columns.items()}, past=past, state=state
    )


class PPOPass:
    def __init__(self, model: ActorCritic, targets: PPOTargets, config: PolicyConfig) -> None:
        self.model, self.targets, self.config = model, targets, config
        entities = recalled_anew(model, targets.entities, targets.present, targets.past)
        self.log_policy, self.latents = model.policy(entities, targets.present, targets.legal)
        self.value = model.values(self.latents, targets.agents, targets.state)
        self.ratio = ((self.log_policy * targets.taken).sum(1) - targets.old_log_probability).clamp(max=10).exp()
        self.weights = targets.chooses / targets.chooses.sum().clamp(min=1)  # [M], in a mean over those who choose
        self.entropy = -(self.log_policy.exp() * self.log_policy).sum(1) @ self.weights

    def values(self) -> Values:
        first = self.targets.agents.sum(1).cumsum(0) - 1  # one agent of each team
        predicted, wanted = self.value.detach()[first, None], self.targets.returns[first, None]
        return Values(predicted, wanted, torch.ones_like(wanted))


def policy(step: PPOPass) -> Tensor:
    """The clipped surrogate objective (Schulman et al. 2017)."""
    advantages, clip = step.targets.advantages, step.config.ppo.clip
    return -torch.minimum(step.ratio * advantages, step.ratio.clamp(1 - clip, 1 + clip) * advantages) @ step.weights


def value(step: PPOPass) -> Tensor:
    """Squared error of the centralised critic."""
    return (step.value - step.targets.returns).square().mean()


PPO = Objective(
    ppo_targets,
    PPOPass,
    {
        "policy": Loss(policy, lambda step: step.config.learn.policy_weight),
        "value": Loss(value, lambda step: step.config.ppo.value_weight),
        "entropy": Loss(lambda step: -step.entropy, lambda step: step.config.learn.entropy_weight),
    },
    statistics={
        "entropy": lambda step: step.entropy,
        "clipped_share": lambda step: ((step.ratio - 1).abs() > step.config.ppo.clip).float() @ step.weights,
    },
)
