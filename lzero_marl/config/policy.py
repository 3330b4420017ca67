"""The keys under `policy`: the model, the search and the learner."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from lzero_marl.config.keys import DerivedBool, DerivedFloat, DerivedInt, key

PolicyType = Literal[
    "ma_muzero",
    "ma_efficientzero",
    "ma_sampled_efficientzero",
    "sf_muzero",
    "sf_efficientzero",
    "sf_sampled_efficientzero",
    "ma_q",
    "sf_q",
    "ma_bc",
    "ma_ppo",
]
FeatureKind = Literal["transition", "difference", "hilbert"]
Family = Literal["planning", "action_values", "policy_gradient"]  # each has a model, a planner and an objective
Schedule = Literal["constant", "linear", "cosine", "exponential", "inverse"]
TRAINING_SIMULATIONS, PLAY_SIMULATIONS = 5, 8
SIMULATOR_STEPS = 64
USUAL_DEPTH = 2
SELDOM_PAID = "for [a seldom paid team](method.md#what-follows-from-the-task)"
WITH_AIDS = "with [the aids](method.md#what-follows-from-the-task)"


@dataclass(frozen=True)
class SearchOptions:
    """How a search selects. The defaults are mctx's."""

    algorithm: Literal["gumbel", "puct"] = key("gumbel", "Gumbel MuZero's selection, or MuZero's PUCT.")
    temperature: float = key(
        1.0, "Scale of the Gumbel noise; for PUCT, the temperature on the visit counts. 0 is greedy.", low=0
    )
    max_depth: int | None = key(None, "Deepest node of a tree; null is no limit.", low=1)
    min_q_range: float = key(
        1e-8, "Q is rescaled to [0, 1] as if its range were at least this, so that smaller gaps count less.", above=0
    )
    max_considered: int = key(16, "Gumbel: most root actions drawn, without replacement.", low=1)
    rescale: bool = key(True, "Gumbel: whether Q is rescaled to [0, 1]. PUCT always does it.")
    value_scale: float = key(0.1, "Gumbel: weight of Q against the logits.", low=0)
    visit_offset: float = key(50.0, "Gumbel: Q is weighted by this plus the largest visit count.", low=0)
    pb_c_init: float = key(1.25, "PUCT: weight of the prior.", low=0)
    pb_c_base: float = key(19652.0, "PUCT: visits over which the prior's weight grows.", above=0)
    dirichlet_fraction: float = key(0.25, "PUCT: share of noise in the root's prior.", low=0, high=1)
    dirichlet_alpha: float = key(0.3, "PUCT: concentration of the root's noise.", above=0)


@dataclass(frozen=True)
class SearchConfig(SearchOptions):
    """The search of a learned model, which gets Q in units of its mean error on recent batches."""

    model: Literal["learned", "simulator"] = key(
        "learned", "`simulator` [plans in copies of the real environment](simulator.md), and is centralised."
    )
    max_depth: int | None = key(
        0,
        f"Deepest node of a tree. 0 is as deep as the model is unrolled, up to {USUAL_DEPTH}, and null is no limit. "
        "Deeper, it exploits the model.",
        low=0,
    )
    min_q_range: float = key(1.0, "Q is rescaled as if its range were at least this many of its mean errors.", above=0)
    rescale: bool = key(False, "Gumbel: rescale Q to [0, 1], as mctx does, which makes noise a confident choice.")
    value_scale: DerivedFloat = key(
        None,
        "Gumbel: weight of Q. Times `visit_offset`, it is the logits that an action gains by raising the team's value "
        "by Q's mean error. null [follows from the task](method.md#what-follows-from-the-task).",
        low=0,
    )
    num_simulations: int | None = key(
        None,
        f"Simulations per decision; 0 plays the prior, with no search. null is {TRAINING_SIMULATIONS} in training and "
        f"its evaluations, and {PLAY_SIMULATIONS} when a checkpoint plays. With the simulator, it is that many of its "
        f"steps, and null is {SIMULATOR_STEPS}.",
        low=0,
    )
    sampled_actions: int | None = key(
        None,
        "Sampled and coordinated search: actions drawn from the prior. null is one a simulation, up to "
        "`max_considered`.",
        low=1,
        high=4096,
    )
    coordinated: bool = key(
        False, "For teams that can communicate: one tree searches joint actions, from all the agents' observations."
    )
    fused: bool = key(True, "Run the network in native code where it can be; false always calls torch.")

    @property
    def simulations(self) -> int:
        """Of the learned model, which also gives the value targets beside a simulator."""
        if self.num_simulations is None or (self.model == "simulator" and self.num_simulations):
            return TRAINING_SIMULATIONS
        return self.num_simulations

    @property
    def simulator_steps(self) -> int:
        """For each decision; 0 without the simulator."""
        if self.model == "learned":
            return 0
        return SIMULATOR_STEPS if self.num_simulations is None else self.num_simulations

    @property
    def drawn_actions(self) -> int:
        return (self.sampled_actions or min(self.simulations, self.max_considered)) if self.simulations else 1


