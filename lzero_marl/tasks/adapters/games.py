"""Other libraries' environments behind one interface, which is that of PettingZoo's `ParallelEnv` made strict."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters.forms import FORMS
from lzero_marl.tasks.adapters.spaces import MASK, as_gymnasium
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
        if len(endings) == 1:
            cut = {agent: (infos.get(agent) or {}).get(OLD_TIME_OUT) for agent in everyone}
            endings = [{agent: done and not cut[agent] for agent, done in endings[0].items()}, cut]
        return Outcome(observations, rewards, endings[0], endings[1], infos)

    def global_state(self) -> Any:
        """PettingZoo's `state()`, if it has one."""
        try:
            return self.env.state() if callable(getattr(self.env, "state", None)) else None
        except NotImplementedError:
            return None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _checked(self, result: Any) -> Any:
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise UserError(f"step() of {self.name} must return five values, or the four of the older form.")
        return result


class Turns(Game):
    """PettingZoo's `AECEnv`. A step is one agent's move, for which the others wait."""

    api = "turns"

    @property
    def acting(self) -> list[Any]:
        return [self.env.agent_selection] if self.env.agents else []

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        seeded_reset(self.env, seed)
        return self._observations(), dict(self.env.infos)

    def step(self, actions: dict[Any, Any]) -> Outcome:
        env = self.env
        env.step(actions[env.agent_selection])
        paid, ended, cut, infos = map(dict, (env.rewards, env.terminations, env.truncations, env.infos))
        observations = self._observations()
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)  # which takes that agent out of play
        return Outcome(observations | self._observations(), paid, ended, cut, infos)

    def _observations(self) -> dict[Any, Any]:
        return {agent: self.env.observe(agent) for agent in self.env.agents}


class Gym(Game):
    """A Gymnasium or gym `Env`: one agent, or several if both its spaces are tuples of one length."""

    def __init__(self, name: str, env: Any) -> None:
        super().__init__(name, env)
        seen, played = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
        if isinstance(seen, spaces.Tuple) and isinstance(played, spaces.Tuple) and len(seen) == len(played):
            self.api, self._spaces = "tuple", dict(enumerate(zip(seen, played, strict=True)))
        else:
            self.api, self._spaces = "single", {0: (seen, played)}
        self.possible_agents = list(self._spaces)

    @property
    def agents(self) -> list[Any]:
        return self.possible_agents

    def observation_space(self, agent: Any) -> Any:
        return self._spaces[agent][0]

    def action_space(self, agent: Any) -> Any:
        return self._spaces[agent][1]

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        start = seeded_reset(self.env, seed)
        is_pair = isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], Mapping | None)
        is_bare = not is_pair or (self.api == "tuple" and _fits_keys(start[1], self.observation_space(self.agents[-1])))
        return self._by_agent(*((start, None) if is_bare else start))

    def step(self, actions: dict[Any, Any]) -> Outcome:
        observation, reward, *endings, info = self._checked(self.env.step(FORMS[self.api].join(actions)))
        observations, infos = self._by_agent(observation, info)
        ends = [bool(np.all(flags)) for flags in endings]
        if len(ends) == 1:
            cut = bool(infos[0].get(OLD_TIME_OUT))
            ends = [ends[0] and not cut, cut]
        one_each = len(self.agents) > 1 and np.shape(reward)[:1] == (len(self.agents),)
        self.common_reward = not one_each
        rewards = dict(enumerate(reward)) if one_each else dict.fromkeys(self.agents, reward)
        return Outcome(observations, rewards, *(dict.fromkeys(self.agents, end) for end in ends), infos)  # type: ignore[call-arg]

    def _by_agent(self, observation: Any, info: Any) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        """Of an info that several agents share, each gets its own entry wherever there is one for each."""
        info, count = info if isinstance(info, Mapping) else {}, len(self.agents)
        split = [key for key, each in info.items() if isinstance(each, list | tuple | np.ndarray) and count > 1]
        split = [key for key in split if getattr(info[key], "ndim", 1) and len(info[key]) == count]
        infos = {agent: {**info, **{key: info[key][agent] for key in split}} for agent in self.agents}
        return FORMS[self.api].split(self.agents, observation, None)[0], infos


class Ding(Gym):
    """DI-engine's `BaseEnv`: one agent, or a team in the form of its SMAC and PettingZoo environments."""

    def __init__(self, name: str, env: Any) -> None:
        Game.__init__(self, name, env)
        first = seeded_reset(env, 0)  # many have no spaces until then
        if not isinstance(first, Mapping) or "agent_state" not in first:
            seen, played = as_gymnasium(env.observation_space), as_gymnasium(env.action_space)
            self.api, self._spaces = "ding", {0: (seen, played)}
        elif MASK in first:
            count, choices = np.shape(first[MASK])
            seen = spaces.Dict(agent_state=spaces.Box(-np.inf, np.inf, np.shape(first["agent_state"])[1:]))
            self.api, self._spaces = "ding_team", dict.fromkeys(range(count), (seen, spaces.Discrete(choices)))
        else:
            raise UserError(f"The observation of {name} has 'agent_state', so it needs an '{MASK}' too.")
        self.possible_agents = list(self._spaces)

    def reset(self, seed: int) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        return self._by_agent(seeded_reset(self.env, seed), None)

    def global_state(self) -> Any:
        return self._state

    def _by_agent(self, observation: Any, info: Any) -> tuple[Mapping[Any, Any], Mapping[Any, Any]]:
        self._state = observation.get("global_state") if isinstance(observation, Mapping) else None
        return super()._by_agent(observation, info)


def seeded_reset(env: Any, seed: int) -> Any:
    """An older environment takes its seed apart, if at all. DI-engine's would change it at each reset."""
    parameters = inspect.signature(env.reset).parameters
    if "seed" in parameters or any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return env.reset(seed=seed)
    if callable(getattr(env, "seed", None)):
        is_dynamic = "dynamic_seed" in inspect.signature(env.seed).parameters
        env.seed(seed, **({"dynamic_seed": False} if is_dynamic else {}))
    return env.reset()


def _fits_keys(value: Any, space: Any) -> bool:
    """Whether this is an observation of a `Dict` space, and so no info."""
    return isinstance(space, spaces.Dict) and isinstance(value, Mapping) and value.keys() == space.keys()
