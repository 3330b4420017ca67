"""The real GoBigger game, against its rule bots or in self-play."""

import contextlib
import io
import random
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from lzero_marl.errors import UserError
from lzero_marl.tasks import Simulator, Transition
from zoo.discs import OURS, THEIRS, Disc, draw_discs
from zoo.gobigger.envs.view import moves_of, observations_of

try:
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        from gobigger.agents import BotAgent
        from gobigger.envs import create_env
except ImportError as error:
    raise UserError(
        f"gobigger cannot be imported: {error}. It needs Tk and OpenGL libraries, even with no display. On Debian or "
        "Ubuntu, run: apt-get install python3-tk libgl1 libglib2.0-0"
    ) from None

FRAME_SKIP = 8
EATEN = {
    "food": "ate_food",
    "thorns": "ate_thorns",
    "spore": "ate_spores",
    "clone_other": "ate_enemies",
    "eaten": "was_eaten",
}


def signed(values: Any) -> np.ndarray:
    """[...] -> [..., (gain, loss)]."""
    return np.stack([np.maximum(values, 0), np.minimum(values, 0)], -1)


class GoBiggerSimulator(Simulator):
    """The team's reward is the change in its score, from nothing, so that a return is the game's own final score.

    Players learn from the change in log score instead: their own at the start of a game, and their team's by its end.
    An even seed plays as team 0 and an odd one as team 1, since the sides are not equal.
    """

    def __init__(self, team_size: int, self_play: bool, bot_level: int) -> None:
        self.team_size, self.self_play, self.bot_level = team_size, self_play, bot_level
        self._random = random.Random(0).getstate()
        with self._own_randomness():
            self.env = create_env("st_t2p2", {"player_num_per_team": team_size}, step_mul=FRAME_SKIP)

    def reset(self, seed: int) -> np.ndarray:
        size, self._side = self.team_size, seed % 2
        self._team = list(range(self._side * size, (self._side + 1) * size))
        rivals = [player for player in range(2 * size) if player not in self._team]
        self._players = self._team + rivals * self.self_play
        self._bots = {} if self.self_play else {player: BotAgent(player, self.bot_level) for player in rivals}
        self._random, self._paid = random.Random(seed).getstate(), 0.0
        self.env.server._random.seed(seed)  # env.seed() replaces this generator, and the managers keep the old one
        with self._own_randomness():
            self._seen = self.env.reset()
        return self._observations()

    def step(self, actions: np.ndarray) -> Transition:
        before = self._log_scores()
        with self._own_randomness():
            moves = moves_of(self._players, actions.tolist())
            moves |= {player: self._bot_move(player) for player in self._bots}
            self._seen, _, done, extra = self.env.step(moves)
        world = self._seen[0]
        score, spirit = world["leaderboard"][self._side], world["last_frame_count"] / world["total_frame"]
        info: dict[str, Any] = {"own_phi": signed((self._log_scores() - before) @ [1 - spirit, spirit])}
        phi, self._paid = signed(score - self._paid), score
        if done:
            rival = world["leaderboard"][1 - self._side]
            stats = {name: sum(extra["eats"][player][key] for player in self._team) for key, name in EATEN.items()}
            info |= {"won": score > rival, "stats": stats | {"rival_score": rival}}
        return Transition(self._observations(), phi, done, False, info)  # players see the clock, so the end is an end

    def render(self) -> np.ndarray:
        server, board = self.env.server, self._seen[0]["leaderboard"]
        colours = {"food_manager": "#b8b08d", "spore_manager": "#edae49", "thorns_manager": "#66a182"}
        balls = [(ball, colour) for name, colour in colours.items() for ball in getattr(server, name).get_balls()]
        discs = [Disc(ball.position.x, ball.position.y, ball.radius, colour) for ball, colour in balls]
        for ball in server.player_manager.get_balls():
            colour, label = (
                (OURS, str(self._team.index(ball.player_id))) if ball.player_id in self._team else (THEIRS, "")
            )
            discs.append(Disc(ball.position.x, ball.position.y, ball.radius, colour, label=label))
        caption = f"team {board[self._side]:,.0f}   rivals {board[1 - self._side]:,.0f}"
        return draw_discs((0, 0, server.map_width), discs, caption)

    def close(self) -> None:
        self.env.close()

    def _bot_move(self, player: int) -> list[Any]:
        try:
            return self._bots[player].step(self._seen[1][player])
        except ValueError:  # a bot that lies exactly on its goal normalises a zero vector
            return [None, None, 0]

    def _observations(self) -> np.ndarray:
        return observations_of(self._seen[0], {player: self._seen[1][player] for player in self._players})

    def _log_scores(self) -> np.ndarray:
        """[N, (own, team's)]."""
        world, views = self._seen
        return np.log([[views[i]["score"], world["leaderboard"][views[i]["team_name"]]] for i in self._players])

    @contextlib.contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """The game and its bots draw from the global generator, which other games in this process share."""
        theirs = random.getstate()
        random.setstate(self._random)
        try:
            yield
        finally:
            self._random = random.getstate()
            random.setstate(theirs)