@dataclass(frozen=True)
class ModelConfig:
    encoder: str | None = key(None, "Your own encoder: a function, `module:function` or `file.py:function`.")
    width: DerivedInt = key(
        None,
        "Width of an entity's vector in the encoder. null is 48, or 96 if an observation is one row.",
        low=1,
        high=4096,
    )
    layers: int = key(1, "Attention layers in the encoder.", low=0, high=64)
    heads: int = key(3, "Attention heads; must divide `width`.", low=1)
    latent_size: int = key(96, "Size of the latent state.", low=2, high=8192)
    hidden_size: int = key(128, "Hidden width of the dynamics and the heads.", low=1, high=8192)
    action_size: int = key(32, "Size of an action's embedding.", low=1, high=4096)
    memory_size: int = key(32, "Size of the value prefix's memory (EfficientZero).", low=1, high=4096)
    recurrent: DerivedBool = key(
        None,
        "Each agent has a [recurrent state](method.md#memory) of its episode. null is true, unless the task is known "
        "not to need one.",
    )
    recurrent_size: int = key(32, "Size of that state.", low=1, high=4096)
    shared: bool = key(True, "false gives [each kind of agent](options.md#unshared-weights) networks of its own.")


@dataclass(frozen=True)
class LearnConfig:
    update_per_collect: int = key(16, "Updates after each collection.", low=1)
    batch_teams: DerivedInt = key(
        None,
        "Whole teams in a batch, with [targets for their means](method.md#team-targets). null is 32, or 64 in a run "
        "with stages, and for `ma_ppo` a quarter of a collection.",
        low=1,
        high=65536,
    )
    unroll_steps: DerivedInt = key(
        None,
        f"Steps the model is unrolled, and the length of a value prefix. null is 1, or 3 {WITH_AIDS}.",
        low=1,
        high=100,
    )
    td_steps: int = key(5, "Steps in a window, whose end the targets bootstrap from; above `unroll_steps`.", high=1000)
    growing_horizon: DerivedBool = key(
        None,
        "Training starts at a discount of 0.95, which then [rises to `policy.discount`](method.md#the-horizon). "
        "null is true for a new team whose discount is above 0.985.",
    )
    td_lambda: float = key(0.7, "Below 1, targets also bootstrap from the steps inside the window.", low=0, high=1)
    bootstrap: Literal["network", "search"] = key(
        "search", "Bootstrap from the target network, or from a reanalysing search of it."
    )
    correct_returns: bool = key(
        True, "With `bootstrap: search`, returns get back what exploring later in the window cost, by the search."
    )
    reanalyse_ratio: DerivedFloat = key(
        None,
        "Share of windows whose policy targets are searched again. null is 1, or 0 with the simulator.",
        low=0,
        high=1,
    )
    reanalyse_steps: int = key(6, "How many leading steps of such a window are searched again.", low=1)
    burn_in: DerivedInt = key(
        None,
        "With a recurrent state: steps before a window that it reads again, and learns from. null is 24, and fewer for "
        "large pictures and short episodes.",
        low=0,
        high=1000,
    )
    novelty_weight: float = key(
        0.0, "The largest [bonus for a novel observation](options.md#novelty), over the largest reward.", low=0
    )
    stale_iters: int = key(
        1000, "EfficientZero: a target bootstraps one step sooner for every this many updates of its age.", low=1
    )
    optimiser: Literal["adamw", "soap"] = key(
        "soap", "[SOAP](method.md#the-optimiser) learns more from each update, and takes longer over it."
    )
    learning_rate: DerivedFloat = key(
        None, "The learning rate at the start. null is 0.0015, or 0.0006 with `run.imitate`.", above=0, high=1
    )
    lr_schedule: Schedule = key("cosine", "How the rate falls; `inverse` is 1/T.")
    lr_decay_iters: int | None = key(
        None, "Updates over which the rate falls; it then stays. null is the whole budget.", low=1
    )
    lr_final_ratio: float = key(0.1, "The final rate over the first.", above=0, high=1)
    weight_decay: float = key(1e-4, "Decoupled weight decay.", low=0)
    max_grad_norm: float = key(5.0, "The gradient is scaled down to this norm.", above=0)
    target_rate: DerivedFloat = key(
        None,
        "How far the target network moves per update, applied after each round of updates. "
        "null is 0.05, and 1 for `ma_ppo`.",
        above=0,
        high=1,
    )
    policy_weight: float = key(1.0, "Weight of the policy loss.", low=0)
    entropy_weight: DerivedFloat = key(
        None,
        "Bonus for the prior's entropy, which keeps good actions open. Online, it falls to 0.3 of this. null is 0.3 "
        f"over the team's size, or 0.04 {SELDOM_PAID}, 0.1 {WITH_AIDS}, and 0.2 with `run.imitate`. "
        "It is more for [rivals](method.md#rivals) in short games, and 0.01 for `ma_ppo`.",
        low=0,
    )
    behaviour_weight: DerivedFloat = key(
        None,
        "Weight of advantage-weighted regression on the played actions. Online, it fades if there is a search. "
        f"null is 0, or 2 {SELDOM_PAID}, {WITH_AIDS} and with no search.",
        low=0,
    )
    behaviour_temperature: float = key(
        0.5, "An action counts e times more for each so many of Q's mean errors that it gained.", above=0
    )
    imitation_weight: float = key(3.0, "Weight of the loss on the advice of `run.imitate`. It fades.", low=0)
    value_weight: float = key(200.0, "Weight of the value (psi) loss.", low=0)
    value_limit: DerivedFloat = key(
        None,
        "That weight is lowered while the weighted loss would be above this, and 0 is no limit. "
        f"null is 0.5 for a team that plans, and 0 for a single agent and {WITH_AIDS}.",
        low=0,
    )
    reward_weight: float = key(10.0, "Weight of the reward (phi) or value prefix loss.", low=0)
    consistency_weight: DerivedFloat = key(None, f"Weight of the consistency loss. null is 0, or 2 {WITH_AIDS}.", low=0)
    loss_weights: dict[str, float] = key(
        dict, "Weights by the name of any loss of the algorithm, your own too. They take the place of the keys above."
    )
    reward_scale: float | None = key(
        None, "The unit in which rewards and values are learned; null takes both from the data.", above=0
    )


