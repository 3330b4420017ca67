"""What each stage trains, on which objective, and from which labels. A run picks its regime once."""

import zlib
from dataclasses import replace

import numpy as np

from lzero_marl.agent.native import NativeEncoders, feature_encoder_program
from lzero_marl.buffer import Record, Replay
from lzero_marl.config import Config
from lzero_marl.errors import UserError
from lzero_marl.learner.algorithm import ALGORITHMS, Algorithm, algorithm_for
from lzero_marl.learner.budget import bonus_left
from lzero_marl.learner.calibration import input_units, stored_rewards
from lzero_marl.learner.diversity import Diversity
from lzero_marl.learner.experience import model_features
from lzero_marl.learner.objectives.base import Objective
from lzero_marl.learner.objectives.features import TUNED_FEATURES, fitted_weights, pretraining_objective
from lzero_marl.learner.objectives.muzero import CRITIC, IMITATION
from lzero_marl.learner.objectives.novelty import NOVELTY
from lzero_marl.model import Backbone
from lzero_marl.targets import largest_magnitudes
from lzero_marl.tasks import Spec, Task, TaskSet
from lzero_marl.tasks.fitting import features_to_learn, reward_weights, spec_for
from lzero_marl.utils.seeds import stream

OWN_REWARD_SHARE = 0.25  # of the recorded steps, where a model trains for every z


class Regime:
    """Plain training, online or offline: the algorithm's objective moves all but the learned features."""

    predicts_values = True

    def __init__(self, config: Config) -> None:
        self.config, self.algorithm = config, algorithm_for(config.policy)
        _check_options(config, self.algorithm)
        objective = self.algorithm.objective
        if config.env.global_state and config.policy.plans:
            objective = replace(objective, losses={**objective.losses, "critic": CRITIC})
        if config.teacher:
            objective = replace(objective, losses={**objective.losses, "imitation": IMITATION})
        self.diversity = Diversity(config.population) if config.population.size > 1 else None
        objective = objective.with_weights(config.policy.learn.loss_weights)
        self.objective = self.diversity.objective(objective) if self.diversity else objective
        self.plans = config.policy.plans  # whether its targets come from a search

    @property
    def searches_alone(self) -> bool:
        """Whether each agent's step is the root of a search of its own."""
        return self.plans and not self.config.policy.search.coordinated

    def spec(self, tasks: TaskSet, source: Spec | None = None) -> Spec:
        return spec_for(self.config, tasks, source)

    def trains(self, parameter: str) -> bool:
        return not parameter.startswith("features.")

    def side_objectives(self, model: Backbone) -> list[Objective]:
        """Those whose losses are added to the main one's."""
        return [NOVELTY] if self.config.policy.learn.novelty_weight else []

    def encoder(self, model: Backbone) -> NativeEncoders:
        """The one that the objective trains."""
        return NativeEncoders.of(model, self.config.policy)

    def labels(self, model: Backbone, task: Task, record: Record) -> tuple[np.ndarray, np.ndarray]:
        """phi [R, D] for recorded episodes, and z: [D], or [R, D] for each step."""
        z = reward_weights(model.spec, task, None)
        if model.spec.follows_any_z:
            rng = stream("targets", self.config.seed, 2, zlib.crc32(record.actions.tobytes()))
            z = _among_random_directions(z, len(record.steps), rng)
        return model_features(model, task, record, residual=False), z

    def after_filling(self, model: Backbone, buffer: Replay) -> None:
        pass

    def after_update(self, model: Backbone) -> None:
        pass

    def after_round(self, model: Backbone, iteration: int, spent: float) -> None:
        """Online, the weight of what learned features leave of the reward rises to 1, and a novelty bonus fades."""
        if self.config.policy.learn.novelty_weight:
            model.novelty.share.fill_(bonus_left(spent))
        if model.spec.learned and not self.config.from_data:
            model.residual_weight.clamp_(min=min(iteration / self.config.online.anneal_iters, 1.0))

    def saved_spec(self, model: Backbone) -> Spec:
        return replace(model.spec, greedy=model.plays_greedily)


