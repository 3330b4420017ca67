"""A PettingZoo environment with a switch for each thing that a user's own may do."""

import time

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Cues(ParallelEnv):
    """Each agent is paid 1 a step for answering its own cue, for two steps.

    `view` is how a cue is shown; `masks` is where the mask goes, which rules out one wrong answer. If `unlike`, the
    second agent has other spaces. With `shifts`, the first leaves after one step and the second joins then.
    """

    metadata = {"name": "cues"}  # noqa: RUF012
    render_mode = None

    def __init__(self, view="vector", masks=None, unlike=False, shifts=False, action=None, ending="terminated"):
        self.possible_agents, self.masks, self.shifts, self.ending = ["ann", "bob"], masks, shifts, ending
        self.views = {"ann": view, "bob": "number" if unlike else view}
        self.answers = {"ann": 3, "bob": 5 if unlike else 3}
        self.action = action

    def observation_space(self, agent):
        space = {
            "vector": spaces.Box(0, 1000, (3,)),
            "number": spaces.Discrete(self.answers[agent], start=1),
            "image": spaces.Box(0, 255, (30, 30, 3), np.uint8),
            "nested": spaces.Dict(a=spaces.Dict(b=spaces.MultiBinary(3)), c=spaces.Tuple([spaces.Discrete(2)])),
            "text": spaces.Text(3),
        }[self.views[agent]]
        masked = spaces.Dict(observation=space, action_mask=spaces.MultiBinary(self.answers[agent]))
        return masked if self.masks == "observation" else space

    def action_space(self, agent):
        return spaces.Discrete(self.answers[agent]) if self.action is None else self.action

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, ["ann"] if self.shifts else ["ann", "bob"]
        return self.look(self.agents)

    def look(self, agents):
        self.cues = {agent: int(self.rng.integers(self.answers[agent])) for agent in agents}
        self.legal = {a: np.arange(self.answers[a]) != (cue + 1) % self.answers[a] for a, cue in self.cues.items()}
        seen = {agent: self.show(self.views[agent], cue) for agent, cue in self.cues.items()}
        if self.masks == "observation":
            seen = {agent: {"observation": seen[agent], "action_mask": self.legal[agent]} for agent in agents}
        return seen, {agent: {"action_mask": self.legal[agent]} if self.masks == "info" else {} for agent in agents}

    def show(self, view, cue):
        marked, image = np.arange(3) == cue, np.zeros((30, 30, 3), np.uint8)
        image[10 * cue : 10 * cue + 10] = 255
        nested = {"a": {"b": marked.astype(np.int8)}, "c": (1,)}
        return {"vector": 1000 * marked.astype(np.float32), "number": cue + 1, "image": image, "nested": nested}[view]

    def pay(self, agent, action):
        assert self.action_space(agent).contains(action), "an action is outside its space"
        assert not self.masks or self.legal[agent][action], "an illegal action was played"
        if isinstance(self.action, spaces.Box):
            return 1 - np.abs(action - [self.cues[agent] - 1, 0.4]).sum()
        return float(np.all(action == self.cues[agent]))

    def step(self, actions):
        assert sorted(actions) == self.agents, "the actions are not those of the agents in play"
        rewards, self.t = {agent: self.pay(agent, action) for agent, action in actions.items()}, self.t + 1
        self.agents = [] if self.t == 2 and self.ending else ["bob"] if self.shifts else self.agents
        everyone = sorted({*actions, *self.agents})
        seen, infos = self.look(everyone)
        ends = ({a: a not in self.agents and self.ending == kind for a in everyone} for kind in ("terminated", "time"))
        return seen, rewards, *ends, infos


class Sacrifice(Cues):
    """By answering her cue, Ann gives up a wage of 1 and leaves at once, which earns Bob 5 two steps later."""

    def reset(self, seed=None, options=None):
        self.t, self.gone, self.agents, self.cue = 0, False, ["ann", "bob"], np.random.default_rng(seed).integers(3)
        return self.look(self.agents)

    def look(self, agents):
        seen = np.eye(3)[self.cue] if self.t == 0 else [-1, self.t, self.gone]
        return {agent: np.array(seen, np.float32) for agent in agents}, {a: {} for a in agents}

    def step(self, actions):
        self.t, self.gone = self.t + 1, self.gone or (self.t == 0 and actions["ann"] == self.cue)
        rewards = {"ann": float(self.t == 1 and not self.gone), "bob": 5.0 * (self.t == 3 and self.gone)}
        self.agents = [] if self.t == 3 else ["bob"] if self.gone else ["ann", "bob"]
        seen, infos = self.look(actions)
        return seen, rewards, {a: a not in self.agents for a in actions}, dict.fromkeys(actions, False), infos


class Colours(Cues):
    """Answering the cue gives a red, and the next answer a blue. The reward is their `worth` less a `cost`, or both."""

    def __init__(self, vector=False, worth=(1, 1), cost=0.0):
        super().__init__()
        self.vector, self.worth, self.cost = vector, worth, cost

    def step(self, actions):
        found = {agent: np.arange(2) == (action - self.cues[agent]) % 3 for agent, action in actions.items()}
        seen, _, ended, cut, _ = super().step(actions)
        rewards = {a: each * 1.0 if self.vector else each @ self.worth - self.cost for a, each in found.items()}
        infos = {agent: {"red": 1} if red else {"blue": int(blue)} for agent, (red, blue) in found.items()}
        return seen, rewards, ended, cut, infos


class Dilemma(Cues):
    """By answering its cue an agent earns 1, and costs the other 3."""

    def step(self, actions):
        seen, own, *rest = super().step(actions)
        return seen, {"ann": own["ann"] - 3 * own["bob"], "bob": own["bob"] - 3 * own["ann"]}, *rest


class Breaks(Cues):
    """Sound until training is under way."""

    resets = 0

    def reset(self, seed=None, options=None):
        self.resets += 1
        if self.resets > 10:
            raise ArithmeticError("the wheels came off")
        return super().reset(seed)


class Hangs(Breaks):
    def step(self, actions):
        time.sleep(600 * (self.resets > 5))
        return super().step(actions)


def mean_return(agent, env, episodes=40):
    """A user's own loop."""
    total = 0
    for episode in range(episodes):
        observations, infos = env.reset(seed=episode)
        agent.reset(seed=episode)
        while env.agents:
            actions = agent.act(
                {name: observations[name] for name in env.agents}, masks=infos if any(infos.values()) else None
            )
            observations, rewards, _, _, infos = env.step(actions)
            total += sum(rewards.values())
    return total / episodes
