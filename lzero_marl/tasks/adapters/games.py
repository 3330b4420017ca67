"""Other libraries' environments behind one interface, which is that of PettingZoo's `ParallelEnv` made strict."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import gymnasium
from gymnasium import spaces

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.forms import FORMS
from lzero_marl.tasks.adapters.masks import layers, mask_method
from lzero_marl.tasks.adapters.spaces import as_array, as_gymnasium
from lzero_marl.utils.seeds import is_generator, reseed

EVERYONE, OLD_TIME_OUT = "__all__", "TimeLimit.truncated"  # RLlib's key among the endings, and gym's in an info


class Outcome(NamedTuple):
    """Each is by agent."""

    observations: Mapping[Any, Any]
    rewards: Mapping[Any, Any]
    terminations: Mapping[Any, Any]
    truncations: Mapping[Any, Any]
    infos: Mapping[Any, Any]


class Game:
    """A PettingZoo `ParallelEnv`, in today's form or an older one. The other libraries' are subclasses."""

    api = "parallel"  # a key of FORMS
    common_reward = False  # whether every agent was handed the team's one reward

    def __init__(self, name: str, env: Any) -> None:
        self.name, self.env = name, env
        self.possible_agents: list[Any] = list(getattr(env, "possible_agents", ()))

    @property
    def agents(self) -> list[Any]:
        """Those in play."""
        return list(self.env.agents)

    @property
    def acting(self) -> list[Any]:
        """Those of them whose actions the next step takes."""
        return self.agents

    @cached_property
    def mask_method(self) -> tuple[str, Callable[[Any], Any] | None]:
        """As in `masks.mask_method`."""
        return mask_method(self.env, self.possible_agents, by_agent=self.api in ("parallel", "turns"))

    def observation_space(self, agent: Any) -> Any:
        return as_gymnasium(self.env.observation_space(agent))

    def action_space(self, agent: Any) -> Any:
        return as_gymnasium(self.env.action_space(agent))

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        """The observations and the infos."""
        start = seeded_reset(self.env, seed)
        observations, infos = start if isinstance(start, tuple) and len(start) == 2 else (start, None)
        if not isinstance(observations, Mapping) or not getattr(self.env, "agents", None):
            raise UserError(f"reset() of {self.name} must put an agent in play, and return (observations, infos).")
        return observations, infos or {}

    def seed_generators(self, seed: int) -> None:
        """Those that `reset` may miss: its own attributes', Gymnasium's `np_random`, and its spaces', from which it
        may draw a random opponent's moves."""
        inner = getattr(self.env, "unwrapped", self.env)
        if isinstance(inner, gymnasium.Env):
            gymnasium.Env.reset(inner, seed=seed)
        declared = [getattr(self.env, name, None) for name in ("action_space", "observation_space")]
        held = [each(agent) if callable(each) else each for each in declared for agent in self.possible_agents]
        held = [space for space in held if hasattr(space, "seed")]
        attributes = {**getattr(inner, "__dict__", {}), "_np_random": None}
        held += [value for value in attributes.values() if is_generator(value)]
        for number, source in enumerate({id(each): each for each in held}.values(), 1):
            reseed(source, seed + (number << 32))

    def time_limit(self) -> int:
        """Steps until a time-out, if it says so; else 0."""
        return getattr(getattr(self.env, "spec", None), "max_episode_steps", None) or 0

    def step(self, actions: dict[Any, Any]) -> Outcome:
        result = self._checked(self.env.step(actions))
        observations, rewards, infos, everyone = result[0], result[1], result[-1] or {}, [*actions, *self.agents]
        endings = [{agent: ends.get(agent) or ends.get(EVERYONE) for agent in everyone} for ends in result[2:-1]]
        return Outcome(observations, rewards, *_both_endings(endings, infos), infos)

    def global_state(self) -> Any:
        """PettingZoo's `state()`, if it has one. A wrapper has that method even where `state` is something else."""
        try:
            return self.env.state() if callable(getattr(self.env, "state", None)) else None
        except NotImplementedError:
            return None
        except Exception as error:
            *_, inner = layers(self.env)
            if not callable(getattr(inner, "state", None)):
                return None
            raise UserError(f"state() of {self.name} raised {type(error).__name__}: {error}") from error

    def _checked(self, result: Any) -> Any:
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise UserError(f"step() of {self.name} must return five values, or the four of the older form.")
        return result


