"""What a task is. Axes: N agents, O numbers in a native observation, D features."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, suggest
from lzero_marl.tasks.vector import Seen, VectorEnv, Views
from lzero_marl.utils.global_streams import GlobalStreams
from lzero_marl.utils.sandbox import Sandbox
from lzero_marl.utils.user_code import Code

Recorded: TypeAlias = "np.ndarray | dict[Any, Recorded]"  # a file's observations [R, N, ...], nested like their space


class Observation(NamedTuple):
    """What each of B agents sees."""

    entities: np.ndarray  # [B, E, F] float32; row 0 is the agent itself
    present: np.ndarray  # [B, E] bool, the rows that the encoder reads
    legal: np.ndarray  # [B, A] bool


class Transition(NamedTuple):
    """`info` may have, at any step, "own_phi" [N, D], each agent's reward features, whose mean over a team is what
    it learns from in place of phi; "shares" [N], to weigh those otherwise; each agent's "terminations" and
    "truncations" [N]; and "blocked", how many agents a teammate got in the way of.

    At the end it may have "won"; "available" [D], the most of each feature on offer; "stats", numbers by name to
    report; and "dropped", if the episode should not count, since the engine failed or else was "interrupted".
    """

    observations: Any  # [N, O]
    phi: np.ndarray  # [D] the team's reward features
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Simulator(ABC):
    """One running environment. The same seed and actions should give the same episode, or a resumed run drifts."""

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """The observations [N, O]."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Transition: ...

    def render(self) -> np.ndarray | None:
        """An RGB frame, drawn without a display."""
        return None

    def global_state(self) -> np.ndarray | None:
        """[S], if the engine has one. It goes into datasets, and no agent sees it."""
        return None

    def training_state(self) -> np.ndarray | None:
        """[S], asked for only with `env.global_state`. No agent sees it."""
        return self.global_state()

    def native_views(self) -> Views | None:
        """For scripts, if the latest observations are not as the environment gave them."""
        return None

    def insist(self, exact: Sequence[Any]) -> None:
        """The next step plays these, as `Task.read_action` gives them, for each agent that has one."""
        raise NotImplementedError

    def forks(self, seeds: Sequence[int | None], sandbox: Sandbox) -> Sequence["Simulator"]:
        """Copies to plan in, each with the chance of its seed. With None, a copy draws what this one would."""
        tasks = [(each, each) for each in vars(self).values() if isinstance(each, Task)]
        snapshot = sandbox.snapshot(self, tasks)
        return [snapshot.copy(seed) for seed in seeds]

    def adopt(self, env: Any) -> None:
        """Takes the state of the engine's own environment, for `Agent.act`."""
        raise UserError(
            f"This task can plan only in its own simulator, from `task.simulator()`, not in a {type(env).__name__}."
        )

    def save_replay(self, path: Path) -> None:
        """Writes the episodes so far in the engine's own format, `Task.replay_suffix`."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        pass


class Task(ABC):
    """One team size and map of an environment. A model plays any task of the family that it was trained on."""

    name: str
    family: str
    num_agents: int
    observation_size: int
    num_entities: int
    entity_size: int
    action_names: tuple[str, ...]  # the plain actions
    targeted_actions: int = 0  # further actions; the j-th targets entity row 1 + j
    action_parts: int = 1  # see lzero_marl.actions
    continuous = False  # whether each part's choices are points along an axis
    features: tuple[str, ...] = ("reward",)
    weights: tuple[float, ...] = (1.0,)  # the environment's own reward is phi . weights
    common_reward = False  # whether the engine hands each agent the team's one reward, and not its own part of it
    has_rest = False  # whether the last feature is only what the others leave of the reward
    pictures: list[list[int]] = []  # noqa: RUF012  # in an entity row: first column, height, width and channels
    partly_observed: bool = False
    time_limit: int = 0  # steps until a time-out, if known
    reward_suffix = ""  # of an id such as `ID@west=1`
    evaluated_as = ""  # the id that is evaluated in its place, as bots stand in for self-play
    forkable = True  # whether it runs under the `subprocess` manager
    draws_globally = True  # whether it may use the global generators of random, NumPy or torch; False saves time
    sole = ""  # why only one of its simulators can be open, if that is so. They must then take turns at the engine.
    heavy = False  # whether a laptop can hold only a few of its simulators
    frames_per_second = 4  # of a replay
    replay_suffix = ""  # of the engine's own replay files, if it has any
    given_as: Code | None = None  # set for a task that the user gave as code, and not as an id

    @property
    def world(self) -> str:
        """One spelling of the id, without a reward."""
        return self.name.removesuffix(self.reward_suffix)

    @property
    def folder(self) -> str:
        """The name of its datasets' folder."""
        return self.folder_of(self.world)

    def folder_of(self, world: str) -> str:
        """The same, under another spelling of the id."""
        return world.replace(":", "-") + self.reward_suffix.replace("/", "%2F")

    @property
    def other_folders(self) -> list[str]:
        """The names that other projects give that folder."""
        return []

    @property
    def identity(self) -> dict[str, Any]:
        """What a dataset of ours must have been recorded with."""
        return {"world": self.world}

    def state_of(self, observations: np.ndarray) -> np.ndarray:
        """A dataset's `state` [R, S] for the teams' observations [R, N, O], if the engine gives none."""
        return (observations if self.partly_observed else observations[:, :1]).reshape(len(observations), -1)

    def recorded_observations(self, obs: Recorded, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """A file's observations and any masks, as [R, N, O] float32 and [R, N, A]. The caller checks the shapes."""
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in leaves(obs)], 2).astype(np.float32), legal

    def recorded_choices(self, actions: np.ndarray) -> np.ndarray:
        """The choices [S, N, P] for a file's actions. NaN is one that is outside its space."""
        return actions

    @property
    def episode_steps(self) -> int:
        """How long an episode can be, for the defaults that follow from that; 0 if it is not known."""
        return self.time_limit

    @property
    def horizon(self) -> int:
        """The steps within which an action has had its effect. Unless that is known, it may take a whole episode."""
        return self.episode_steps

    @property
    def needs_memory(self) -> bool:
        """Whether agents have a recurrent state by default."""
        return self.partly_observed

    @property
    def pays_often(self) -> bool:
        """Whether it is known that random play earns varied rewards on many steps, which no rare event dwarfs."""
        return False

    @property
    def known_time_limit(self) -> int:
        """Steps until a time-out, for files that do not flag one; 0 if it cannot be found."""
        return self.time_limit

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        """Whether the teams' final observations [B, N, O] show a termination, for files that flag none at the limit."""
        return np.zeros(len(observations), bool)

    def alive(self, observations: np.ndarray) -> np.ndarray:
        """Whether each of [B, O] observations is that of an agent in play."""
        return np.ones(len(observations), bool)

    def acting(self, observations: np.ndarray) -> np.ndarray:
        """Whether each is that of an agent in play who is not waiting for its turn."""
        return self.alive(observations)

    def check_engine(self) -> None:  # noqa: B027
        """Refuses, with the command that fixes it, if `simulator` cannot work here. Data and `Agent` need no engine."""

    @property
    def num_actions(self) -> int:
        return len(self.action_names) + self.targeted_actions

    @property
    def all_action_names(self) -> list[str]:
        return [*self.action_names, *map(self.target_name, range(self.targeted_actions))]

    def target_name(self, target: int) -> str:
        return f"target {target}"

    @property
    def agent_names(self) -> list[str]:
        return list(map(str, range(self.num_agents)))

    @cached_property
    def state_size(self) -> int:
        """Of `Simulator.training_state`; 0 if there is none."""
        with self.trial() as simulator:
            simulator.reset(0)
            state = simulator.training_state()
        return 0 if state is None else len(state)

    @property
    def kinds(self) -> list[str]:
        """Each agent's kind. With unshared weights, those of one kind still share theirs."""
        return self.agent_names

    @property
    def teams(self) -> dict[str, list[int]]:
        """The numbers of the agents who share a reward, by the name of their team. Rivals need "own_phi"."""
        return {"team": list(range(self.num_agents))}

    def common_shares(self, counted: np.ndarray) -> np.ndarray:
        """[..., N] weights that make each team's reward the mean over its `counted` agents, or with none over all."""
        shares = np.zeros(counted.shape)
        for members in self.teams.values():
            own = counted[..., members] | ~counted[..., members].any(-1, keepdims=True)
            shares[..., members] = own / own.sum(-1, keepdims=True)
        return shares

    @abstractmethod
    def observe(self, observations: np.ndarray) -> Observation:
        """Entities and legal actions for [B, O] observations. Row b may depend on observation b alone."""

    def look(self, obs: np.ndarray, state: Any = None, training_state: Any = None) -> Seen:
        """What teams make of their observations [V, N, O], checked."""
        if not np.isfinite(obs).all():
            raise UserError(f"An observation of {self.name} holds a NaN or an infinity.")
        V, N, _ = obs.shape
        flat = obs.reshape(V * N, -1)
        columns = [*self._checked(self.observe(flat), V * N), self.alive(flat), self.acting(flat)]
        states = (np.array(np.empty((V, 0)) if each is None else each, np.float32) for each in (state, training_state))
        return Seen(obs, *(column.reshape(V, N, *column.shape[1:]) for column in columns), *states)

    def _checked(self, seen: Observation, rows: int) -> Observation:
        shapes = (rows, self.num_entities, self.entity_size), (rows, self.num_entities), (rows, self.num_actions)
        for name, values, shape, dtype in zip(Observation._fields, seen, shapes, (np.float32, bool, bool), strict=True):
            if values.shape != shape or values.dtype != dtype:
                raise UserError(
                    f"observe() of {self.name} must return {name} as {np.dtype(dtype)} of shape {shape}, "
                    f"not {values.dtype} of shape {values.shape}."
                )
        return seen

    @abstractmethod
    def simulator(self) -> Simulator: ...

    def vector_env(self, count: int, options: EnvConfig) -> VectorEnv | None:
        """For an engine that steps many copies in one call. Without one, each copy is a `simulator`."""
        return None

    def simulator_around(self, env: Any, observations: np.ndarray) -> Simulator:
        """One that is where the user's environment is, whose observations are these [N, O]. It is only forked."""
        if isinstance(env, Simulator):
            return env
        simulator = self.simulator()
        simulator.adopt(env)
        return simulator

    @property
    def takes_turns(self) -> bool:
        """Whether one agent acts at a time."""
        return False

    @contextmanager
    def trial(self) -> Iterator[Any]:
        """A simulator to look the task over in. It draws the same each time, and leaves the program's streams alone."""
        with GlobalStreams().installed(0), closing(self.simulator()) as simulator:
            yield simulator

    def read(self, observations: Any, masks: Any = None) -> tuple[list[Hashable], np.ndarray]:
        """The agents in what the native environment returned, and their observations [n, O]."""
        if isinstance(observations, Mapping):
            return list(observations), self.flatten(list(observations.values()))
        flat = self.flatten(observations)
        if len(flat) != self.num_agents:
            raise UserError(
                f"{self.name} has {self.num_agents} agents, but there are {len(flat)} observations. "
                "To act for only some, pass a dict by agent."
            )
        return list(range(len(flat))), flat

    def read_masks(self, masks: Any, agents: Sequence[Hashable]) -> np.ndarray | None:
        """[n, A] to use in place of what the observations imply; None if `read` has taken them in."""
        try:
            legal = np.array([masks[agent] for agent in agents], bool)
        except (LookupError, TypeError, ValueError):
            legal = np.empty(0, bool)
        if legal.shape != (len(agents), self.num_actions):
            raise UserError(f"masks must have {self.num_actions} flags for each of the agents {agents}.")
        if not legal.any(1).all():
            raise UserError(f"The mask of agent {agents[legal.any(1).argmin()]!r} allows no action.")
        return legal

    def answer(self, observations: Any, agents: Sequence[Hashable], actions: list[int]) -> Any:
        """What the native environment's `step` takes."""
        return dict(zip(agents, actions, strict=True)) if isinstance(observations, Mapping) else tuple(actions)

    def read_action(self, number: int, action: Any) -> tuple[np.ndarray, Any]:
        """The choices [P] nearest to an action of that agent's, and the action itself if it lies between choices.

        They may be out of range. What is no action at all raises a ValueError or a TypeError.
        """
        return np.asarray(action).astype(np.float64, casting="same_kind").reshape(self.action_parts), None

    def agent_number(self, agent: Hashable) -> int | None:
        """A zoo task numbers its agents, and its environment's own names end in those numbers."""
        names = self.agent_names
        name = str(agent) if str(agent) in names else str(agent).rpartition("_")[2]
        return names.index(name) if name in names else None

    def flatten(self, observations: Any) -> np.ndarray:
        """Some agents' observations, as checked [n, O] float32."""
        try:
            flat = np.array(observations, np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"{self.name} takes one array of numbers per agent: {error}") from None
        if flat.ndim != 2 or flat.shape[1] != self.observation_size:
            raise UserError(
                f"{self.name} takes one observation of {self.observation_size} numbers per agent, not an array of "
                f"shape {flat.shape}. Are they from another task?"
            )
        return flat


def leaves(obs: Recorded) -> list[np.ndarray]:
    return [leaf for part in obs.values() for leaf in leaves(part)] if isinstance(obs, dict) else [obs]


def feature_weights(task: Task, reward: Mapping[str, float]) -> np.ndarray:
    """[D] weights on the task's features. A feature that is not named is worth nothing."""
    if not isinstance(reward, Mapping):
        raise UserError(f"A reward maps feature names to weights, such as {{'{task.features[0]}': 1}}, not {reward!r}.")
    for name, weight in reward.items():
        if name not in task.features:
            raise UserError(f"{task.name} has no reward feature '{name}'. {suggest(name, task.features)}")
        if not isinstance(weight, int | float | np.number) or not abs(weight) < 1e30:
            raise UserError(f"The weight of '{name}' must be a finite number, not {weight!r}.")
    weights = np.array([reward.get(name, 0.0) for name in task.features], np.float64)
    if not weights.any():
        raise UserError("A reward needs a weight that is not zero.")
    return weights
