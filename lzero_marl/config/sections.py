"""The typed config. With `policy.py` and `transfer.py` it is the one home of every default."""

from dataclasses import dataclass, field
from typing import Literal

from lzero_marl.config.keys import DerivedInt, key
from lzero_marl.config.policy import PolicyConfig
from lzero_marl.config.transfer import AdaptConfig, DataConfig, OfflineConfig, OnlineConfig, PretrainConfig, Stage


@dataclass(frozen=True)
class ManagerConfig:
    type: Literal["base", "subprocess"] = key(
        "base", "`subprocess` gives each environment a process, which is faster only if a step takes over about 1 ms."
    )
    step_timeout: float | None = key(None, "Seconds after which a step is an error; null is 600.", above=0)
    reset_timeout: float | None = key(None, "The same for a reset.", above=0)
    connect_timeout: float = key(60.0, "`subprocess`: seconds to wait for a process to start.", above=0)
    max_retry: int = key(1, "Attempts at a step or a reset that raises.", low=0)
    retry_type: Literal["reset", "renew"] = key("reset", "Whether a failed reset is tried in a new environment.")
    retry_waiting_time: float = key(0.1, "Seconds between attempts at a reset.", low=0)


@dataclass(frozen=True)
class NewReward:
    task: str = key("", "The task to play.")
    reward: dict[str, float] = key(dict, "Weights by feature name.")


@dataclass(frozen=True)
class EnvConfig:
    tasks: list[str] = key(
        list, "The tasks trained on: ids, `Task` objects, or functions that make your own environment."
    )
    eval_tasks: list[str] = key(list, "Further tasks that are only evaluated.")
    judged_tasks: list[str] = key(
        list, "If given, only these of `tasks` are evaluated, and the rest just help training."
    )
    eval_rewards: list[NewReward] = key(
        list,
        "New rewards for the closing table, each `{task: ID, reward: {NAME: WEIGHT}}`. "
        "One is skipped if the model has no named features, or its task is in neither list above.",
    )
    frames: DerivedInt = key(None, "Latest observations that an agent sees together. null is 1.", low=1, high=64)
    global_state: bool = key(False, "Use the environment's [global state](options.md#the-global-state) in training.")
    entities: str | None = key(None, "Your own environment: a function from an agent's observation to entity rows.")
    rewards: Literal["sum", "shared", "own"] | None = key(
        None,
        "Your own environment: every agent learns the sum of the rewards; or a reward that all are handed in common, "
        "which counts once; or each learns its own, as rivals must. null is [decided from how the agents are "
        "paid](environments/own.md#rewards).",
    )
    agents: int | None = key(
        None, "Your own environment: how many agents it has, if its spaces are `Tuple`s that leave that open.", low=1
    )
    features: list[str] = key(
        list,
        "Your own environment: the reward's named parts. They are the entries of a vector reward, in order, or else "
        "keys of each agent's info. What they leave of a scalar reward is the feature `rest`.",
    )
    teams: dict[str, list[str]] = key(dict, "Your own environment: the agents who share a reward, by the team's name.")
    partners: dict[str, str | list[str]] = key(
        dict,
        "Agents who are [played and not trained](players.md#partners): a player for each, or a list of players from "
        "which each episode draws one.",
    )
    metrics: list[str] = key(
        list,
        "Your own environment: keys of the last step's info, whose [means are reported](players.md#your-own-metrics).",
    )
    shaping: str | None = key(
        None,
        "Your own environment: a key of each agent's info that is [added to its reward in training]"
        "(environments/own.md#a-shaped-reward), and fades over half the budget.",
    )
    image_pixels: int | None = key(
        None,
        "Your own environment: a larger picture is shrunk to this many pixels. "
        "null is 96 x 96, and fewer for over 9 channels.",
        low=1,
    )
    action_bins: int | None = key(
        None,
        "Your own environment: evenly spaced values on each axis of a Box action. "
        "null is 201, and fewer for over two axes.",
        low=2,
        high=1000,
    )
    layouts: list[str] = key(
        list,
        "Your own environment: how a trained model reads its spaces, where a new one would differ. It is filled in "
        "from the checkpoint that a run starts from.",
    )
    time_limit: int = key(
        10_000, "Unless the task has a limit, an episode that gets this long is cut, and scores say so.", low=1
    )
    collector_env_num: DerivedInt = key(
        None,
        "Environments that collect side by side. null is 8, and up to 64 for [a large budget](method.md#the-budget).",
        low=1,
        high=4096,
    )
    evaluator_env_num: int = key(16, "Environments that evaluate side by side.", low=1, high=4096)
    n_evaluator_episode: DerivedInt = key(
        None,
        "Episodes per task in each evaluation during training. 0 turns all evaluation off. "
        "null is about 1,600 steps' worth, from 16 to 1,000.",
        low=0,
    )
    stop_value: float | None = key(None, "Stop once the mean return on `tasks` reaches this.")
    stop_on: Literal["return", "win_rate"] = key("return", "With `win_rate`, tasks that have one stop on that instead.")
    manager: ManagerConfig = field(default_factory=ManagerConfig)


