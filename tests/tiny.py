"""Tiny environments, each of which exposes one fault. An id is `tiny:GAME` or `tiny:GAME:AGENTS:SCALE`."""

import os
import signal

import numpy as np

from lzero_marl.buffer import Record, Replay
from lzero_marl.config import BufferConfig
from lzero_marl.config.files import merged
from lzero_marl.tasks import Family, Observation, Simulator, Task, Transition

PLANNERS = ["ma_muzero", "ma_efficientzero", "ma_sampled_efficientzero", "sf_muzero", "sf_efficientzero"]
SIZE = 4  # numbers in an observation
# For a policy that is built with no task.
DERIVED = {
    "discount": 0.95,
    "model.width": 48,
    "learn": {"burn_in": 24, "entropy_weight": 0.1, "behaviour_weight": 2, "consistency_weight": 2, "unroll_steps": 3},
    "learn.batch_teams": 32,
    "learn.target_rate": 0.05,
    "learn.learning_rate": 1.5e-3,
    "learn.reanalyse_ratio": 1.0,
    "collect": {"n_sample": 128, "epsilon_end": 0.02},
    "search.value_scale": 0.03,
    "eval.value_scale": 0.03,
}


class Game(Simulator):
    def __init__(self, task):
        self.task, self.n = task, task.num_agents

    def reset(self, seed):
        self.rng, self.t = np.random.default_rng(seed), 0
        self.start()
        return self.look()

    def start(self):
        pass

    def look(self):
        return np.tile(np.eye(SIZE)[min(self.t, SIZE - 1)], (self.n, 1))

    def step(self, actions):
        phi, terminated, truncated = self.play(actions)
        self.t += 1
        return Transition(self.look(), self.task.scale * np.atleast_1d(phi), terminated, truncated, {})


class Delay(Game):
    """Each agent sees its own cue once. Those that answer it pay the team, but only two steps later."""

    def start(self):
        self.cues, self.right = self.rng.integers(3, size=self.n), 0.0

    def look(self):
        if self.t == 0:
            return np.eye(SIZE)[self.cues]
        return np.tile([0, 0, self.right, self.t], (self.n, 1))

    def play(self, actions):
        if self.t == 0:
            self.right = np.mean(actions == self.cues)
        return self.right * (self.t == 2), self.t == 2, False


class Cost(Delay):
    """The same, with a cost for each wrong answer in place of a reward for each right one."""

    def play(self, actions):
        reward, done, _ = super().play(actions)
        return reward - done, done, False


class Recall(Delay):
    """The cue is gone by the time that it must be answered."""

    def play(self, actions):
        return np.mean(actions == self.cues) * (self.t == 1), self.t == 1, False


class Wait(Game):
    """A cue, five empty steps, and then the question."""

    delay = 6

    def start(self):
        self.cues = self.rng.integers(3, size=self.n)

    def look(self):
        return np.eye(SIZE)[self.cues] if self.t == 0 else np.tile([0, 0, 0, self.t == self.delay], (self.n, 1))

    def play(self, actions):
        return np.mean(actions == self.cues) * (self.t == self.delay), self.t == self.delay, False


class Differ(Game):
    """Both agents see the same. The team is paid if the first plays 0 and the second 2."""

    def look(self):
        return np.ones((self.n, SIZE))

    def play(self, actions):
        return float(actions[:2].tolist() == [0, 2]), True, False


class Hidden(Game):
    """It pays a coin's toss, which only the global state shows."""

    def start(self):
        self.coin = self.rng.integers(2)

    def training_state(self):
        return np.array([self.coin, 1000.0])

    def play(self, actions):
        return self.coin, True, False


class Stay(Game):
    """Action 2 earns 1 and times out; any other earns 2 and terminates. Only bootstrapping shows that 2 is better."""

    def look(self):
        return np.ones((self.n, SIZE))

    def play(self, actions):
        return (1, False, True) if actions[0] == 2 else (2, True, False)


class Fruit(Game):
    """Action 0 gives apples, 1 gives pears, and 2 gives 0.7 of each, on the second step. Agents see what they hold."""

    def start(self):
        self.held = np.zeros((self.n, 2))

    def look(self):
        return np.hstack([np.tile([1, self.t], (self.n, 1)), self.held])

    def play(self, actions):
        self.held = np.array([[1, 0], [0, 1], [0.7, 0.7]])[actions] * (self.t == 1)
        return self.held.mean(0), self.t == 1, False


class Both(Game):
    """The team is paid only if every agent answers its own cue."""

    def look(self):
        self.cues = self.rng.integers(3, size=self.n)
        return np.eye(SIZE)[self.cues]

    def play(self, actions):
        return float((actions == self.cues).all()), self.t == 1, False


class Masked(Game):
    """The legal actions change every step, and an illegal one raises."""

    def look(self):
        self.legal = self.rng.random((self.n, 3)) < 0.4
        self.legal[np.arange(self.n), self.rng.integers(3, size=self.n)] = True
        return np.pad(self.legal, ((0, 0), (0, 1)))

    def play(self, actions):
        assert self.legal[np.arange(self.n), actions].all(), "an illegal action was played"
        return actions.mean(), self.t == 6, False


class Door(Game):
    """Action 2 pays, and is legal only on the first of two steps."""

    def play(self, actions):
        return np.mean(actions == 2), self.t == 1, False