@dataclass(frozen=True)
class CollectConfig:
    n_sample: DerivedInt = key(
        None,
        "Team steps in each collection, rounded up to a step of every environment. null is 128, and up to 2,048 for "
        "[a large budget](method.md#the-budget).",
        low=1,
    )
    warmup_episodes: int = key(0, "Episodes at the start that are played at random.", low=0)
    imitation_steps: DerivedInt = key(
        None,
        "Team steps that `run.imitate` plays itself. With 0 the run does not use that player. null is 15% of the "
        "budget, up to 10,000, or 0 if the player fails [its audition](players.md#the-audition).",
        low=0,
    )
    epsilon_start: DerivedFloat = key(
        None,
        "Chance that an agent acts at random, at the start. null is 1, or 0.1 with `--init`, 0.04 with `--imitate` "
        "and 0 for `ma_ppo`.",
        low=0,
        high=1,
    )
    epsilon_end: DerivedFloat = key(
        None, "That chance at the end of its decay. null is 0.02, and 0 for `ma_ppo`.", low=0, high=1
    )
    epsilon_decay_steps: int | None = key(
        None, "Team steps over which epsilon falls linearly; null is 20% of the budget.", low=1
    )
    rare_actions_first: bool = key(
        True, "A random action is drawn in inverse proportion to how often it has been legal, and not uniformly."
    )
    segment_steps: int = key(50, "A longer episode enters the buffer in pieces of this length.", low=1)


