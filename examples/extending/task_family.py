"""A family of tasks, `meet-2`, `meet-3` and so on: agents on a line earn by standing close together."""

import numpy as np

import lzero_marl
from lzero_marl.extend import Family, Observation, Simulator, Task, Transition, register


class Line(Simulator):
    def __init__(self, agents):
        self.order = np.array([np.roll(np.arange(agents), -agent) for agent in range(agents)])  # each sees itself first

    def reset(self, seed):
        self.places, self.steps = np.random.default_rng(seed).integers(7, size=len(self.order)), 0
        return self.places[self.order]

    def step(self, actions):
        self.places, self.steps = np.clip(self.places + actions - 1, 0, 6), self.steps + 1
        closeness = 1 - np.ptp(self.places) / 6
        return Transition(self.places[self.order], [closeness], terminated=False, truncated=self.steps == 8, info={})


class Meet(Task):
    family, action_names, entity_size = "meet", ("left", "stay", "right"), 1

    def __init__(self, agents):
        self.name, self.num_agents, self.num_entities, self.observation_size = f"meet-{agents}", agents, agents, agents

    def observe(self, observations):
        """A row for each agent, with its offset from the observer. So one model serves any team size."""
        rows = (observations - observations[:, :1])[..., None] / 3
        return Observation(rows, present=np.ones(observations.shape, bool), legal=np.ones((len(rows), 3), bool))

    def simulator(self):
        return Line(self.num_agents)


register(Family(lambda name: Meet(int(name[5:])) if name.startswith("meet-") else None, example="meet-3"))

if __name__ == "__main__":
    config = {"env.tasks": ["meet-2", "meet-3"], "env.eval_tasks": ["meet-5"]}
    lzero_marl.train(config, out="runs/task_family", max_env_step=8_000)
