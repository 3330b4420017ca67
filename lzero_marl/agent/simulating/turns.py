"""The tree search of a game of turns, in which each side maximises its own reward.

Axes: V environments, N agents, T teams, A actions, F features. The tree's psi has every team's features: [T * F].
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lzero_marl.agent.explaining import most_visited_line
from lzero_marl.agent.simulating.guide import Findings, Guide, Position
from lzero_marl.buffer.record import team_numbers
from lzero_marl.config import SearchOptions
from lzero_marl.mcts import Root, Step, search
from lzero_marl.tasks.copies import Forks

EXPLORATION = 2.0  # PUCT's weight of the prior
UNIFORM_SHARE = 0.25  # of the tree's prior, so that enough simulations reach a move that the network has ruled out
WELL_TRIED = 0.5  # of the visits of the most visited move


def search_turns(guide: Guide, position: Position, steps: int, found: Findings, rng: np.random.Generator) -> None:
    """Puts each deciding mover's action in `found`, after at most `steps` simulator steps."""
    places, movers = np.nonzero(position.deciding)
    nodes = Nodes(guide, position, places, steps, rng)
    root = Root(
        state=np.arange(len(places)),
        logits=_widened(position.appraisal.log_prior[places, movers]),
        value=position.appraisal.values[places].reshape(len(places), -1),
        mask=np.isfinite(position.appraisal.log_prior[places, movers]),
        weights=nodes.weights_of(movers),
    )
    options = SearchOptions(
        algorithm="puct",  # below its root, Gumbel search trusts the value too far to try a move that looks bad
        temperature=1.0 if guide.is_training else 0.0,
        dirichlet_fraction=SearchOptions.dirichlet_fraction if guide.is_training else 0.0,
        pb_c_init=EXPLORATION,
        min_q_range=guide.planner.model.scales()[1] * float(np.abs(position.weights).max()),
    )
    result = search(root, nodes.expand, num_simulations=steps, rng=rng, options=options)
    if not guide.is_training:
        result = replace(result, action=best_of_the_well_tried(result.visits, result.q))
    rows, own, (T, F) = np.arange(len(places)), nodes.teams[movers], position.appraisal.values.shape[1:]
    found.action[places, movers], found.policy[places, movers] = result.action, result.policy
    found.visits[places, movers] = result.visits
    found.action_psi[places, movers] = result.action_psi.reshape(len(rows), -1, T, F)[rows, :, own]
    found.psi[places, movers] = found.action_psi[places, movers, result.action]
    for row, place, mover in zip(rows, places, movers, strict=True):
        found.later[place, mover] = most_visited_line(result, row)[1:]


def best_of_the_well_tried(visits: np.ndarray, q: np.ndarray) -> np.ndarray:
    """[V, A] -> [V]. Where values are close, the prior alone can give a worse move the most visits."""
    return np.where(visits >= WELL_TRIED * visits.max(1, keepdims=True), q, -np.inf).argmax(1)


def _widened(log_prior: np.ndarray) -> np.ndarray:
    """[V, A]."""
    legal = np.isfinite(log_prior)
    mixed = (1 - UNIFORM_SHARE) * np.exp(log_prior) + UNIFORM_SHARE / legal.sum(1, keepdims=True)
    return np.where(legal, np.log(mixed), -np.inf)


class Nodes:
    """The games of V trees. A node's number is `simulation * V + tree`, and the roots come first."""

    def __init__(
        self, guide: Guide, position: Position, places: np.ndarray, steps: int, rng: np.random.Generator
    ) -> None:
        self._guide, self._position, self._places, self._rng = guide, position, places, rng
        self.teams = team_numbers(guide.task.teams.values(), guide.task.num_agents) - 1  # [N]
        roots = position.env.forks(position.envs[places], rng.integers(2**31, size=len(places)), position.sandbox)
        assert isinstance(roots, Forks)
        self._games: list[Any] = list(roots.simulators)  # None once the episode has ended
        self._perception = position.perception.forks(np.tile(places, steps + 1))
        self._acting = np.tile(position.appraisal.acting[places], (steps + 1, 1))

    def weights_of(self, movers: np.ndarray) -> np.ndarray:
        """[V, T * F]: the reward's weights on the mover's own team's features."""
        is_own = self.teams[movers, None] == np.arange(len(self._guide.task.teams))
        return (is_own[..., None] * self._position.weights[self._places, None]).reshape(len(movers), -1)

    def expand(self, parents: np.ndarray, actions: np.ndarray) -> Step:
        """Past the end of a game, nothing is stepped or paid."""
        (V,), appraisal = parents.shape, self._position.appraisal
        children = len(self._games) + np.arange(V)
        logits, movers = np.zeros((V, appraisal.log_prior.shape[2]), np.float32), np.zeros(V, int)
        rewards, values = np.zeros((2, V, *appraisal.values.shape[1:]))
        self._games += [None] * V
        if len(live := np.flatnonzero([self._games[parent] is not None for parent in parents])):
            games, above, below = self._forks(parents[live]), parents[live], children[live]
            self._perception.copy_over(above, below)
            played, z = actions[live, None] * self._acting[above], self._position.z[self._places[live]]
            stepped = games, np.arange(len(live)), self._perception, below
            rewards[live], ended, after = self._guide.advance(*stepped, self._acting[above], played, z)
            values[live], movers[live], self._acting[below] = after.values, after.acting.argmax(1), after.acting
            logits[live] = _widened(after.log_prior[np.arange(len(live)), movers[live]])
            for child, game, is_over in zip(below, games.simulators, ended, strict=True):
                self._games[child] = None if is_over else game
        discount = self._guide.planner.config.discount
        return Step(children, logits, values.reshape(V, -1), rewards.reshape(V, -1), discount, self.weights_of(movers))

    def _forks(self, nodes: np.ndarray) -> Forks:
        games = Forks(self._guide.task, [self._games[node] for node in nodes], self._position.env.options)
        return games.forks(np.arange(len(nodes)), self._rng.integers(2**31, size=len(nodes)), self._position.sandbox)