@dataclass(frozen=True)
class EvalConfig:
    eval_freq: DerivedInt = key(None, "Updates between evaluations. null is a twentieth of the budget.", low=1)
    temperature: float | None = key(
        None,
        "The search's temperature when a checkpoint plays. null is 0 (greedy) or 1 (sampling), [as the evaluations "
        "decide](method.md#greedy-or-sampled-play).",
        low=0,
    )
    value_scale: DerivedFloat = key(
        None,
        "The search's `value_scale` when a checkpoint plays. null is 0.02, or 0.01 for "
        "rivals who move at once in a constant-sum game.",
        low=0,
    )
    final_episodes: DerivedInt = key(
        None,
        "Episodes per row of the closing table; 0 leaves the table out. "
        "null is about 10,000 steps' worth, from 32 to 1,000.",
        low=0,
    )


@dataclass(frozen=True)
class BufferConfig:
    capacity: DerivedInt = key(
        None,
        "Steps kept, counting each agent's apart. null is a million team steps, or as many as fit in 1 GB.",
        low=2,
        high=100_000_000,
    )
    recency_exponent: DerivedFloat = key(
        None,
        "A step counts in proportion to the updates before it was played, to this power. "
        f"null is 0 for a single agent and with `--imitate`, 2 for a team, 4 for rivals and {SELDOM_PAID}, "
        f"and otherwise 1 {WITH_AIDS}.",
        low=0,
        high=8,
    )
    priority_exponent: float = key(1.0, "Half of a batch is drawn by value error to this power.", low=0, high=1)
    importance_exponent: float = key(1.0, "How far the loss corrects for that. Below 1, it is biased.", low=0, high=1)


@dataclass(frozen=True)
class FeatureConfig:
    kind: FeatureKind = key(
        "transition", "[What the pretrain stage learns](transfer.md#learned-features). `hilbert` needs no reward."
    )
    count: int = key(4, "How many features the pretrain stage learns.", low=1, high=256)
    mixer: Literal["attention", "sum"] = key("attention", "How the agents' phi become the team's.")
    w_low: float = key(0.1, "Least weight in a learned w. Left free, w shrinks to zero or cancels in signs.")
    w_high: float = key(1.0, "Greatest weight in a learned w.")
    inverse_weight: float = key(0.1, "Weight of the inverse dynamics loss.", low=0)
    weigh_rare_actions: bool = key(False, "In that loss every action counts the same, however seldom it is played.")
    reward_weight: float = key(10.0, "Weight of the loss on phi . w against the reward.", low=0)
    sparsity_weight: float = key(0.02, "Weight of phi's size, which silences what no reward needs.", low=0)
    task_encoder: bool = key(False, "Also learn a network that reads episodes and gives w, for `adapt.fit`.")


