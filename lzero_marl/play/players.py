"""From a player's name to the player: `random`, a run or a script."""

from dataclasses import asdict
from functools import reduce
from operator import getitem
from typing import Any

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Actor, Player
from lzero_marl.agent.loading import load_config_of, load_planner
from lzero_marl.config import Config
from lzero_marl.config.parsing import own_code
from lzero_marl.errors import UserError
from lzero_marl.play.episodes import RandomPlayer
from lzero_marl.play.lineups import Lineup
from lzero_marl.play.scripted import ScriptPlayer
from lzero_marl.runs.players import RANDOM, script_function
from lzero_marl.tasks import VectorEnv
from lzero_marl.tasks.partners import partners_of
from lzero_marl.utils.scripts import is_script


class Players:
    """Those that play beside or against the team of one config. A run's weights are read once."""

    def __init__(self, config: Config) -> None:
        self.config, self._planners = config, dict[str, AnyPlanner]()

    def open(self, name: str, env: VectorEnv) -> Player:
        if name == RANDOM:
            return RandomPlayer(env.task)
        if is_script(name):
            return ScriptPlayer(name, script_function(name), env)
        return Actor(self.planner(name), env.task)

    def beside_partners(self, team: Any, env: VectorEnv) -> Any:
        """A player like `team`, in which `env.partners` play their agents."""
        pools = partners_of(env.task, self.config.env)
        opened = {name: self.open(name, env) for pool in pools.values() for name in pool}
        others = {number: [opened[name] for name in pool] for number, pool in pools.items()}
        return Lineup(env, team, others) if others else team

    def planner(self, run: str) -> AnyPlanner:
        """Another run must see the environment as this one does."""
        if run not in self._planners:
            theirs, pixels = asdict(load_config_of(run, {})), self.config.env.image_pixels
            if pixels and theirs["env"]["image_pixels"] not in (None, pixels):
                raise UserError(
                    f"{run} has env.image_pixels={theirs['env']['image_pixels']}, and this run has {pixels}."
                )
            uses = {key: code for key, code in own_code(self.config).items() if reduce(getitem, key.split("."), theirs)}
            self._planners[run] = load_planner(run, uses | {"run.threads": 1})[0]
        return self._planners[run]
