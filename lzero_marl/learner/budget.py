"""How much of a run's budget is spent. Every schedule that has no length of its own follows this."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from lzero_marl.config import Config, PolicyConfig
from lzero_marl.tasks.deriving import LEAST_DISCOUNT

EXPLORING_SHARE, BONUS_SHARE, IMITATING_SHARE = 0.2, 0.5, 0.6  # of the budget
GROWING_SHARES = 0.4, 0.8  # of the budget, between which the horizon grows from its first length to its last
LAST_ENTROPY = 0.3  # of the entropy bonus, at the end of the budget
ADVISED_SHARE = 0.35  # of the budget, by which the advice of the player that is imitated has faded
WARM_UP_ITERS, WARM_UP_SHARE = 300, 0.4  # whichever is longer
Lesson = Literal["shown", "advised", "over"]  # that player plays; or it only says what it would; or it is not asked


def bonus_left(spent: float) -> float:
    """The weight of a shaped reward or a novelty bonus, once that share of the budget is spent."""
    return max(1 - spent / BONUS_SHARE, 0.0)


class Budget:
    """Whoever runs the loop says where to read the team steps of the whole run, and its seconds."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.steps: Callable[[], int] = lambda: 0
        self.seconds: Callable[[], float] = lambda: 0.0

    def spent(self, iteration: int, steps: float | None = None) -> float:
        """From 0 to 1: of whichever limit is nearest."""
        config = self._config
        uses = (
            (self.steps() if steps is None else steps, config.max_env_step),
            (iteration, config.max_train_iter),
            (self.seconds(), config.max_seconds),
        )
        return min(max(used / limit for used, limit in uses if limit), 1.0)

    def learned(self, iteration: int) -> float:
        """The same at an update. A round's steps count as its updates are made, so that it rises evenly."""
        policy = self._config.policy
        to_come = 1 - iteration % policy.learn.update_per_collect / policy.learn.update_per_collect
        return self.spent(iteration, self.steps() - to_come * policy.collect.n_sample * self._config.population.size)

    def epsilon(self, iteration: int) -> float:
        collect, own_steps = self._config.policy.collect, self.steps() / self._config.population.size
        length = collect.epsilon_decay_steps
        done = own_steps / length if length else self.spent(iteration) / EXPLORING_SHARE
        return collect.epsilon_start + (collect.epsilon_end - collect.epsilon_start) * min(done, 1.0)

    def shaping_left(self, iteration: int) -> float:
        return bonus_left(self.spent(iteration))

    def faded(self, policy: PolicyConfig, iteration: int) -> PolicyConfig:
        """With what is left of the behaviour loss, any advice and the entropy bonus. They find and keep options before
        Q can tell them apart, but none seeks the expected return, so online the search has the last word. With no
        search, only the behaviour loss improves the prior, so it stays."""
        if self._config.from_data:
            return policy
        learn, done = policy.learn, self._done(iteration)
        entropy = learn.entropy_weight * (1 + (LAST_ENTROPY - 1) * done)
        behaviour_left = max(1 - done / IMITATING_SHARE, 0.0) if policy.search.simulations else 1.0
        learn = replace(
            learn,
            behaviour_weight=learn.behaviour_weight * behaviour_left,
            entropy_weight=entropy,
            imitation_weight=learn.imitation_weight * self._advice_left(iteration),
        )
        return replace(policy, learn=learn)

    def discount(self, iteration: int) -> float:
        """Of that update's round. The horizon grows by the same factor in each round of `GROWING_SHARES`."""
        policy, (start, end) = self._config.policy, GROWING_SHARES
        grown = (self._done(iteration - iteration % policy.learn.update_per_collect) - start) / (end - start)
        if not policy.learn.growing_horizon or grown >= 1 or policy.discount <= LEAST_DISCOUNT:
            return policy.discount
        first, last = 1 - LEAST_DISCOUNT, max(1 - policy.discount, 1e-4)
        return 1 - first * (last / first) ** max(grown, 0.0)

    def _done(self, iteration: int) -> float:
        length = self._config.policy.learn.lr_decay_iters
        return min(iteration / length, 1.0) if length else max(self.learned(iteration), 0.0)

    @property
    def is_shown(self) -> bool:
        """Whether the player that is imitated still plays the steps itself."""
        return self._config.teacher is not None and self.steps() < self._config.policy.collect.imitation_steps

    def lesson(self, iteration: int) -> Lesson:
        if self.is_shown:
            return "shown"
        return "advised" if self.spent(iteration) < ADVISED_SHARE else "over"

    def _advice_left(self, iteration: int) -> float:
        return 1.0 if self.is_shown else max(1 - self.learned(iteration) / ADVISED_SHARE, 0.0) ** 2

    def warmth(self, iteration: int) -> float:
        """The share of the learning rate. Loaded weights would lose what they know to a fresh optimiser's first steps,
        and to a close fit of the few steps that replay holds at first."""
        if not self._config.run.init:
            return 1.0
        return min((iteration + 1) / WARM_UP_ITERS, self.spent(iteration + 1) / WARM_UP_SHARE, 1.0) ** 2

    def with_expected_updates(self) -> PolicyConfig:
        """The policy with a `lr_decay_iters`, for a schedule of the user's, which can count only updates."""
        config, learn = self._config, self._config.policy.learn
        rounds = config.max_env_step / config.population.size / config.policy.collect.n_sample
        updates = min(math.ceil(rounds * learn.update_per_collect), config.max_train_iter or math.inf)
        length = learn.lr_decay_iters or (config.from_data and config.max_train_iter) or int(updates)
        return replace(config.policy, learn=replace(learn, lr_decay_iters=length))
