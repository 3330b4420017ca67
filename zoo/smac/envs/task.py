"""What a unit makes of its own observation, in SMAX and in StarCraft II."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.config import EnvConfig
from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Family, Observation, Simulator, Task, VectorEnv
from lzero_marl.tasks.base import Recorded
from zoo.smac.envs import maps
from zoo.smac.envs.maps import RACES, UNITS, Battle, parse_battle

# The columns of an entity row. Offsets are in units of the agent's sight, and the unit's type follows, one-hot.
SELF, ALLY, ENEMY, X, Y, DISTANCE, HEALTH, IN_RANGE = range(8)
SHIELD, CAN_MOVE = 8, slice(9, 13)  # StarCraft
COOLDOWN, MOVE, SHOOTING, TARGETED = 8, slice(9, 11), 11, 12  # SMAX
TYPE = 13
# SMAX's attack range over its sight, by unit type.
REACH = np.array([5 / 9, 6 / 10, 6 / 10, 2 / 9, 2 / 8, 5 / 9], np.float32)
SMAX_LIMIT = 101  # it counts to 100 from 0


class BattleTask(Task):
    """Entity rows are the agent, the units that it can aim at, then the rest. A row's own place is not an input, so
    one model serves any team size and unit type. For the agent itself, X and Y are its place on the map, if known.
    """

    partly_observed = True
    pays_often = True  # for damage
    horizon = 20  # a battle is decided long before its time limit
    needs_memory = False  # an agent sees what is near, and that decides what to do
    frames_per_second = 6
    common_reward = True
    heals = False

    def __init__(self, name: str, battle: Battle) -> None:
        self.name, self.battle, self.num_agents = name, battle, battle.allies
        self.targeted_actions, self.num_entities = battle.enemies, battle.allies + battle.enemies

    def target_name(self, target: int) -> str:
        return f"attack or heal {target}" if self.heals else f"attack {target}"

    def alive(self, observations: np.ndarray) -> np.ndarray:
        return observations.any(1)


class SmaxTask(BattleTask):
    """A native observation has 13 numbers for each ally and then each enemy (health, offset, last move, last target,
    cooldown, type), and 10 of the agent's own (health, place, cooldown, type). What is unseen or dead is zero.

    The reward features are `damage` and `win`.
    """

    family = "smax"
    draws_globally = False
    action_names = ("north", "east", "south", "west", "stop")
    features, weights = ("damage", "win"), (1.0, 1.0)
    entity_size = TYPE + len(REACH)
    time_limit = SMAX_LIMIT
    forkable = False

    def __init__(self, name: str, battle: Battle) -> None:
        super().__init__(name, battle)
        if "medivac" in battle.units:
            raise UserError(f"SMAX has no healing, so {battle.map} needs StarCraft II: sc2:{battle.map}.")
        if lacking := sorted(set(battle.units) - set(maps.SMAX_UNITS)):
            raise UserError(f"SMAX has no {lacking[0]}, so {battle.map} needs StarCraft II: sc2:{battle.map}.")
        self.observation_size = 13 * (self.num_entities - 1) + 10

    @property
    def kinds(self) -> list[str]:
        """Their types, where those are fixed and differ."""
        units = list(self.battle.units[: self.num_agents])
        return units if len(set(units)) > 1 else self.agent_names

    def read(self, observations: Any, masks: Any = None) -> tuple[list[Hashable], np.ndarray]:
        if isinstance(observations, Mapping):
            observations = {agent: seen for agent, seen in observations.items() if agent != "world_state"}
        return super().read(observations)

    def observe(self, observations: np.ndarray) -> Observation:
        B, allies, enemies = len(observations), self.num_agents - 1, self.targeted_actions
        units, own = np.roll(observations[:, :-10].reshape(B, -1, 13), -allies, 1), observations[:, -10:]
        rows = np.zeros((B, self.num_entities, self.entity_size), np.float32)
        me, others, foes = rows[:, 0], rows[:, 1:], rows[:, 1 : 1 + enemies]
        me[:, SELF], me[:, HEALTH], me[:, COOLDOWN], me[:, TYPE:] = 1, own[:, 0], own[:, 3], own[:, 4:]
        me[:, X : Y + 1] = 2 * own[:, 1:3] - 1
        foes[..., ENEMY], others[:, enemies:, ALLY] = 1, 1
        others[..., [HEALTH, X, Y]], others[..., MOVE] = units[..., :3], units[..., 3:5]
        others[..., SHOOTING], others[..., COOLDOWN], others[..., TYPE:] = (
            units[..., 5] > 0,
            units[..., 6],
            units[..., 7:],
        )
        others[..., DISTANCE] = np.hypot(units[..., 1], units[..., 2])
        foes[..., IN_RANGE] = foes[..., DISTANCE] < (own[:, 4:] @ REACH)[:, None]
        targets = np.rint(units[:, enemies:, 5] * (4 + enemies)) - 5  # of the allies in sight
        foes[..., TARGETED] = np.minimum((targets[:, :, None] == np.arange(enemies)).sum(1), 4) / 2
        present = rows[..., HEALTH] > 0
        rows *= present[..., None]
        legal = np.concatenate([present[:, :1].repeat(4, 1), np.ones((B, 1), bool), foes[..., IN_RANGE] > 0], 1)
        present[:, 0] = True
        return Observation(rows, present, legal)

    def check_engine(self) -> None:
        require_extra("smac", self.name, "jaxmarl")

    def simulator(self) -> Simulator:
        self.check_engine()
        from zoo.smac.envs.smax import SmaxSimulator

        return SmaxSimulator(self, self.battle)

    def vector_env(self, count: int, options: EnvConfig) -> VectorEnv:
        self.check_engine()
        from zoo.smac.envs.smax import SmaxEnv

        return SmaxEnv(self, self.battle, count, options)


class Side(NamedTuple):
    """How an observation shows the units of one side."""

    column: int  # ALLY or ENEMY
    shields: int  # 1 if they have any
    type_bits: int
    types: list[int]  # the column for each type bit, or with no bits for the side's one type

    @classmethod
    def of(cls, column: int, kinds: set[str], bits: tuple[str, ...]) -> "Side":
        types = [TYPE + UNITS.index(kind) for kind in bits or kinds if kind in UNITS]  # a spine crawler has none
        return cls(column, int(kinds <= maps.PROTOSS), len(bits), types)

    @property
    def size(self) -> int:
        return 5 + self.shields + self.type_bits

    def rows(self, units: np.ndarray) -> np.ndarray:
        """From [B, n, health + any shield + ... + any type]."""
        rows = np.zeros((*units.shape[:2], TYPE + len(UNITS)), np.float32)
        rows[..., HEALTH], rows[..., self.column] = units[..., 0], units[..., 0] > 0
        rows[..., SHIELD] = units[..., 1] if self.shields else 0
        rows[..., self.types] = units[..., -self.type_bits :] if self.type_bits else rows[..., self.column, None]
        return rows


class StarCraftTask(BattleTask):
    """A native observation has the four legal moves; for each enemy and then each ally a flag (can be attacked; is
    seen), distance, offset, health, any shield and any type; then the agent's own health, any shield, in SMACv2 its
    place, and any type.

    A medivac's targeted actions heal, so its target rows hold its allies.
    """

    family = "sc2"
    action_names = ("no-op", "stop", "north", "south", "east", "west")
    entity_size = TYPE + len(UNITS)
    replay_suffix = ".sc2replay"
    heavy = True

    def __init__(self, name: str, battle: Battle) -> None:
        super().__init__(name, battle)
        if battle.race == maps.ANY_RACE:
            raise UserError(f"{battle.map} is SMAX's: smax:{battle.map}. SMACv2's maps look like sc2:protoss_5_vs_5.")
        allies, enemies = battle.sides
        kinds = tuple(RACES[battle.race][0]) if battle.race else tuple(sorted(allies | enemies))
        # An observation says a unit's type only if a side is mixed. SMAC numbers the enemy's protoss the other way.
        self.type_bits = len(kinds) if len(allies) > 1 or len(enemies) > 1 else 0
        turned = kinds[::-1] if kinds == ("stalker", "zealot") else kinds
        if self.type_bits and not battle.race and kinds not in maps.MIXES:
            raise UserError(f"SMAC cannot mix {' and '.join(kinds)} as {name} does.")
        self._allies = Side.of(ALLY, allies, kinds if self.type_bits else ())
        self._enemies = Side.of(ENEMY, enemies, turned if self.type_bits else ())
        self.heals = "medivac" in kinds
        if self.heals:
            self.targeted_actions = max(battle.allies, battle.enemies)
            self.num_entities = 1 + 2 * self.targeted_actions
        self._allies_start = 4 + battle.enemies * self._enemies.size
        self._own_start = self._allies_start + (battle.allies - 1) * self._allies.size
        self.observation_size = self._own_start + 1 + self._allies.shields + 2 * bool(battle.race) + self.type_bits
        self.time_limit = maps.GENERATED_LIMIT if battle.race else maps.TIME_LIMITS.get(battle.map, maps.OTHER_LIMIT)
        self._heal_reach = (4 / 11 if battle.race else 6 / 9) - 1e-5  # never more than the game allows

    def observe(self, observations: np.ndarray) -> Observation:
        B, enemies, T = len(observations), self.battle.enemies, self.targeted_actions
        seen_foes = observations[:, 4 : self._allies_start].reshape(B, enemies, self._enemies.size)
        seen_friends = observations[:, self._allies_start : self._own_start].reshape(
            B, self.num_agents - 1, self._allies.size
        )
        own = observations[:, self._own_start :]
        me = self._allies._replace(column=SELF).rows(own[:, None])[:, 0]
        me[:, CAN_MOVE] = observations[:, :4]
        if self.battle.race:
            place = 1 + self._allies.shields
            me[:, X : Y + 1] = (2 * own[:, place : place + 2] - 1) * me[:, SELF, None]
        foes, friends = self._enemies.rows(seen_foes[..., 4:]), self._allies.rows(seen_friends[..., 4:])
        foes[..., [IN_RANGE, DISTANCE, X, Y]] = seen_foes[..., :4]
        friends[..., [DISTANCE, X, Y]] = seen_friends[..., 1:4]
        rows = np.zeros((B, self.num_entities, self.entity_size), np.float32)
        rows[:, 0], rows[:, 1 : 1 + enemies], rows[:, 1 + T : T + self.num_agents] = me, foes, friends
        if self.heals:  # medivacs have the last ids, so an ally that can be healed has its id as its place in the view
            healer = me[:, TYPE + UNITS.index("medivac")] > 0
            rows[healer, 1:] = np.roll(rows[healer, 1:], T, 1)
            hurt = (rows[..., ALLY] > rows[..., TYPE + UNITS.index("medivac")]) & (
                rows[..., DISTANCE] <= self._heal_reach
            )
            hurt[:, 1 : 1 + enemies] |= seen_foes[..., 0] > 0  # a medivac's flags there are for healing
            rows[healer, :, IN_RANGE] = hurt[healer]
        present = rows[..., HEALTH] > 0
        legal = np.concatenate(
            [~present[:, :1], present[:, :1], me[:, CAN_MOVE] > 0, rows[:, 1 : 1 + T, IN_RANGE] > 0], 1
        )
        present[:, 0] = True
        return Observation(rows, present, legal)

    def with_masks(self, observations: np.ndarray, legal: np.ndarray) -> np.ndarray:
        """[..., O] with each enemy's flag taken from the game's masks [..., A].

        While one enemy is unspotted, SMACv2 zeroes the rows of all before it, though they can still be attacked.
        """
        if not self.battle.race:
            return observations
        observations, first = observations.copy(), len(self.action_names)
        observations[..., 4 : self._allies_start : self._enemies.size] = legal[..., first : first + self.battle.enemies]
        return observations

    def read(self, observations: Any, masks: Any = None) -> tuple[list[Hashable], np.ndarray]:
        agents, flat = super().read(observations)
        legal = None if masks is None else self.read_masks(masks, agents)
        return agents, flat if legal is None else self.with_masks(flat, legal)

    def recorded_observations(self, obs: Recorded, legal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
        flat, legal = super().recorded_observations(obs, legal)
        if legal is None or (flat.shape[2], legal.shape[2]) != (self.observation_size, self.num_actions):
            return flat, legal
        return self.with_masks(flat, legal), legal

    @property
    def other_folders(self) -> list[str]:
        return [self.battle.map, f"10gen_{self.battle.map}"] if self.battle.race else [self.battle.map]

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        return ~observations.any((1, 2))

    def check_engine(self) -> None:
        from zoo.smac.envs.starcraft import check_installation

        check_installation(self)

    def simulator(self) -> Simulator:
        from zoo.smac.envs.starcraft import StarCraftSimulator

        return StarCraftSimulator(self)


def _find_smax(name: str) -> Task | None:
    return SmaxTask(name, parse_battle(name)) if name.startswith("smax:") else None


def _find_starcraft(name: str) -> Task | None:
    return StarCraftTask(name, parse_battle(name)) if name.startswith("sc2:") else None


SMAX, STARCRAFT = Family(_find_smax, "smax:3m"), Family(_find_starcraft, "sc2:3m")
