"""What a unit makes of its own observation, in SMAX and in StarCraft II."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from lzero_marl.errors import UserError, require_extra
from lzero_marl.tasks import Family, Observation, Simulator, Task
from zoo.smac.envs.maps import RACES, UNITS, Battle, parse_battle

# The columns of an entity row. Offsets are in units of the agent's sight, and the unit's type follows, one-hot.
SELF, ALLY, ENEMY, X, Y, DISTANCE, HEALTH, IN_RANGE = range(8)
SHIELD, CAN_MOVE = 8, slice(9, 13)  # StarCraft
COOLDOWN, MOVE, SHOOTING, TARGETED = 8, slice(9, 11), 11, 12  # SMAX
TYPE = 13
# SMAX's attack range over its sight, by unit type.
REACH = np.array([5 / 9, 6 / 10, 6 / 10, 2 / 9, 2 / 8, 5 / 9], np.float32)
SMAX_LIMIT = 101  # it counts to 100 from 0
_LIMITS = {"3m": 60, "8m": 120, "25m": 150, "5m_vs_6m": 70, "8m_vs_9m": 120, "10m_vs_11m": 150, "27m_vs_30m": 180}
_LIMITS |= {"MMM": 150, "MMM2": 180, "2s3z": 120, "3s5z": 150, "3s5z_vs_3s6z": 170}
_LIMITS |= {"3s_vs_3z": 150, "3s_vs_4z": 200, "3s_vs_5z": 250}


class BattleTask(Task):
    """Entity rows are the agent, the units that it can aim at, then the rest. A row's own place is not an input, so
    one model serves any team size and unit type. For the agent itself, X and Y are its place on the map, if known.
    """

    partly_observed = True
    frames_per_second = 6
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
    action_names = ("north", "east", "south", "west", "stop")
    features, weights = ("damage", "win"), (1.0, 1.0)
    entity_size = TYPE + len(REACH)
    time_limit = SMAX_LIMIT
    forkable = False

    def __init__(self, name: str, battle: Battle) -> None:
        super().__init__(name, battle)
        if "medivac" in battle.units:
            raise UserError(f"SMAX has no healing, so {battle.map} needs StarCraft II: sc2:{battle.map}.")
        self.observation_size = 13 * (self.num_entities - 1) + 10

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

        return SmaxSimulator(self.world, self.battle)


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

    def __init__(self, name: str, battle: Battle) -> None:
        super().__init__(name, battle)
        sides = battle.units[: battle.allies], battle.units[battle.allies :]
        # An observation says a unit's type only if a side is mixed. SMAC numbers the enemy's protoss the other way.
        self.kinds = tuple(RACES[battle.race][0]) if battle.race else tuple(sorted(set(battle.units)))
        self.type_bits = len(self.kinds) if battle.race or any(len(set(side)) > 1 for side in sides) else 0
        turned = self.kinds[::-1] if self.kinds == ("stalker", "zealot") else self.kinds
        names = (self.kinds, turned) if self.type_bits else (side[:1] for side in sides)
        self._ally_types, self._enemy_types = ([TYPE + UNITS.index(kind) for kind in side] for side in names)
        self.shields, self.heals = int("stalker" in self.kinds or "zealot" in self.kinds), "medivac" in self.kinds
        if self.heals:
            self.targeted_actions = max(battle.allies, battle.enemies)
            self.num_entities = 1 + 2 * self.targeted_actions
        self._unit_size = 5 + self.shields + self.type_bits
        own_size = 1 + self.shields + 2 * bool(battle.race) + self.type_bits
        self.observation_size = 4 + (battle.allies + battle.enemies - 1) * self._unit_size + own_size
        self.time_limit = 200 if battle.race else _LIMITS.get(battle.map, 150)
        self._heal_reach = (4 / 11 if battle.race else 6 / 9) - 1e-5  # never more than the game allows

    def observe(self, observations: np.ndarray) -> Observation:
        B, enemies, T = len(observations), self.battle.enemies, self.targeted_actions
        end = 4 + (self.num_agents + enemies - 1) * self._unit_size
        units, own = observations[:, 4:end].reshape(B, -1, self._unit_size), observations[:, end:]
        me = self._rows(own[:, None], SELF, self._ally_types)[:, 0]
        me[:, CAN_MOVE] = observations[:, :4]
        if self.battle.race:
            me[:, X : Y + 1] = (2 * own[:, 1 + self.shields : 3 + self.shields] - 1) * me[:, SELF, None]
        foes = self._rows(units[:, :enemies, 4:], ENEMY, self._enemy_types)
        friends = self._rows(units[:, enemies:, 4:], ALLY, self._ally_types)
        foes[..., [IN_RANGE, DISTANCE, X, Y]], friends[..., [DISTANCE, X, Y]] = (
            units[:, :enemies, :4],
            units[:, enemies:, 1:4],
        )
        rows = np.zeros((B, self.num_entities, self.entity_size), np.float32)
        rows[:, 0], rows[:, 1 : 1 + enemies], rows[:, 1 + T : T + self.num_agents] = me, foes, friends
        if self.heals:  # medivacs have the last ids, so an ally that can be healed has its id as its place in the view
            healer = me[:, TYPE + UNITS.index("medivac")] > 0
            rows[healer, 1:] = np.roll(rows[healer, 1:], T, 1)
            hurt = (rows[..., ALLY] > rows[..., TYPE + UNITS.index("medivac")]) & (
                rows[..., DISTANCE] <= self._heal_reach
            )
            rows[healer, :, IN_RANGE] = hurt[healer]
        present = rows[..., HEALTH] > 0
        legal = np.concatenate(
            [~present[:, :1], present[:, :1], me[:, CAN_MOVE] > 0, rows[:, 1 : 1 + T, IN_RANGE] > 0], 1
        )
        present[:, 0] = True
        return Observation(rows, present, legal)

    def is_over(self, observations: np.ndarray) -> np.ndarray:
        return ~observations.any((1, 2))

    def check_engine(self) -> None:
        from zoo.smac.envs.starcraft import check_installation

        check_installation(self)

    def simulator(self) -> Simulator:
        from zoo.smac.envs.starcraft import StarCraftSimulator

        return StarCraftSimulator(self)

    def _rows(self, units: np.ndarray, side: int, types: list[int]) -> np.ndarray:
        """From [B, n, health + any shield + ... + any type]."""
        rows = np.zeros((*units.shape[:2], self.entity_size), np.float32)
        rows[..., HEALTH], rows[..., side] = units[..., 0], units[..., 0] > 0
        rows[..., SHIELD] = units[..., 1] if self.shields else 0
        rows[..., types] = units[..., -self.type_bits :] if self.type_bits else rows[..., side, None]
        return rows


def _find_smax(name: str) -> Task | None:
    return SmaxTask(name, parse_battle(name)) if name.startswith("smax:") else None


def _find_starcraft(name: str) -> Task | None:
    return StarCraftTask(name, parse_battle(name)) if name.startswith("sc2:") else None


SMAX, STARCRAFT = Family(_find_smax, "smax:3m"), Family(_find_starcraft, "sc2:3m")