class Aim(Game):
    """One of 1 + `agents` targets is marked, and each agent should aim at it. The number of actions varies."""

    def look(self):
        self.marked = self.rng.integers(self.n + 1)
        return np.tile(np.eye(SIZE)[self.marked], (self.n, 1))

    def play(self, actions):
        return np.mean(actions == 3 + self.marked), True, False


class Length(Game):
    """Pays 1 a step, for 1 or 9 steps."""

    def start(self):
        self.length = self.rng.choice([1, 9])

    def play(self, actions):
        return 1, self.t + 1 == self.length, False


class Drift(Game):
    """Ignores its seed."""

    def look(self):
        return np.random.default_rng().random((self.n, SIZE))

    def play(self, actions):
        return 1, self.t == 20, False


class Broken(Delay):
    """Goes wrong as the variable TINY_FAULT says, once it has taken TINY_AFTER steps."""

    taken = 0

    def step(self, actions):
        self.taken += 1
        step = super().step(actions)
        fault = os.environ.get("TINY_FAULT") if self.taken > int(os.environ.get("TINY_AFTER", 0)) else None
        if fault == "raise":
            raise ZeroDivisionError("the gears are jammed")
        if fault == "interrupt":
            signal.raise_signal(signal.SIGINT)
        if fault == "reward":
            return step._replace(phi=np.array([np.nan]))
        if fault == "observation":
            return step._replace(observations=step.observations * np.nan)
        return step


class Climbing(Game):
    """Claus and Boutilier's matrix game, for the first two agents. The best is 11, and the safe actions earn 5 to 7.

    The actions are in another order than theirs, so that always taking the first is the worst.
    """

    payoff = ((-30, 6, 7), (0, 5, 0), (11, 0, -30))

    def look(self):
        return np.eye(SIZE)[: self.n]

    def play(self, actions):
        return self.payoff[actions[0]][actions[1]], True, False


GAMES = {game.__name__.lower(): game for game in list(globals().values()) if Game in getattr(game, "__mro__", ())}


class TinyTask(Task):
    draws_globally = False

    family = "tiny"
    action_names = ("a", "b", "c")
    observation_size = entity_size = SIZE
    num_entities = 1
    time_limit = 30

    def __init__(self, name, game, agents="2", scale="1"):
        self.name, self.game, self.num_agents, self.scale = name, game, int(agents), float(scale)
        self.partly_observed = game == "recall"
        if game == "fruit":
            self.features, self.weights = ("apples", "pears"), (1.0, 1.0)
        if game == "aim":
            self.targeted_actions = self.num_agents + 1
            self.num_entities = 1 + self.targeted_actions

    def observe(self, observations):
        B = len(observations)
        entities = np.zeros((B, self.num_entities, SIZE), np.float32)
        if self.game == "aim":
            entities[:, 1:, 0], entities[:, 1:, 1] = 1, observations[:, : self.targeted_actions]
        else:
            entities[:, 0] = observations
        legal = observations[:, :3] > 0 if self.game == "masked" else np.ones((B, self.num_actions), bool)
        legal[:, 2] &= self.game != "door" or observations[:, 0] > 0
        return Observation(entities, np.ones((B, self.num_entities), bool), legal)

    def simulator(self):
        return GAMES[self.game](self)


FAMILY = Family(lambda name: TinyTask(name, *name.split(":")[1:]) if name.startswith("tiny:") else None, "tiny:delay")


def config(tasks, policy="ma_muzero", updates=200, **settings):
    """The default learner with a small model, on schedules that ignore the budget. In `settings`, `__` is a dot."""
    learner = {
        "policy.learn": {"update_per_collect": 8, "learning_rate": 4e-3, "lr_decay_iters": 1000},
        "policy.collect.epsilon_decay_steps": 300,
    }
    base = {
        "max_train_iter": updates,
        "env": {"tasks": tasks, "collector_env_num": 8, "evaluator_env_num": 8, "n_evaluator_episode": 8},
        "run.threads": 1,
        "policy": {
            "type": policy,
            "model": {"width": 16, "heads": 2, "layers": 1, "latent_size": 24, "hidden_size": 32, "action_size": 8},
            "collect.n_sample": 32,
            "eval": {"final_episodes": 0, "eval_freq": 500},
        },
    }
    changes = {name.replace("__", "."): value for name, value in settings.items()}
    return merged(merged(merged({}, learner), base), changes)


def record(entities, phi, terminated=True, **columns):
    """One episode as replay keeps it, from its entities [R, N, E, F] and its team's phi [R, D]."""
    (R, N), phi = entities.shape[:2], np.float32(phi)
    return Record(
        entities=entities,
        present=np.ones(entities.shape[:3], bool),
        actions=np.ones((R, N), int),
        rewards=phi[:, None].repeat(N, 1),
        shares=np.full((R, N), 1 / N),
        team=np.ones((R, N), int),
        active=np.ones((R, N), bool),
        steps=np.arange(R)[::-1],
        terminated=np.full(R, terminated),
        z=np.ones(phi.shape, np.float32),
        train_iter=np.zeros(R, int),
    ).plus(**columns)


def replay(*records, length=1000, agents=None, **config):
    filled = Replay(
        BufferConfig(recency_exponent=1, **config), length, agents or records[0].team.shape[1], np.random.default_rng(0)
    )
    for each in records:
        filled.add(each)
    return filled
