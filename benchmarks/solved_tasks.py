"""Small tasks, drawn at random, whose optimum value iteration gives. Axes: S states, J joint actions, K outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

END = -1  # in place of the next state


@dataclass(frozen=True)
class Table:
    """A state is always a function of what each agent has seen so far, so the optimum is within their reach."""

    chance: np.ndarray  # [S, J, K]
    following: np.ndarray  # [S, J, K] the next state
    reward: np.ndarray  # [S, J, K] the team's
    start: np.ndarray  # [S] chances
    shown: np.ndarray  # [S, numbers] the observation
    horizon: int
    agents: int = 1
    noise: float = 0.0  # the deviation of what is added to each reward
    times_out: bool = False  # whether the horizon is reported as a time-out, and not as a termination

    @property
    def actions(self) -> int:
        """Of each agent."""
        return round(self.chance.shape[1] ** (1 / self.agents))

    def value(self, choose: Callable[..., np.ndarray]) -> float:
        """The expected return of the best play with `np.max`, and of random play with `np.mean`."""
        values = np.zeros(len(self.start) + 1)  # the last is that of END
        for _ in range(self.horizon):
            values[:-1] = choose((self.chance * (self.reward + values[self.following])).sum(2), axis=1)
        return float(self.start @ values[:-1])


class TableEnv(ParallelEnv):
    """Each agent is handed the team's reward. `expected` sums the rewards' means, which scores play without luck."""

    render_mode = None

    def __init__(self, table: Table) -> None:
        self.table, self.metadata = table, {}
        self.possible_agents = [f"agent_{number}" for number in range(table.agents)]
        self._seen = spaces.Box(-np.inf, np.inf, table.shown.shape[1:])

    def observation_space(self, agent: str) -> spaces.Space:
        return self._seen

    def action_space(self, agent: str) -> spaces.Space:
        return spaces.Discrete(self.table.actions)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self._rng, self.agents, self._steps, self.expected = np.random.default_rng(seed), self.possible_agents, 0, 0.0
        self._state = self._draw(self.table.start)
        return self._for_all(np.float32(self.table.shown[self._state])), self._for_all({})

    def step(self, actions: dict[str, int]) -> tuple[Any, ...]:
        table = self.table
        here = (
            self._state,
            np.ravel_multi_index([actions[name] for name in self.agents], [table.actions] * len(actions)),
        )
        outcome = self._draw(table.chance[here])
        reward, following = (
            table.reward[here][outcome] + table.noise * self._rng.normal(),
            table.following[here][outcome],
        )
        self.expected += table.chance[here] @ table.reward[here]
        self._steps += 1
        is_late = self._steps == table.horizon
        terminated = following == END or (is_late and not table.times_out)
        self._state = self._state if following == END else following
        self.agents = [] if terminated or is_late else self.agents
        given = np.float32(table.shown[self._state]), reward, terminated, is_late and not terminated, {}
        return tuple(map(self._for_all, given))

    def _draw(self, chances: np.ndarray) -> int:
        return min(int(np.searchsorted(chances.cumsum(), self._rng.random(), "right")), len(chances) - 1)

    def _for_all(self, value: Any) -> dict[str, Any]:
        return dict.fromkeys(self.possible_agents, value)


def garnet(rng: np.random.Generator) -> Table:
    """A random process with a few successors for each action (Archibald et al. 1995)."""
    shape = S, _, K = rng.integers(5, 16), rng.integers(2, 6), rng.integers(1, 4)
    chance, reward = rng.dirichlet(np.ones(K), shape[:2]), rng.normal(size=shape) + rng.normal()
    table = Table(chance, rng.integers(S, size=shape), reward, np.full(S, 1 / S), np.eye(S), int(rng.integers(10, 60)))
    return replace(table, noise=rng.uniform(), times_out=bool(rng.integers(2)))


def lotteries(rng: np.random.Generator) -> Table:
    """Each action has a usual reward, and a rare prize or penalty that is far larger. The usual one misleads."""
    S, J = rng.integers(1, 4), rng.integers(2, 4)
    rare = 10 ** rng.uniform(-1.7, -1, (S, J))
    mean = rng.permuted(np.tile(np.linspace(0, 1, J), (S, 1)), axis=1)
    usual = 0.5 - mean + rng.normal(0, 0.3, (S, J))
    reward = np.stack([usual, usual + (mean - usual) / rare], 2)
    following, horizon = rng.integers(S, size=(S, J, 2)), int(rng.integers(1, 4))
    return Table(np.stack([1 - rare, rare], 2), following, reward, np.full(S, 1 / S), np.eye(S), horizon)


def maze(rng: np.random.Generator) -> Table:
    """Each step costs 1 until the goal, a move may slip, and a pit costs much more and leads back to the start."""
    side, slip, penalty = int(rng.integers(4, 7)), rng.choice([0, 0.1, 0.2]), rng.choice([10, 30, 100])
    cells = np.array(list(product(range(side), repeat=2)))
    moved = (cells[:, None] + np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])).clip(0, side - 1) @ [side, 1]
    reached = np.tile(moved[:, None], (1, 4, 1))  # an outcome is the way that it really goes
    falls = np.isin(reached, rng.choice(np.arange(2, side**2 - 2), side - 2, replace=False))
    following = np.where(falls, 0, np.where(reached == side**2 - 1, END, reached))
    chance = np.tile((1 - slip) * np.eye(4) + slip / 4, (side**2, 1, 1))
    shown = cells if rng.integers(2) else np.eye(side**2)
    return Table(chance, following, -1.0 - penalty * falls, np.eye(side**2)[0], shown, 10 * side, times_out=True)


def investment(rng: np.random.Generator) -> Table:
    """The first action takes 1 at once, or waits for a larger prize, which may not come."""
    delay, prize, luck = int(rng.integers(5, 80)), rng.uniform(4, 8), rng.choice([0.5, 1])
    following = np.tile(np.arange(1, delay + 2)[:, None, None], (1, 2, 2))
    reward, hasty = np.zeros(following.shape), rng.integers(2)
    following[0, hasty], reward[0, hasty] = END, 1
    following[delay], reward[delay, :, 0] = END, prize / luck
    chance, steps = np.broadcast_to([luck, 1 - luck], following.shape), np.arange(delay + 1)
    return Table(chance, following, reward, np.eye(delay + 1)[0], steps[:, None], delay + 1)


def recall(rng: np.random.Generator) -> Table:
    """A cue is shown on the first step alone, and the action that it names is paid some steps later."""
    cues, delay = int(rng.integers(2, 5)), int(rng.integers(1, 8))
    step, cue = np.divmod(np.arange((delay + 1) * cues), cues)
    following = np.tile(np.where(step < delay, (step + 1) * cues + cue, END)[:, None, None], (1, cues, 1))
    reward = (np.eye(cues)[rng.permutation(cues)][cue] * (step == delay)[:, None])[..., None]
    shown = np.column_stack([np.eye(cues)[cue] * (step == 0)[:, None], step == delay])
    table = Table(np.ones(reward.shape), following, reward, (step == 0) / cues, shown, delay + 1)
    return replace(table, noise=rng.uniform(0, 0.5))


def team(rng: np.random.Generator) -> Table:
    """Each agent adds to the reward, neighbours gain a little by agreeing, and one agent in each state steers."""
    agents, actions, S = int(rng.integers(2, 6)), int(rng.integers(2, 4)), int(rng.integers(3, 8))
    joint = np.array(list(product(range(actions), repeat=agents)))
    own = rng.normal(size=(S, agents, actions))[:, np.arange(agents), joint].sum(2)
    reward = (own + 0.5 * (joint[:, 1:] == joint[:, :-1]).sum(1))[..., None].repeat(2, 2)
    steered = joint.T[rng.integers(agents, size=S)]
    following = rng.integers(S, size=(S, actions, 2))[np.arange(S)[:, None], steered]
    chance, horizon = np.broadcast_to([0.8, 0.2], reward.shape), int(rng.integers(5, 25))
    return Table(chance, following, reward, np.full(S, 1 / S), np.eye(S), horizon, agents, rng.uniform(), True)


KINDS = {kind.__name__: kind for kind in (garnet, lotteries, maze, investment, recall, team)}
TEXTBOOK = {"FrozenLake-v1": 100, "CliffWalking-v1": 100}  # of Gymnasium, with their horizons


def textbook(name: str) -> Table:
    env: Any = gymnasium.make(name).unwrapped
    most = max(len(outcomes) for by_action in env.P.values() for outcomes in by_action.values())
    rows = [[(each + [(0, 0, 0, True)] * most)[:most] for each in by_action.values()] for by_action in env.P.values()]
    chance, following, reward, ends = np.moveaxis(np.array(rows, float), 3, 0)
    following = np.where(ends, END, following).astype(int)
    return Table(
        chance, following, reward, env.initial_state_distrib, np.eye(len(rows)), TEXTBOOK[name], times_out=True
    )


def drawn(name: str) -> Table:
    """A textbook task, or `KIND-NUMBER` with its rewards and observations in units that are drawn too."""
    if name in TEXTBOOK:
        return textbook(name)
    kind, number = name.split("-")
    rng = np.random.default_rng([list(KINDS).index(kind), int(number)])
    table, (wage, gauge) = KINDS[kind](rng), 10 ** rng.uniform(-3, 3, 2)
    shown = gauge * (table.shown + rng.normal(0, 10))
    return replace(table, reward=wage * table.reward, noise=wage * table.noise, shown=shown)
