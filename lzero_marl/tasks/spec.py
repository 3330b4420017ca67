"""What a model takes in. No weight depends on the size of the team or the map."""

from dataclasses import dataclass, field
from typing import Any

from lzero_marl.config.policy import FeatureKind


@dataclass(frozen=True)
class Spec:
    """Fixed when a run starts, and kept in its checkpoints."""

    family: str
    entity_size: int
    plain_actions: int  # action `plain_actions + j`, where there is one, targets entity row `1 + j`
    targeted_actions: bool
    frames: int
    features: list[str]  # empty for a scalar model, which predicts the reward itself
    task_vectors: list[list[float]]  # the trained z, [Z, D]
    learned: bool = False  # whether the features are learned; the last is then the residual, reward - phi . w
    task_weights: dict[str, list[float]] = field(default_factory=dict)  # w by task, where it was learned or adapted
    action_parts: int = 1
    continuous: bool = False  # whether each part's choices are points along an axis
    layouts: dict[str, str] = field(default_factory=dict)  # by task: the spaces of the user's own environment, as JSON
    log_columns: list[int] = field(default_factory=list)  # of a row, which go in as sign(x) * log(1 + |x|)
    linear_range: float | None = 5.0  # beyond this many of its scales, an input grows only as its logarithm
    memory_gain: float = 0.05  # of a recurrent state in a row. At 1 a model learns its past luck by heart.
    pictures: list[list[int]] = field(default_factory=list)  # as in `Task`
    picture_map: int | None = None  # the side that pictures are pooled to after two convolutions; None pools nothing
    greedy: bool = False  # whether it plays greedily, and not by sampling. Evaluations decide that anew.
    feature_kind: FeatureKind = "transition"  # of learned features
    task_encoder: bool = False  # whether one was learned with them
    kinds: list[str] = field(default_factory=list)  # of agent, if each has networks of its own
    state_size: int = 0  # of the global state, if training uses it

    @property
    def reading(self) -> dict[str, Any]:
        """How its weights expect to be given a row. A model that starts from them must keep to it."""
        names = "pictures", "picture_map", "log_columns", "linear_range", "memory_gain"
        return {name: getattr(self, name) for name in names}

    @property
    def takes_rewards(self) -> bool:
        """Whether a reward can be given by the names of the environment's features."""
        return bool(self.features) and not self.learned

    @property
    def follows_any_z(self) -> bool:
        """Whether it trains for z in every direction, and so takes only the direction of a z."""
        return self.feature_kind == "hilbert"

    @property
    def num_features(self) -> int:
        return len(self.task_vectors[0])
