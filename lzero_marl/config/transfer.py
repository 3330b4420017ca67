"""The keys of datasets, and of each transfer stage."""

from dataclasses import dataclass
from typing import Literal, get_args

from lzero_marl.config.keys import key
from lzero_marl.config.policy import PolicyType, Schedule

Stage = Literal["collect", "pretrain", "offline", "zero_shot", "adapt", "online"]
Quality = Literal["random", "medium", "expert", "medium-replay", "expert-replay", "medium-expert"]
Part = Literal["features", "encoder", "actions", "joint", "dynamics", "prediction", "mixer"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class DataConfig:
    root: str = key("data", "The folder of datasets.")
    paths: dict[str, str] = key(dict, "A dataset of any format by task, in place of the search under `root`.")
    quality: str | dict[str, str] = key("expert", "One quality, or a map from task to quality.")
    max_episodes: int | None = key(None, "Most episodes used per task, spread evenly; null is all.", low=1)
    episodes: int = key(1000, "The collect stage: episodes recorded per task.", low=1)
    policy: PolicyType = key("ma_efficientzero", "The collect stage: the algorithm that is trained and recorded.")
    medium_score: float = key(0.5, "Collecting: the win rate, or else return, of a medium policy (`--until`).")
    expert_score: float = key(0.98, "Collecting: that of an expert.")
    max_env_step: int = key(200_000, "Collecting: the step cap on that training.", low=1)
    check_iters: int = key(32, "Collecting: updates between checks of the score.", low=1)
    check_episodes: int = key(64, "Collecting: episodes in each check.", low=1)


@dataclass(frozen=True)
class PretrainConfig:
    max_train_iter: int = key(1500, "Budget in updates.", low=1)
    batch_size: int = key(64, "Team steps in a batch.", low=1, high=65536)
    learning_rate: float = key(
        1e-3, "The learning rate at the start. Above 1e-3 the loss can spike late.", above=0, high=1
    )
    lr_schedule: Schedule = key("cosine", "How the rate falls.")
    lr_decay_iters: int = key(1500, "Updates over which it falls.", low=1)


@dataclass(frozen=True)
class OfflineConfig:
    max_train_iter: int = key(4000, "Budget in updates.", low=1)
    learning_rate: float = key(2.5e-3, "The learning rate at the start.", above=0, high=1)
    weight_decay: float = key(0.2, "Decoupled weight decay. With less, the model learns fixed data by heart.", low=0)
    lr_schedule: Schedule = key("cosine", "How the rate falls.")
    lr_decay_iters: int = key(4000, "Updates over which it falls.", low=1)
    bootstrap: Literal["network", "search"] = key(
        "network", "What reanalysed psi targets bootstrap from. A search overrates actions that the data lacks."
    )
    policy_weight: float = key(1.0, "Weight of the search's policy target.", low=0)
    behaviour_weight: float = key(1.0, "Weight of advantage-weighted regression, which stays near the data.", low=0)
    value_factor: float = key(
        0.2,
        "Times `policy.learn.value_weight`. Values that fit fixed data closely carry less well to new tasks.",
        low=0,
    )
    entropy_weight: float = key(0.05, "Bonus for the prior's entropy.", low=0)


@dataclass(frozen=True)
class AdaptConfig:
    tasks: list[str] = key(list, "The tasks to adapt to; empty is `online.tasks`, or else `env.eval_tasks`.")
    episodes: int = key(20, "Episodes played per task.", low=1)
    fit: Literal["least_squares", "task_encoder"] = key("least_squares", "What gives w from those episodes.")
    ridge: float = key(1e-3, "Pull of w towards the trained mean, as a share of the features' energy.", above=0)


@dataclass(frozen=True)
class OnlineConfig:
    tasks: list[str] = key(list, "The tasks to fine-tune on; empty is `env.tasks`. The budget is `max_env_step`.")
    learning_rate: float = key(3e-4, "The learning rate.", above=0, high=1)
    epsilon: float = key(0.01, "Chance of a random action. A high one destroys the offline policy.", low=0, high=1)
    freeze: list[Part] = key(lambda: ["features"], "Parts of the model that stay as they are.")
    rehearsal_weight: float = key(
        1.0, "Weight of the offline stage's loss on the datasets of `env.tasks`, which keeps their skills.", low=0
    )
    anneal_iters: int = key(500, "Updates over which the weight of reward - phi . w rises from 0 to 1.", low=1)
    eval_freq: int = key(200, "Updates between evaluations, or a twentieth of the budget if that is fewer.", low=1)
