"""StarCraft II, through the `smac` and `smacv2` packages."""

import os
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks import Simulator, Transition
from lzero_marl.utils.outputs import output
from zoo.smac.envs.maps import MIXES, PROTOSS, RACES, SMAX_UNITS, TERRAN, Battle

GAME_HELP = "https://github.com/oxwhirl/smac#installing-starcraft-ii"
LAUNCHES = 3  # tries at starting an episode


class Match(Protocol):
    """What the game needs to know of a task."""

    name: str
    battle: Battle
    type_bits: int
    time_limit: int
    observation_size: int

    @property
    def num_actions(self) -> int: ...

    def with_masks(self, observations: np.ndarray, legal: np.ndarray) -> np.ndarray: ...


def check_installation(task: Match) -> None:
    package = "smacv2" if task.battle.race else "smac"
    install = f"pip install git+https://github.com/oxwhirl/{package}.git"
    spare = f"(smax:{task.battle.map} needs no game.) " if set(task.battle.units) <= set(SMAX_UNITS) else ""
    if (found := find_spec(package)) is None:
        raise UserError(f"{task.name} needs the {package} package, which is not on PyPI. {spare}Run: {install}")
    if not any(Path(folder, "env", "starcraft2").is_dir() for folder in found.submodule_search_locations or ()):
        raise UserError(
            f"The installed {package} is not StarCraft's: the one on PyPI is a hyper-parameter optimiser. Run: "
            f"pip uninstall {package} && {install}"
        )
    usual = "/Applications/StarCraft II" if sys.platform == "darwin" else "~/StarCraftII"
    game = Path(os.environ.get("SC2PATH", usual)).expanduser()
    if not (game / "Versions").is_dir():
        raise UserError(
            f"StarCraft II is not at {game}. {spare}Install it as {GAME_HELP} says, "
            "then run: export SC2PATH=/its/folder"
        )
    wanted = game / "Maps" / "SMAC_Maps" / f"{'32x32_flat' if task.battle.race else task.battle.map}.SC2Map"
    if not wanted.is_file():
        raise UserError(
            f"{task.name} needs the map {wanted}. Run: cp {wanted.name} '{wanted.parent}', with the file from the "
            f"SMAC_Maps of {package}, or for other team sizes, of https://github.com/LAMDA-RL/ODIS."
        )


def make_game(task: Match, seed: int) -> Any:
    battle, shared = task.battle, {"seed": seed, "continuing_episode": True}  # which flags a time-out
    if not battle.race:
        _register(task)
        return import_module("smac.env").StarCraft2Env(map_name=battle.map, **shared)
    chances, never_alone = RACES[battle.race]
    teams = {"dist_type": "weighted_teams", "unit_types": list(chances), "weights": list(chances.values())}
    capabilities = {
        "n_units": battle.allies,
        "n_enemies": battle.enemies,
        "team_gen": teams | {"exception_unit_types": never_alone, "observe": True},
        "start_positions": {"dist_type": "surrounded_and_reflect", "p": 0.5, "map_x": 32, "map_y": 32},
    }
    view = {"conic_fov": False, "obs_own_pos": True, "use_unit_ranges": True, "min_attack_range": 2}
    wrapper = import_module("smacv2.env").StarCraftCapabilityEnvWrapper
    return wrapper(capability_config=capabilities, map_name=f"10gen_{battle.race}", **view, **shared)


def _register(task: Match) -> None:
    """Tells SMAC of a map that it does not list, such as 4m."""
    maps, battle = import_module("smac.env.starcraft2.maps.smac_maps"), task.battle
    if battle.map not in maps.map_param_registry:
        allies, enemies = battle.sides
        a_race, b_race = ("P" if side <= PROTOSS else "T" if side <= TERRAN else "Z" for side in (allies, enemies))
        maps.map_param_registry[battle.map] = {
            "n_agents": battle.allies,
            "n_enemies": battle.enemies,
            "limit": task.time_limit,
            "a_race": a_race,
            "b_race": b_race,
            "unit_type_bits": task.type_bits,
            "map_type": MIXES[tuple(sorted(allies | enemies))] if task.type_bits else _map_type(min(allies)),
        }
        setattr(maps, battle.map, type(battle.map, (maps.SMACMap,), {"filename": battle.map}))


def _map_type(unit: str) -> str:
    return unit if unit == "colossus" else f"{unit}s"


@contextmanager
def _seeded_generators(game: Any, seed: int) -> Iterator[None]:
    """SMACv2 draws teams and places from unseeded generators, some inside others, and shuffles with `random`."""
    rng, waiting = np.random.default_rng(seed), list(vars(game).get("env_key_to_distribution_map", {}).values())
    while waiting:
        generator = waiting.pop()
        generator.rng = rng
        waiting += [inner for inner in vars(generator).values() if hasattr(inner, "generate")]
    before = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before)


class StarCraftSimulator(Simulator):
    """The game takes a seed only at its launch, so that of the first episode seeds them all.

    After a crash SMAC launches the game again by itself, but may count the most reward twice. So it is built anew.
    """

    def __init__(self, task: Match) -> None:
        check_installation(task)
        self.task, self._unfinished = task, False
        self.game: Any = None

    def reset(self, seed: int) -> np.ndarray:
        if self._unfinished:  # until an episode has ended, a reset would launch a second game
            self.close()
        for _ in range(LAUNCHES):
            if self.game is None:
                self._build(seed)
            with _seeded_generators(self.game, seed):
                self.game.reset()
            if not self.game.force_restarts:
                return self._observations()
            self.close()
        raise UserError(f"StarCraft II crashed {LAUNCHES} times in a row while it started {self.task.name}.")

    def step(self, actions: np.ndarray) -> Transition:
        reward, done, info = self.game.step(actions.tolist())
        if done and not info:
            self.close()
            return Transition(self._last, np.zeros(1), False, True, {"dropped": True})
        self._unfinished &= not done
        timed_out = bool(info.get("episode_limit"))
        ending = {"won": bool(info.get("battle_won"))} if done else {}
        return Transition(self._observations(), np.array([reward]), done and not timed_out, timed_out, ending)

    def global_state(self) -> np.ndarray:
        return self._state

    def save_replay(self, path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder, output(path) as partial:
            getattr(self.game, "env", self.game).replay_dir = folder
            self.game.save_replay()
            partial.write_bytes(next(Path(folder).glob("*.SC2Replay")).read_bytes())

    def close(self) -> None:
        if self.game is not None:
            self.game.close()
        self.game, self._unfinished = None, False

    def _build(self, seed: int) -> None:
        self.game, self._unfinished = make_game(self.task, seed), True
        sizes = self.game.get_obs_size(), self.game.get_total_actions()
        if sizes != (wanted := (self.task.observation_size, self.task.num_actions)):
            raise UserError(f"The game's {self.task.name} has (observation, actions) of {sizes}, not {wanted}.")

    def _observations(self) -> np.ndarray:
        observations, legal = np.array(self.game.get_obs(), np.float32), np.array(self.game.get_avail_actions())
        self._last, self._state = self.task.with_masks(observations, legal), np.array(self.game.get_state(), np.float32)
        return self._last
