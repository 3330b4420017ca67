"""What a model takes in. No weight depends on the size of the team or the map."""

from dataclasses import asdict, dataclass, field
from typing import Any

from lzero_marl.config.checking import build
from lzero_marl.config.policy import FeatureKind

STORED_TARGETED = "aimed_actions"  # the name of `targeted_actions` in checkpoints
# What format 1 lacks, with the values that it implies.
ADDED: dict[str, Any] = {
    "standardised": False,
    "pictures": [],
    "alone": False,
    "feature_kind": "transition",
    "task_encoder": False,
    "kinds": [],
    "state_size": 0,
}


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
    standardised: bool = False  # whether the model has `Units`
    pictures: list[list[int]] = field(default_factory=list)  # as in `Task`
    alone: bool = False  # whether the search's defaults are those for agents with no teammates
    feature_kind: FeatureKind = "transition"  # of learned features
    task_encoder: bool = False  # whether one was learned with them
    kinds: list[str] = field(default_factory=list)  # of agent, if each has networks of its own
    state_size: int = 0  # of the global state, if training uses it

    @classmethod
    def from_stored(cls, values: Any) -> "Spec":
        if isinstance(values, dict):
            values = {"targeted_actions" if name == STORED_TARGETED else name: each for name, each in values.items()}
        return build(cls, values, "spec.")

    def stored(self) -> dict[str, Any]:
        values = {STORED_TARGETED if name == "targeted_actions" else name: each for name, each in asdict(self).items()}
        return {name: each for name, each in values.items() if name not in ADDED or each != ADDED[name]}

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