class FineTuning(Regime):
    """Trains what `online.freeze` does not name. Learned features that are not frozen go on fitting the reward."""

    def trains(self, parameter: str) -> bool:
        return parameter.partition(".")[0] not in self.config.online.freeze and parameter != "features.w"

    def side_objectives(self, model: Backbone) -> list[Objective]:
        tunes_features = model.spec.learned and "features" not in self.config.online.freeze
        return super().side_objectives(model) + ([TUNED_FEATURES] if tunes_features else [])


class Pretraining(Regime):
    """Learns the features and each task's w, and nothing else."""

    predicts_values = False

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.objective, self.plans = pretraining_objective(config.policy), False

    def spec(self, tasks: TaskSet, source: Spec | None = None) -> Spec:
        return spec_for(self.config, tasks, source, features_to_learn)

    def trains(self, parameter: str) -> bool:
        return parameter.startswith("features.")

    def encoder(self, model: Backbone) -> NativeEncoders:
        return NativeEncoders([(model.features.encoder, feature_encoder_program(model, self.config.policy))])

    def labels(self, model: Backbone, task: Task, record: Record) -> tuple[np.ndarray, np.ndarray]:
        """phi is the reward, and z marks the task."""
        return record.reward[:, None], np.array([name == task.name for name in model.spec.task_weights], np.float32)

    def after_filling(self, model: Backbone, buffer: Replay) -> None:
        rewards = stored_rewards(buffer)
        model.set_scales(*largest_magnitudes(rewards.phi, rewards.steps, self.config.policy.discount))
        model.features.unit.fill_(model.scales()[0])
        if not (units := model.features.units).rounds:  # a later run keeps them
            units.move_towards(*input_units(units, buffer, model.spec))
            units.rounds += 1

    def after_update(self, model: Backbone) -> None:
        limits = self.config.policy.features
        model.features.w.data.clamp_(limits.w_low, limits.w_high)

    def saved_spec(self, model: Backbone) -> Spec:
        learned = [[*w, 0.0] for w in self._task_weights(model)]
        return replace(
            model.spec, task_vectors=learned, task_weights=dict(zip(model.spec.task_weights, learned, strict=True))
        )

    def _task_weights(self, model: Backbone) -> list[list[float]]:
        return model.features.w.tolist()


class RewardFreePretraining(Pretraining):
    """Learns the features from no reward. Each task's w is then its least-squares fit, which changes no weight."""

    def trains(self, parameter: str) -> bool:
        return super().trains(parameter) and parameter != "features.w"

    def after_filling(self, model: Backbone, buffer: Replay) -> None:
        super().after_filling(model, buffer)
        model.features.unit.fill_(1.0)
        self._buffer = buffer

    def after_update(self, model: Backbone) -> None:
        pass

    def _task_weights(self, model: Backbone) -> list[list[float]]:
        rng = stream("targets", self.config.seed, 3)
        return fitted_weights(model, self._buffer, self.config.adapt.ridge, rng).tolist()


def _check_options(config: Config, algorithm: Algorithm) -> None:
    """Refuses those that would pass a part of the user's by."""
    stock, policy = ALGORITHMS[algorithm.type], config.policy
    own_targets = algorithm.objective.targets is not stock.objective.targets
    if config.population.size > 1 and own_targets:
        raise UserError(f"population.size above 1 cannot be combined with the targets of '{algorithm.name}'.")
    if config.teacher and own_targets:
        raise UserError(f"run.imitate cannot be combined with the targets of '{algorithm.name}'.")
    if not policy.model.shared and (algorithm.model, algorithm.planner) != (stock.model, stock.planner):
        raise UserError(
            f"policy.model.shared=false cannot be combined with the model or planner of '{algorithm.name}'."
        )


def _among_random_directions(w: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """[count, D]: w, or else a z on the sphere with no weight on the residual."""
    z = np.pad(rng.normal(size=(count, len(w) - 1)), ((0, 0), (0, 1)))
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    follows_w = (rng.random((count, 1)) < OWN_REWARD_SHARE) & w.any()
    return np.where(follows_w, w, z).astype(np.float32)


def regime_for(config: Config) -> Regime:
    pretraining = RewardFreePretraining if config.policy.features.kind == "hilbert" else Pretraining
    return {"pretrain": pretraining, "online": FineTuning}.get(config.stage or "", Regime)(config)