@dataclass(frozen=True)
class QConfig:
    mixer: Literal["none", "vdn", "qmix", "qplex"] = key(
        "qmix", "Independent Q, a sum, monotonic attention (QMIX for any team size), or QPLEX."
    )
    steps: int = key(3, "Steps that a target sums before it bootstraps.", low=1, high=100)
    temperature: float = key(
        0.02, "Q over this, in units of the largest return, gives the logits for CQL, cloning and acting.", above=0
    )
    cql_weight: float = key(0.0, "Weight of the CQL term; with `cql_target`, where it starts.", low=0)
    cql_target: float | None = key(None, "Lagrangian CQL: the weight moves so as to hold the term at this.", low=0)
    cloning_iters: int = key(0, "Updates at the start that only clone the data's actions.", low=0)


@dataclass(frozen=True)
class PPOConfig:
    clip: float = key(0.2, "How far an action's probability may move in a round, as a share of itself.", above=0)
    gae_lambda: float = key(0.95, "Lambda of the generalised advantage estimate.", low=0, high=1)
    value_weight: float = key(1.0, "Weight of the critic's loss. The critic shares the policy's encoder.", low=0)


@dataclass(frozen=True)
class OtherConfig:
    replay_buffer: BufferConfig = field(default_factory=BufferConfig)


@dataclass(frozen=True)
class PolicyConfig:
    type: PolicyType = key("ma_muzero", "The algorithm. In a Python config it is `create_config.policy.type`.")
    algorithm: str | None = key(
        None, "[Your own algorithm](extending.md): an `Algorithm`, `module:NAME` or `file.py:NAME`. It sets `type`."
    )
    options: dict[str, Any] = key(dict, "The keys that your own algorithm declares.")
    cuda: bool = key(False, "Run the networks on the GPU.")
    discount: DerivedFloat = key(
        None,
        "Discount per step. null is 1 - 1 / [the horizon](method.md#the-horizon), within 0.95 and 0.995.",
        low=0,
        high=1,
    )
    task_vectors: list[dict[str, float]] | None = key(
        None,
        "Successor features: the rewards trained on, as non-negative weights by feature name. Each gets an equal "
        "share of the steps. null is the environment's own reward for half the steps, and each feature alone for "
        "the rest.",
    )
    model: ModelConfig = field(default_factory=ModelConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    learn: LearnConfig = field(default_factory=LearnConfig)
    collect: CollectConfig = field(default_factory=CollectConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    q: QConfig = field(default_factory=QConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)
    other: OtherConfig = field(default_factory=OtherConfig)

    @property
    def plans(self) -> bool:
        return self.type.endswith("zero")

    @property
    def family(self) -> Family:
        return "planning" if self.plans else "policy_gradient" if self.type == "ma_ppo" else "action_values"

    @property
    def clones(self) -> bool:
        return self.type == "ma_bc"

    @property
    def successor_features(self) -> bool:
        return self.type.startswith("sf_")

    @property
    def sampled(self) -> bool:
        return "sampled" in self.type or self.search.coordinated

    @property
    def draws_actions(self) -> bool:
        """It never lists every action, so an action may have several parts."""
        return self.sampled or self.family == "policy_gradient"

    @property
    def efficient(self) -> bool:
        return self.type.endswith("efficientzero")

    def search_for(self, evaluating: bool, greedy: bool) -> SearchConfig:
        """The search of training, or that of a model which plays greedily or by sampling."""
        search, play = self.search, self.eval
        if search.max_depth == 0:
            search = replace(search, max_depth=min(self.learn.unroll_steps, USUAL_DEPTH))
        if not evaluating:
            return search
        decided = 0.0 if greedy else 1.0
        temperature = decided if play.temperature is None else play.temperature
        return replace(search, temperature=temperature, value_scale=play.value_scale)

    def for_play(self) -> "PolicyConfig":
        """A checkpoint that only plays can afford more simulations than training can."""
        if self.search.num_simulations is not None or self.search.model == "simulator":
            return self
        return replace(self, search=replace(self.search, num_simulations=PLAY_SIMULATIONS))
