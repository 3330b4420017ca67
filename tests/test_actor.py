"""One actor: `Agent` makes the moves that `eval` makes, and a dataset is seen as it was played."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose
from pettingzoo import AECEnv

import tiny
from lzero_marl import Agent, train
from lzero_marl.agent.actor import Actor
from lzero_marl.agent.loading import load_planner
from lzero_marl.learner.experience import perceived
from lzero_marl.play.episodes import as_dataset, play
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.environments import Environments
from parallel import Cues

GREEDY = {"policy.eval.temperature": 0}
OPTIONS = {
    "frames": {"env.frames": 3},
    "recurrent": {"policy.model.recurrent": True},
    "coordinated": {"policy.search.coordinated": True, "policy.model.recurrent": True, "env.frames": 2},
}


class Shifts(Cues):
    """Bob is in play at the steps in `shift`. Observations never repeat."""

    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def show(self, view, cue):
        return 1000 * self.rng.random(3, np.float32)

    def in_play(self):
        return [] if self.t == 5 else ["ann", "bob"] if self.t in self.shift else ["ann"]

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.agents = self.in_play()
        return self.look(self.agents)

    def step(self, actions):
        self.t += 1
        self.agents = self.in_play()
        seen, infos = self.look(self.possible_agents)
        paid = {agent: float(action) for agent, action in actions.items()}
        return seen, paid, {a: a not in self.agents for a in actions}, dict.fromkeys(actions, False), infos


class Turns(AECEnv):
    """What an agent sees changes at every move, also while it waits."""

    metadata, possible_agents = {}, ["ann", "bob"]

    def observation_space(self, agent):
        return spaces.Box(0, 1, (3,))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return self.views[self.t]

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.t = ["ann", "bob"], "ann", 0
        self.views = np.random.default_rng(seed).random((6, 3), np.float32)
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, 0) for _ in range(4)
        )
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.t, self.rewards = self.t + 1, dict.fromkeys(self.agents, float(action))
        self._cumulative_rewards[self.agent_selection] = 0
        self._accumulate_rewards()
        self.agent_selection, self.terminations = self.agents[self.t % 2], dict.fromkeys(self.agents, self.t == 5)


def explained(agent, env, seed):
    """In a user's own loop, each step's prior by agent."""
    seen, _ = env.reset(seed=seed) or (None, None)
    agent.reset(seed)
    while env.agents and env.t < 5:
        mover = getattr(env, "agent_selection", None)
        actions = agent.act({mover: env.observe(mover)} if mover else {name: seen[name] for name in env.agents})
        yield {name: [each["prior"] for each in own["actions"].values()] for name, own in agent.explain().items()}
        seen, *_ = env.step(actions[mover] if mover else actions) or [None]


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    "make", [partial(Shifts, range(2, 5)), partial(Shifts, range(2)), Turns], ids=["joins", "leaves", "turns"]
)
def test_agent_eval_and_a_dataset_see_the_same(make, option):
    run = train(tiny.config([make], updates=16, env__n_evaluator_episode=0), out="run", settings=OPTIONS[option])
    planner, config = load_planner(run, GREEDY | {"policy.search.num_simulations": 0})
    tasks, priors = TaskSet(config.env), []

    class Watched(Actor):
        def act(self, envs, seen, rng):
            decision = super().act(envs, seen, rng)
            reasons = {self.task.agent_names[n]: self.explain(decision, 1, n) for n in np.flatnonzero(seen.acting[1])}
            priors.append({name: [each["prior"] for each in own["actions"].values()] for name, own in reasons.items()})
            return decision

    (task,) = tasks.trained
    with Environments(tasks, "eval", 0) as envs:
        episode = play(envs[task], Watched(planner, task), 3, "test", 0, whole=True)[1]
    ours = list(explained(Agent.load(run, simulations=0, settings=GREEDY), make(), episode.seed))
    assert len(ours) == len(priors) == 5 and np.ptp([step["ann"] for step in ours[::2]], axis=0).max() > 2e-4
    for own, theirs in zip(ours, priors, strict=True):
        assert own.keys() == theirs.keys()
        assert_allclose(list(own.values()), list(theirs.values()), atol=1e-5)

    again = perceived(as_dataset(episode.record, task), planner.model, task)
    for name, column in episode.record.only(["entities", "present", "legal", "recalled", "previous", "acting"]).items():
        assert_allclose(again[name], column, atol=1e-5, err_msg=name)


def test_agents_may_be_asked_one_by_one():
    run = train(tiny.config(["tiny:recall"], updates=16, env__n_evaluator_episode=0), out="run")
    together, apart = (Agent.load(run, settings=GREEDY) for _ in range(2))
    for views in np.random.default_rng(0).random((3, 2, 4)):
        together.act(views)
        for name, view in enumerate(views):
            apart.act({name: view})
            assert apart.explain()[name]["value"] == pytest.approx(together.explain()[name]["value"], abs=1e-5)
