"""Our StarCraft tasks against the code of `smac` or `smacv2`, with a few units in a list in place of the game.

    python benchmarks/against_smac.py smac        # every map that the installed package lists
    python benchmarks/against_smac.py smacv2

Both packages register the same maps, so each needs a process. With ODIS's smac_maps.py installed, its maps are checked.
"""

import argparse
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from numpy.testing import assert_array_equal

from lzero_marl.tasks import find_task
from lzero_marl.utils.actions import random_actions
from zoo.smac.envs import starcraft
from zoo.smac.envs import task as columns
from zoo.smac.envs.maps import RACES, UNITS

SIDE, STEPS, FIRST_ALLY_TYPE = 32, 30, 1970
GAME_TYPES = dict(zip((*UNITS, "spine crawler"), (48, 51, 74, 73, 105, 107, 54, 4, 9, 98), strict=True))


class StandIn:
    """Its units wander and lose health at random, whatever they are told."""

    def __init__(self, task: Any) -> None:
        self.task, self.messages = task, import_module("s2clientprotocol.sc2api_pb2")
        self.controller, self.version = self, SimpleNamespace(game_version="4.10.0")

    def __getattr__(self, name: str) -> Any:
        """`start`, `join_game`, `actions`, `close` and the like."""
        return lambda *args, **kwargs: b"" if name == "map_data" else self

    def create_game(self, request: Any) -> None:
        self.rng, self.answer = np.random.default_rng(request.random_seed), self.messages.ResponseObservation()
        self.units, battle = self.answer.observation.raw_data.units, self.task.battle
        kinds = sorted(battle.sides[0])
        for i, kind in enumerate(battle.units):
            is_ally = i < battle.allies
            number = FIRST_ALLY_TYPE + kinds.index(kind) if is_ally else GAME_TYPES[kind]
            self._add(number, 1 if is_ally else 2, *self.rng.uniform(10, 22, 2))

    def game_info(self) -> Any:
        info = self.messages.ResponseGameInfo()
        raw = info.start_raw
        raw.map_size.x = raw.map_size.y = raw.playable_area.p1.x = raw.playable_area.p1.y = SIDE
        raw.pathing_grid.data, raw.terrain_height.data = bytes(SIDE * SIDE), bytes(SIDE * SIDE)
        return info

    def data(self) -> Any:
        """SMACv2 takes the last types for the allies'."""
        return SimpleNamespace(units=range(FIRST_ALLY_TYPE + len(UNITS)))

    def debug(self, commands: Any) -> None:
        for new in (command.create_unit for command in commands if command.HasField("create_unit")):
            self._add(new.unit_type, new.owner, (new.pos.x + SIDE / 2) / 2, (new.pos.y + SIDE / 2) / 2)

    def step(self, _: int) -> None:
        for unit in self.units:
            unit.pos.x, unit.pos.y = np.clip(self.rng.normal([unit.pos.x, unit.pos.y]), 1, SIDE - 1)
            unit.health -= self.rng.uniform(0, 7)
        for unit in [unit for unit in self.units if unit.health <= 0]:
            self.units.remove(unit)

    def observe(self) -> Any:
        return self.messages.ResponseObservation.FromString(self.answer.SerializeToString())

    def _add(self, number: int, owner: int, x: float, y: float) -> None:
        unit = self.units.add(tag=len(self.units) + 1, unit_type=number, owner=owner, health=100, health_max=100)
        unit.pos.x, unit.pos.y, unit.shield = x, y, 10


def check(name: str, seed: int) -> np.ndarray:
    """Plays an episode, and returns its first state."""
    task: Any = find_task(f"sc2:{name}")
    with patch("pysc2.run_configs.get", return_value=StandIn(task)), patch.object(starcraft, "check_installation"):
        simulator, rng = task.simulator(), np.random.default_rng(0)
        observations, game = simulator.reset(seed), simulator.game
        first = simulator.global_state()
        assert task.time_limit == game.episode_limit, name
        for _ in range(STEPS):
            seen = task.observe(observations)
            assert_array_equal(seen.legal, game.get_avail_actions(), name)
            assert_array_equal(simulator.global_state(), game.get_state(), name)
            _check_enemies(task, seen, game)
            observations, _, terminated, truncated, _ = simulator.step(random_actions(seen.legal, rng))
            if terminated or truncated:
                break
    return first


def _check_enemies(task: Any, seen: Any, game: Any) -> None:
    """The health and the type of each enemy that the first agent sees."""
    if seen.entities[0, 0, columns.TYPE + UNITS.index("medivac")]:
        return
    for i in np.flatnonzero(seen.present[0, 1 : 1 + task.battle.enemies]):
        row, unit = seen.entities[0, 1 + i], game.enemies[i]
        assert np.isclose(row[columns.HEALTH], unit.health / unit.health_max), task.name
        assert_array_equal(row[columns.TYPE :], [GAME_TYPES[kind] == unit.unit_type for kind in UNITS], task.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("package", choices=("smac", "smacv2"))
    if parser.parse_args().package == "smac":
        names = list(import_module("smac.env.starcraft2.maps.smac_maps").map_param_registry)
    else:
        names = [f"{race}_{sizes}" for race in RACES for sizes in ("5_vs_5", "10_vs_11", "20_vs_23")]
    for name in names:
        first, again, other = (check(name, seed) for seed in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other), name
    print(f"Sizes, time limits, masks, states and seeds agree on {len(names)} maps.")


if __name__ == "__main__":
    main()
