"""A callback that logs two curves of its own, and stops the run once training episodes go well."""

from collections import deque
from statistics import fmean

import lzero_marl
from lzero_marl.extend import Callback


class StopWhenGood(Callback):
    def __init__(self, goal, episodes=100):
        self.goal, self.returns = goal, deque(maxlen=episodes)

    def on_episode(self, event):
        self.returns.append(event.values["return"])
        event.log("episode_steps", event.values["steps"])
        if len(self.returns) == self.returns.maxlen and fmean(self.returns) >= self.goal:
            event.stop()

    def on_evaluation(self, event):
        event.log("weight_norm", sum(values.square().sum().item() for values in event.model.parameters()) ** 0.5)


if __name__ == "__main__":
    lzero_marl.train("lbf_mz", callbacks=[StopWhenGood(0.8)], out="runs/callback")
