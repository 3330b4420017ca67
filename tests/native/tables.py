"""A model that is a set of tables: no network, and no ties."""

import numpy as np

from lzero_marl.mcts import Root, Step


class Tables:
    def __init__(self, seed, actions=5, features=3, states=997):
        rng = np.random.default_rng(seed)
        self.next = rng.integers(states, size=(states, actions))
        self.logits = rng.normal(size=(states, actions)).astype(np.float32)
        self.phi = rng.normal(size=(states, actions, features)).astype(np.float32)
        self.psi = rng.normal(size=(states, features)).astype(np.float32)
        self.discount = rng.uniform(0.5, 1, size=(states, actions)).astype(np.float32)
        self.w = rng.normal(size=features).astype(np.float32)
        self.rng = rng

    def root(self, roots=7, masked=True):
        state, actions = self.rng.integers(len(self.psi), size=roots), self.logits.shape[1]
        mask = self.rng.random((roots, actions)) < (0.6 if masked else 2)
        mask[np.arange(roots), self.rng.integers(actions, size=roots)] = True
        return Root(state, self.logits[state], self.psi[state], mask, self.w)

    def expand(self, state, action):
        after = self.next[state, action]
        return Step(after, self.logits[after], self.psi[after], self.phi[state, action], self.discount[state, action])
