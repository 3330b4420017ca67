"""What agents make of their observations in the user's own environment."""

import hashlib
import json
import math
import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError
from lzero_marl.tasks.adapters import action_spaces, recorded, spaces
from lzero_marl.tasks.adapters.forms import FORMS
from lzero_marl.tasks.adapters.games import Game
from lzero_marl.tasks.adapters.instances import SOLE, Make, made
from lzero_marl.tasks.adapters.libraries import game_of, jaxmarl_game
from lzero_marl.tasks.adapters.masks import mask_flags, mask_in, mask_inside
from lzero_marl.tasks.adapters.payment import settled
from lzero_marl.tasks.adapters.rewards import Rewards
from lzero_marl.tasks.adapters.rows import MAX_NUMBERS, NUMBER_BASE, entity_rows, number_columns, usual_pixels
from lzero_marl.tasks.adapters.simulator import OwnSimulator, SoleSimulator
from lzero_marl.tasks.base import Observation, Recorded, Task, leaves
from lzero_marl.tasks.vector import VectorEnv
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import random_actions, split
from lzero_marl.utils.seeds import episode_seed, stream

LIMIT_EPISODES, LIMIT_STEPS = 30, 5000  # the most random play that looks for a time limit


class OwnTask(Task):
    """Built from `layout`, plain data, so that acting needs no environment.

    A flat observation is: whether the agent is in play, its mask, then its entities. By default those are one row,
    which has the agent's number and a stretch of columns for each different observation space.
    In a turn-based game, waiting is one more choice and one more column.
    """

    def __init__(self, name: str, layout: spaces.Layout, options: EnvConfig, make: Make) -> None:
        self.agents = {agent["name"]: agent for agent in layout["agents"]}
        options = settled(options, list(self.agents), layout.get("payment", {}))
        self.name, self.layout, self.options, self.make = name, layout, options, make
        self.image_pixels = options.image_pixels or usual_pixels(layout)
        self.num_agents, api = len(self.agents), layout.get("api", "parallel")
        self._form, self._turns, self.is_jaxmarl = FORMS[api], api == "turns", api.startswith("jaxmarl")
        self.forkable = self.draws_globally = not self.is_jaxmarl
        self.sole = layout.get("sole", "")
        self.rewards = Rewards(name, list(self.agents), layout.get("reward_size", 1), options)
        self.features, self.weights = self.rewards.features, (1.0,) * len(self.rewards.features)
        self.counting = options.rewards or "sum"
        self.common_reward = self.counting == "shared" or layout.get("one_reward", False)
        self.has_rest = bool(self.rewards.info_keys)
        self._entities = (
            None if options.entities is None else user_code.resolve_function(options.entities, "env.entities")
        )
        sizes = [agent["action"]["sizes"] for agent in self.agents.values()]
        self.action_parts, choices = max(map(len, sizes)), max(map(max, sizes)) + int(self._turns)
        self._played = [
            space for agent in self.agents.values() for space in action_spaces.simple_spaces(agent["action"])
        ]
        self._first_choices = action_spaces.first_choices({name: each["action"] for name, each in self.agents.items()})
        self.continuous = all(space["kind"] == "box" for space in self._played)
        if (
            self.action_parts * math.log2(choices) > action_spaces.ACTION_BITS
            or self.action_parts * choices > MAX_NUMBERS
        ):
            raise UserError(
                f"The actions of {name} have {self.action_parts} parts of up to {choices} choices, past the limits of "
                f"2^62 combinations and {MAX_NUMBERS:,} choices. For a Box, lower env.action_bins."
            )
        self.action_names = tuple(
            f"{part}:{choice}" if self.action_parts > 1 else str(choice)
            for part in range(self.action_parts)
            for choice in range(choices)
        )
        self.number_base = layout.get("number_base", NUMBER_BASE)
        self._numbers = number_columns(self.num_agents, self.number_base)
        starts, end = {}, int(self._numbers.max()) + 1
        self.spaces: list[tuple[int, spaces.Layout]] = []  # each space in a row, with its first column
        self._places: dict[str, tuple[int, int, np.ndarray]] = {}  # an agent's number, first column and choices
        for number, (agent, own) in enumerate(zip(self.agents.values(), sizes, strict=True)):
            if (kind := json.dumps(agent["observation"])) not in starts and not self._entities:
                self.spaces += spaces.leaves_in(agent["observation"], self.image_pixels, end)
                starts[kind], end = end, end + spaces.width(agent["observation"], self.image_pixels)
            counts = np.array(own + [1] * (self.action_parts - len(own)))
            self._places[agent["name"]] = number, starts.get(kind, 0), (np.arange(choices) < counts[:, None]).ravel()
        self.pictures = [
            [first, *spaces.shrunk_shape(space["shape"], self.image_pixels)]
            for first, space in self.spaces
            if space["kind"] == "image"
        ]
        self.num_entities, self.entity_size = layout["entities"] or (1, end)
        self.entity_size += int(self._turns)
        self.observation_size = 1 + self.num_actions + self.num_entities * self.entity_size
        if self.num_entities * self.entity_size > MAX_NUMBERS:
            raise UserError(
                f"An observation of {name} has {self.num_entities * self.entity_size:,} numbers, past the limit of "
                f"{MAX_NUMBERS:,}. Lower env.image_pixels, or give env.entities."
            )
        self._blank_rows: dict[tuple[int, bool], np.ndarray] = {}
        self._origins, self._is_shifted = np.zeros(self.entity_size), bool(layout.get("origins"))
        for column, origin in layout.get("origins", ()):
            self._origins[column] = origin
        # With the default row, a model fits only the same agents and spaces.
        digest = hashlib.sha256(json.dumps(layout["agents"]).encode()).hexdigest()[:6]
        self.family = "own" if self._entities else f"own-{digest}"

    @property
    def agent_names(self) -> list[str]:
        return list(self.agents)

    @property
    def episode_steps(self) -> int:
        return self.layout.get("episode_steps", 0)

    @property
    def opposed(self) -> list[str]:
        """Two agents who may be rivals, unless it is settled whether they are."""
        pair = None if self.options.rewards or self.options.teams else self.layout.get("payment", {}).get("opposed")
        return [self.agent_names[number] for number in pair or ()]

    @property
    def reading(self) -> dict[str, Any]:
        """The keys that say how its spaces are read, with None for one that does not apply."""
        bins = {size for space in self._played if space["kind"] == "box" for size in space["sizes"]}
        return {
            "env.action_bins": bins.pop() if len(bins) == 1 else None,
            "env.image_pixels": self.image_pixels if self.pictures else None,
        }

    @property
    def needs_memory(self) -> bool:
        """Nothing says that an observation shows all that matters."""
        return self.episode_steps != 1

    @property
    def pays_often(self) -> bool:
        return self.layout.get("pays_often", False)

    @property
    def kinds(self) -> list[str]:
        """Names less their numbers, as in `speaker_0`. If that tells none apart, or joins unlike spaces, the names."""
        stems = [re.sub(r"[_-]?\d+$", "", name) for name in self.agents]
        forms = [json.dumps([agent["observation"], agent["action"]]) for agent in self.agents.values()]
        are_kinds = 1 < len(set(stems)) == len(set(zip(stems, forms, strict=True)))
        return stems if are_kinds else self.agent_names

    @property
    def teams(self) -> dict[str, list[int]]:
        return self.rewards.teams

    def folder_of(self, world: str) -> str:
        return super().folder_of(re.sub(r"[^\w.~-]+", "-", world.rpartition("/")[2]))

    @property
    def identity(self) -> dict[str, Any]:
        """Its data holds our rows, so it depends on how they are made. A function's name has many spellings."""
        origins = {"origins": [list(each) for each in self.layout["origins"]]} if self.layout.get("origins") else {}
        counted = {"env.features": list(self.options.features), "env.rewards": self.counting}
        return {"family": self.family} | counted | origins

    def reward_shares(self, acted: np.ndarray, common: bool = False) -> np.ndarray:
        """[..., N]: a team's reward is its members' sum, or if it is a common one, the mean over those who `acted`."""
        return self.common_shares(acted) if common or self.common_reward else np.ones(acted.shape)

    def row(
        self, agent: Hashable, observation: Any, mask: Any, waiting: bool = False, batch: tuple[int, ...] = ()
    ) -> np.ndarray:
        """[*batch, O] for an agent in play. A mask in the observation counts if no other is given.

        One that is `waiting` for its turn may have None for an observation.
        """
        if str(agent) not in self.agents:
            raise UserError(f"{self.name} has no agent {agent!r}. It has {', '.join(self.agents)}.")
        number, start, legal = self._places[str(agent)]
        blank, first = self._blank_row(number, legal, waiting), 1 + len(legal)
        row = np.tile(blank, (*batch, 1)) if batch else blank.copy()
        if not waiting and (mask := mask_inside(observation) if mask is None else mask) is not None:
            row[..., 1:first] = self._masked(agent, legal, mask, batch)
        if waiting and observation is None:
            return row
        if self._entities:
            for index in np.ndindex(batch):
                own = recorded.picked(observation, index) if batch else observation
                rows = entity_rows(self._entities, agent, own, self.layout["entities"])
                rows = rows - self._origins[: rows.shape[1]] * rows.any(1, keepdims=True)
                row[index][first:].reshape(self.num_entities, -1)[:, : rows.shape[1]] = rows
        else:
            own = self._own_numbers(agent, observation, batch)
            end = start + own.shape[-1]
            row[..., first + start : first + end] = own - self._origins[start:end] if self._is_shifted else own
        return row

    def _blank_row(self, number: int, legal: np.ndarray, waiting: bool) -> np.ndarray:
        """[O] with all that does not depend on what the agent sees. It is kept, so copy it."""
        if (number, waiting) not in self._blank_rows:
            row = self._blank_rows[number, waiting] = np.zeros(self.observation_size, np.float32)
            row[0], flags, values = 1, row[1 : 1 + len(legal)], row[1 + len(legal) :]
            if waiting:
                flags.reshape(self.action_parts, -1)[:, -1] = values[self.entity_size - 1] = 1
            else:
                flags[:] = legal
            if not self._entities:
                values[self._numbers[number]] = 1
        return self._blank_rows[number, waiting]

    def exact_columns(self, agent: Hashable, observation: Any) -> tuple[int, np.ndarray]:
        """The first column that an observation fills, and its rows [E, columns] before they are rounded to 32 bits."""
        if self._entities:
            return 0, entity_rows(self._entities, agent, observation)
        return self._places[str(agent)][1], self._own_numbers(agent, observation).astype(np.float64)[None]

    def _own_numbers(self, agent: Hashable, observation: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        layout, owner = self.agents[str(agent)]["observation"], f"The observation of {agent}"
        return spaces.numbers(layout, spaces.without_wrapping(layout, observation), self.image_pixels, owner, batch)

    def recorded_observations(self, obs: Recorded, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Our own files hold rows already. Others hold what the environment gave."""
        if isinstance(obs, np.ndarray) and obs.shape[2:] == (self.observation_size,):
            return super().recorded_observations(obs, legal)
        rows = np.zeros((len(leaves(obs)[0]), self.num_agents, self.observation_size), np.float32)
        layouts = [agent["observation"] for agent in self.agents.values()]
        for number, agent in enumerate(self.agents):
            choices = sum(self.agents[agent]["action"]["sizes"]) if self.num_agents > 1 else None  # a team's are padded
            for i, observation in enumerate(recorded.observations_of(obs, number, layouts)):
                rows[i, number] = self.row(agent, observation, None if legal is None else legal[i, number, :choices])
        return rows, None

    def recorded_choices(self, actions: np.ndarray) -> np.ndarray:
        layouts = [agent["action"] for agent in self.agents.values()]
        return np.stack([recorded.choices_of(actions[:, n], layout) for n, layout in enumerate(layouts)], 1)

    @cached_property
    def known_time_limit(self) -> int:
        """What the environment declares, or else the one length at which random play times out."""
        rng, lengths, budget = stream("selection", 0), set(), LIMIT_STEPS
        with self.trial() as simulator:
            if declared := simulator.game.time_limit():
                return declared
            for episode in range(LIMIT_EPISODES):
                observations, steps, ended, cut = (
                    simulator.reset(episode_seed("selection", 0, episode)),
                    0,
                    False,
                    False,
                )
                while not (ended or cut) and steps < budget:
                    actions = random_actions(self.observe(observations).legal, rng, self.action_parts)
                    observations, _, ended, cut, _ = simulator.step(actions)
                    steps += 1
                lengths |= {steps} if cut else set()
                budget -= steps
        return lengths.pop() if len(lengths) == 1 else 0

    def observe(self, observations: np.ndarray) -> Observation:
        B, A = len(observations), self.num_actions
        entities = np.ascontiguousarray(observations[:, 1 + A :]).reshape(B, self.num_entities, self.entity_size)
        present, legal = entities.any(2), (observations[:, 1 : 1 + A] > 0).reshape(B, self.action_parts, -1)
        present[:, 0] = True
        legal[..., 0] |= ~legal.any(2)  # an agent that is out of play, or has nothing left at the end
        return Observation(entities, present, legal.reshape(B, A))

    def alive(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, 0] > 0

    def acting(self, observations: np.ndarray) -> np.ndarray:
        waiting = observations[:, self.num_actions + self.entity_size] > 0 if self._turns else False
        return self.alive(observations) & np.logical_not(waiting)

    def read(self, observations: Any, masks: Any = None) -> tuple[list[Hashable], np.ndarray]:
        if masks is None and (source := self.layout["masks"]) not in ("", "observation"):
            where, how = ("its infos", "infos") if source == "info" else (f"{source}()", f"env.{source}(...)")
            raise UserError(f"{self.name} gives action masks in {where}. Call act(observations, masks={how}).")
        observations, by_agent = self._form.split(self.agent_names, observations, masks)
        if self._turns and len(observations) > 1:
            raise UserError(f"{self.name} is turn-based. Give only the observation of the agent whose turn it is.")
        agents = [agent for agent in observations if agent not in self.layout["extra_keys"]]
        rows = [self.row(agent, observations[agent], self._own_mask(agent, by_agent or {})) for agent in agents]
        return agents, np.array(rows)

    def read_masks(self, masks: Any, agents: Sequence[Hashable]) -> None:
        return None

    def answer(self, observations: Any, agents: Sequence[Hashable], actions: list[int]) -> Any:
        return self._form.join(self.native_actions(agents, actions))

    def native_actions(self, agents: Sequence[Hashable], actions: Any) -> dict[Any, Any]:
        """`actions` has the agents first, and any batch after them."""
        numbers = np.array(actions, np.int64)
        if self._first_choices is not None and numbers.ndim == 1:
            return {a: self._first_choices[str(a)] + own for a, own in zip(agents, numbers.tolist(), strict=True)}
        choices = split(numbers, self.num_actions, self.action_parts)
        pairs = zip(agents, choices, strict=True)
        return {agent: action_spaces.native_action(self.agents[str(agent)]["action"], own) for agent, own in pairs}

    def read_action(self, number: int, action: Any) -> tuple[np.ndarray, Any]:
        layout = self.layout["agents"][number]["action"]
        numbers = action_spaces.action_numbers(layout, action)
        choices = np.pad(recorded.choices_of(numbers[None], layout)[0], (0, self.action_parts - len(numbers)))
        has_bins = any(space["kind"] == "box" for space in action_spaces.simple_spaces(layout))
        return choices, action_spaces.exact_action(layout, numbers) if has_bins and np.isfinite(choices).all() else None

    def simulator(self) -> OwnSimulator:
        if self.is_jaxmarl:
            return OwnSimulator(self, jaxmarl_game(self.name, self.make))
        if self.sole:
            return SoleSimulator(self, partial(SOLE.env, self.name, self.make), self._game_of)
        return OwnSimulator(self, self._game_of(made(self.name, self.make)))

    def simulator_around(self, env: Any, observations: np.ndarray) -> OwnSimulator:
        if self.layout["api"].startswith("ding"):
            raise UserError("Agent cannot plan in a DI-engine environment, since opening one resets it. Use `eval`.")
        return OwnSimulator.around(self, self._game_of(env), observations)

    @property
    def takes_turns(self) -> bool:
        return self._turns

    def vector_env(self, count: int, options: EnvConfig) -> VectorEnv | None:
        if not self.is_jaxmarl:
            return None
        from lzero_marl.tasks.adapters.jaxmarl import JaxVectorEnv

        return JaxVectorEnv(self, jaxmarl_game(self.name, self.make), count, options)

    def _game_of(self, env: Any) -> Game:
        return game_of(self.name, env, self.layout.get("api") == "tuple", self.layout.get("shows_waiting", False))

    def _own_mask(self, agent: Hashable, masks: Mapping[Any, Any]) -> Any:
        """An info may stand for the mask in it. That of a `Dict` action is a dict too."""
        mask, parts = masks.get(agent), self.agents.get(str(agent), {}).get("action", {}).get("parts", ())
        is_an_info = isinstance(mask, Mapping) and (spaces.MASK in mask or not any(key in mask for key, _ in parts))
        return mask_in(mask) if is_an_info else mask

    def _masked(self, agent: Hashable, legal: np.ndarray, mask: Any, batch: tuple[int, ...]) -> np.ndarray:
        flags = mask_flags(mask, self.agents[str(agent)]["action"], f"The action mask of {agent}", batch)
        if flags.shape[-1] == len(legal):
            return flags
        masked = np.tile(legal, (*batch, 1))
        masked[..., np.flatnonzero(legal)[: flags.shape[-1]]] = flags
        return masked