class Gym(Game):
    """A Gymnasium or gym `Env`: one agent, or if it `may_split` and its spaces are tuples of one length, several."""

    def __init__(self, name: str, env: Any, may_split: bool) -> None:
        super().__init__(name, env)
        seen, played = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
        self._declared = seen
        are_tuples = isinstance(seen, spaces.Tuple) and isinstance(played, spaces.Tuple) and len(seen) == len(played)
        if may_split and are_tuples:
            self._declare("tuple", list(zip(seen, played, strict=True)))
        else:
            self._declare("single", [(seen, played)])

    @property
    def agents(self) -> list[Any]:
        return self._playing

    @property
    def acting(self) -> list[Any]:
        """A tuple has a place for an agent that is done, too."""
        return self.possible_agents

    def observation_space(self, agent: Any) -> Any:
        return self._spaces[agent][0]

    def action_space(self, agent: Any) -> Any:
        return self._spaces[agent][1]

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        start, self._playing = seeded_reset(self.env, seed), self.possible_agents
        is_pair = isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], Mapping | None)
        declared = self._declared
        is_bare = not is_pair or (isinstance(declared, spaces.Tuple) and _fits_keys(start[1], declared[-1]))
        return self._by_agent(*((start, None) if is_bare else start))

    def step(self, actions: dict[Any, Any]) -> Outcome:
        observation, reward, *endings, info = self._checked(self.env.step(FORMS[self.api].join(actions)))
        observations, infos = self._by_agent(observation, info)
        terminations, truncations = _both_endings([self._flags(flags) for flags in endings], infos)
        self._playing = [agent for agent in self.possible_agents if not (terminations[agent] or truncations[agent])]
        reward, everyone = as_array(reward), self.possible_agents
        self.common_reward = len(everyone) == 1 or reward.shape[:1] != (len(everyone),)
        rewards = dict.fromkeys(everyone, reward) if self.common_reward else dict(enumerate(reward))
        return Outcome(observations, rewards, terminations, truncations, infos)

    def _declare(self, api: str, pairs: Sequence[tuple[Any, Any]]) -> None:
        """Each agent's observation space and action space."""
        self.api, self._spaces = api, pairs
        self.possible_agents = self._playing = list(range(len(pairs)))

    def _flags(self, given: Any) -> dict[Any, bool]:
        flags, everyone = as_array(given).ravel().astype(bool), self.possible_agents
        if len(flags) == len(everyone):
            return dict(enumerate(flags.tolist()))
        return dict.fromkeys(everyone, bool(flags.all()))

    def _by_agent(self, observation: Any, info: Any) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        """Of an info that several agents share, each gets its own entry wherever there is one for each."""
        info, everyone = info if isinstance(info, Mapping) else {}, self.possible_agents
        split = [key for key, each in info.items() if len(everyone) > 1 and _length(each) == len(everyone)]
        infos = {agent: {**info, **{key: info[key][agent] for key in split}} for agent in everyone}
        return FORMS[self.api].split(everyone, observation, None)[0], infos


def seeded_reset(env: Any, seed: int) -> Any:
    """An older environment takes its seed apart, if at all. DI-engine's would change it at each reset."""
    parameters = inspect.signature(env.reset).parameters
    if "seed" in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return env.reset(seed=seed)
    if callable(getattr(env, "seed", None)):
        is_dynamic = "dynamic_seed" in inspect.signature(env.seed).parameters
        env.seed(seed, **({"dynamic_seed": False} if is_dynamic else {}))
    return env.reset()


def _both_endings(endings: list[dict[Any, Any]], infos: Mapping[Any, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
    """The terminations and the truncations. The older form has one flag for both, and tells a time-out in the info."""
    if len(endings) == 2:
        return endings[0], endings[1]
    cut = {agent: done and (infos.get(agent) or {}).get(OLD_TIME_OUT) for agent, done in endings[0].items()}
    return {agent: done and not cut[agent] for agent, done in endings[0].items()}, cut


def _length(value: Any) -> int:
    """Of a list or an array; else 0."""
    return len(value) if isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0 else 0


def _fits_keys(value: Any, space: Any) -> bool:
    """Whether this is an observation of a `Dict` space, and so no info."""
    return isinstance(space, spaces.Dict) and isinstance(value, Mapping) and value.keys() == space.keys()