@dataclass(frozen=True)
class RunConfig:
    threads: int = key(2, "CPU threads. From 2 up, targets are computed beside the updates.", low=1, high=256)
    log_iters: int = key(100, "Updates between rows of losses.", low=1)
    save_seconds: float = key(30.0, "Seconds between writes of `ckpt_latest.pth.tar`.", low=0)
    checkpoint_iters: int | None = key(None, "Updates between `iteration_N.pth.tar` files; null keeps none.", low=1)
    keep_episodes: bool = key(False, "Keep the judged task's training episodes in the checkpoint, for replay sets.")
    init: str | None = key(None, "The run whose weights this one starts from (`--init`).")
    imitate: str | None = key(None, "The player that it [imitates first](players.md#imitating) (`--imitate`).")
    note: str = key("", "Free text kept with the run (`--note`).")
    method: str = key("", "Its method's name in reports. Runs of one name may differ in config and tasks.")
    tags: list[str] = key(list, "Labels kept with the run (`--tag`).")
    wandb: Literal["offline", "online"] | None = key(None, "Also log to W&B: in the run folder, or to your account.")
    wandb_project: str = key("lzero-marl", "The W&B project.")
    collectors: int = key(
        0, "Ray actors that collect, each with `env.collector_env_num` environments; 0 uses none.", low=0, high=1024
    )
    reanalysers: int = key(0, "Ray actors that compute a planner's targets; 0 uses none.", low=0, high=1024)
    max_staleness: int = key(
        32, "Most updates by which a collecting actor's weights are behind when its steps reach the buffer.", low=0
    )
    address: str | None = key(None, "The Ray cluster for those actors; null starts Ray on this machine.")


@dataclass(frozen=True)
class PopulationConfig:
    size: int = key(
        1, "[Members](options.md#populations) that learn from each other's steps; 1 is none.", low=1, high=64
    )
    mode: Literal["sharing", "diversity", "curiosity"] = key(
        "diversity", "Members only share their steps; or their distance is also a bonus in the loss, or in the reward."
    )
    distance: Literal["kl", "squared"] = key("squared", "How the distance between two members' priors is measured.")
    delayed: bool = key(True, "The distance is from all members' target networks, and not from the others as they are.")
    weight: float = key(1.0, "Weight of the distance; with a soft constraint, where it starts.", above=0)
    constraint: Literal["none", "soft", "hard"] = key(
        "soft", "The weight stays; or moves to hold the distance at `target`; or is 0 while the distance is above it."
    )
    target: float = key(0.1, "The mean distance that a constraint aims at.", above=0)
    bisector: bool = key(
        False, "`diversity`: step along the bisector of its gradient and the task's. A constraint is then a hard one."
    )


@dataclass(frozen=True)
class Config:
    exp_name: str = key("runs/experiment", "Without `--out`, the run folder is this plus `_seedN`.")
    seed: int = key(0, "Seeds the weights, the episodes and the search.", low=0, high=2**32 - 1)
    max_env_step: int = key(100_000, "Budget in team steps; the last collection may pass it.", low=1)
    max_train_iter: int | None = key(None, "Budget in updates, and a cap on each stage; null is no limit.", low=1)
    max_seconds: float | None = key(None, "Budget in seconds, and a cap on each stage; null is no limit.", above=0)
    stages: list[Stage] = key(list, "The transfer stages to run (`--stages`); empty is plain online training.")
    env: EnvConfig = field(default_factory=EnvConfig)
    policy: PolicyConfig = field(default_factory=PolicyConfig)
    population: PopulationConfig = field(default_factory=PopulationConfig)
    run: RunConfig = field(default_factory=RunConfig)
    data: DataConfig = field(default_factory=DataConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    offline: OfflineConfig = field(default_factory=OfflineConfig)
    adapt: AdaptConfig = field(default_factory=AdaptConfig)
    online: OnlineConfig = field(default_factory=OnlineConfig)

    @property
    def stage(self) -> Stage | None:
        """The stage, in the config of one."""
        return self.stages[0] if len(self.stages) == 1 else None

    @property
    def teacher(self) -> str | None:
        """The player of `run.imitate`, unless it has been left out."""
        return None if self.policy.collect.imitation_steps == 0 else self.run.imitate

    @property
    def from_data(self) -> bool:
        return self.stage in ("pretrain", "offline")
